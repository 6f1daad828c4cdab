//! What names a piece of hardware. A placeholder, a slice or a virtual GPU cannot be made into one of
//! these, so it can never match anything.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// In one spelling: `GPU-` and lower case for NVIDIA's, bare for AMD's, `0x` for rocm-smi's unique id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GpuUuid(String);

/// Of a board, which may carry two GPUs. Leading zeros are kept, and do not count in a match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Serial(String);

#[derive(Clone, Debug, PartialEq)]
pub enum Id {
    Uuid(GpuUuid),
    Serial(Serial),
}

/// Domain, bus and device. It holds for one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress([u32; 3]);

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uniform(text: &str) -> bool {
    text.bytes().all(|byte| Some(byte) == text.bytes().next())
}

impl GpuUuid {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(digits) = text
            .strip_prefix("0x")
            .map(|digits| digits.trim_start_matches('0'))
        {
            let is_real = is_hex(digits) && (9..=16).contains(&digits.len()) && !is_uniform(digits);
            return is_real.then(|| Self(format!("0x{digits}")));
        }
        let bare = text.strip_prefix("gpu-").unwrap_or(&text);
        let groups: Vec<&str> = bare.split('-').collect();
        let is_real = groups.iter().map(|group| group.len()).eq([8, 4, 4, 4, 12])
            && groups.iter().all(|group| is_hex(group))
            // amd-smi builds its UUID from the serial, and from zeros where there is none.
            && !is_uniform(groups[4]);
        let is_amd = || groups[1..3] == ["0000", "1000"];
        is_real.then(|| {
            Self(if is_amd() {
                bare.into()
            } else {
                format!("GPU-{bare}")
            })
        })
    }

    /// The UUID that amd-smi makes of amdgpu's `unique_id` and the PCI device id, so that a card has one
    /// key in the ledger with that tool and without it.
    pub fn of_amd(unique_id: u64, device_id: u16) -> Option<Self> {
        let [first, second, ..] = unique_id.to_be_bytes();
        let rest = unique_id & 0xffff_ffff_ffff;
        Self::parse(&format!(
            "{first:02x}ff{device_id:04x}-0000-1000-80{second:02x}-{rest:012x}"
        ))
    }

    /// The first `GPU-…` in a line.
    pub fn find(line: &str) -> Option<Self> {
        let line = line.to_ascii_lowercase();
        let whole = line
            .match_indices("gpu-")
            .filter(|(at, _)| !line[..*at].ends_with("mig-"));
        whole
            .into_iter()
            .find_map(|(at, _)| Self::parse(line.get(at..at + 40)?))
    }

    /// Whether text that does not parse was meant as a UUID, and is no placeholder or slice.
    pub fn is_damaged(text: &str) -> bool {
        let text = text.trim().to_ascii_lowercase();
        let is_blanked = text
            .bytes()
            .skip(4)
            .all(|byte| matches!(byte, b'0' | b'x' | b'f' | b'-' | b'*'))
            || text.contains("redacted");
        text.starts_with("gpu-") && Self::parse(&text).is_none() && (!is_blanked || text.len() < 12)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Serial {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let key = text.trim_start_matches('0');
        let is_real = (6..=40).contains(&key.len())
            && key
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && key.contains(|digit: char| digit.is_ascii_digit())
            && !is_uniform(key)
            && !"12345678901234567890".starts_with(key)
            && !["GPU-", "MIG-", "X"]
                .iter()
                .any(|start| key.starts_with(start))
            && !key.contains("XXX")
            && key.matches('-').count() < 3;
        is_real.then_some(Self(text))
    }

    pub fn key(&self) -> &str {
        self.0.trim_start_matches('0')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Serial {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = GpuUuid::parse(text)
            .map(Self::Uuid)
            .or_else(|| Serial::parse(text).map(Self::Serial));
        id.ok_or(if text.trim().to_ascii_uppercase().starts_with("MIG-") {
            "is a MIG slice; give the UUID of its GPU"
        } else {
            "is no whole GPU UUID or serial number, or is a placeholder"
        })
    }
}

impl TryFrom<String> for GpuUuid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is no GPU's UUID"))
    }
}

impl TryFrom<String> for Serial {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is no serial number"))
    }
}

impl PciAddress {
    /// The first in a line, spelt `00000000:9B:00.0` or `0000:9b:00`.
    pub fn find(line: &str) -> Option<Self> {
        line.split(|character: char| !character.is_ascii_hexdigit() && character != ':')
            .find_map(|word| {
                let parts: Vec<&str> = word.split(':').collect();
                let three = parts
                    .windows(3)
                    .find(|three| matches!([0, 1, 2].map(|at| three[at].len()), [4 | 8, 2, 2]))?;
                let number = |at: usize| u32::from_str_radix(three[at], 16).ok();
                Some(Self([number(0)?, number(1)?, number(2)?]))
            })
    }

    pub(crate) fn first_on_its_bus(self) -> Self {
        let [domain, bus, _] = self.0;
        Self([domain, bus, 0])
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device] = self.0;
        write!(out, "{domain:04x}:{bus:02x}:{device:02x}")
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Uuid(uuid) => uuid.as_str(),
            Self::Serial(serial) => serial.as_str(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BARE: &str = "1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901";

    #[test]
    fn case_prefix_and_leading_zeros_do_not_matter() {
        assert_eq!(
            GpuUuid::parse(&BARE.to_uppercase()).unwrap().as_str(),
            format!("GPU-{BARE}")
        );
        assert_eq!(
            GpuUuid::parse("0x04EDFB117A17A07D"),
            GpuUuid::parse("0x4edfb117a17a07d")
        );
        assert_eq!(
            Serial::parse("0322218049033").unwrap(),
            Serial::parse("322218049033").unwrap()
        );
        assert_eq!(
            PciAddress::find("GPU3: 00000000:9B:00.0").unwrap(),
            PciAddress::find("(PCI:0000:9b:00): 79").unwrap()
        );
    }

    #[test]
    fn amdgpus_id_gives_the_uuid_that_amd_smi_prints() {
        let uuid = GpuUuid::of_amd(0x5f0c_0b66_ffc8_6f38, 0x74a1).unwrap();
        assert_eq!(uuid.as_str(), "5fff74a1-0000-1000-800c-0b66ffc86f38");
        assert_eq!(GpuUuid::of_amd(0, 0x74a1), None);
    }

    #[test]
    fn placeholders_and_slices_name_nothing() {
        let slices = [
            format!("MIG-{BARE}"),
            format!("MIG-GPU-{BARE}/1/0"),
            BARE[..30].to_owned(),
        ];
        let others = "N/A [N/A] 0000000000000 0 REDACTED <<<NOT_SUPPORTED>>> xxxxxxxxxxxxx 165012XXXXXXX 0123456789 1.32E+12 \
            0x0 0x0000000000000000 0xffffffffffffffff GPU-00000000-0000-0000-0000-000000000000 00ff74a1-0000-1000-8000-000000000000";
        for text in others
            .split_whitespace()
            .chain(slices.iter().map(String::as_str))
        {
            assert!(text.parse::<Id>().is_err(), "{text}");
        }
        assert_eq!(GpuUuid::find(&slices[1]), None);
    }
}
