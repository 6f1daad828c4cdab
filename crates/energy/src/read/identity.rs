//! Which device a row or a series describes.

use unicode_normalization::UnicodeNormalization;

use super::vocabulary::Words;
use super::{Options, Owner, Quantity};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub host: String,
    pub uuid: String,
    /// What its host calls it.
    pub label: String,
    /// Its make and model, where the log says.
    pub model: String,
    /// Series of one device with different parts are added up. Other repeats are the same reading.
    pub part: String,
    /// Nothing here would tell two like cards of one host apart.
    pub anonymous: bool,
    /// Whose readings these are, where that was asked for. It is no part of which device this is.
    pub owner: Option<Box<Owner>>,
}

/// Fields that say which device, in the order in which they are preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// Where the host is, since hosts in two places may have one name.
    Site,
    Host(u8),
    Uuid,
    Index(u8),
    /// A model, or a name that someone gave.
    Name,
    Part,
    /// Says who holds the device, and not which it is.
    Owner,
}

const HOSTS: &[&str] = &[
    "hostname",
    "host name",
    "host",
    "node",
    "nodename",
    "node name",
    "kubernetes node",
    "server",
    "machine",
    "exported instance",
    "instance",
];
const INDICES: &[&str] = &[
    "gpu",
    "gpu index",
    "gpu idx",
    "gpu id",
    "gpuid",
    "index",
    "idx",
    "card",
    "card id",
    "device",
    "device id",
    "device index",
    "dev",
    "gpu number",
    "minor number",
    "entity",
    "entity id",
    "pci bus id",
    "bus id",
    "serial",
    "serial number",
    "outlet",
    "sensor",
    "sensor id",
    "channel",
];
/// What a slip of the hand, or a spreadsheet, leaves at the end of a name.
const STRAY_MARKS: [char; 7] = ['.', ',', ';', ':', '\'', '"', '`'];
/// Labels that say who scraped a device or who is using it.
const INCIDENTAL: &[&str] = &[
    "name",
    "job",
    "pod",
    "namespace",
    "container",
    "endpoint",
    "service",
    "prometheus",
    "prometheus replica",
    "replica",
    "exported pod",
    "exported namespace",
    "exported container",
    "exported job",
];

impl Key {
    pub fn of(name: &str) -> Option<Self> {
        let name = Words::of(name).joined();
        let name = ["tags ", "labels "]
            .iter()
            .find_map(|group| name.strip_prefix(group))
            .unwrap_or(&name);
        let place = |names: &[&str]| {
            names
                .iter()
                .position(|known| *known == name)
                .map(|at| at as u8)
        };
        match name {
            "cluster" | "site" | "region" | "datacenter" | "datacentre" => Some(Self::Site),
            "uuid" | "gpu uuid" => Some(Self::Uuid),
            "name" | "gpu name" | "device name" | "series" | "label" | "id" => Some(Self::Name),
            _ => place(HOSTS)
                .map(Self::Host)
                .or_else(|| place(INDICES).map(Self::Index)),
        }
    }
}

impl Identity {
    pub fn of<'a>(fields: impl IntoIterator<Item = (Key, &'a str)>) -> Self {
        let mut fields: Vec<(Key, &str)> = fields
            .into_iter()
            .map(|(key, value)| (key, value.trim()))
            .collect();
        // telegraf's `gpu_id` is the model's PCI id, and its `name` is the card's.
        fields.retain(|(key, value)| {
            !(value.is_empty() || matches!(key, Key::Index(3)) && value.starts_with("0x"))
        });
        fields.sort_by_key(|field| field.0);
        let first = |wanted: fn(&Key) -> bool| {
            fields
                .iter()
                .find(|field| wanted(&field.0))
                .map_or("", |field| field.1)
        };
        let (index, name) = (
            first(|key| matches!(key, Key::Index(_))),
            first(|key| *key == Key::Name),
        );
        let whole = |text: &'a str| {
            text.strip_suffix(".0")
                .filter(|whole| whole.parse::<u32>().is_ok())
                .unwrap_or(text)
        };
        let uuid = Some(first(|key| *key == Key::Uuid))
            .filter(|uuid| !wattchdog_text::number::is_missing(uuid));
        let place = [
            first(|key| *key == Key::Site),
            first(|key| matches!(key, Key::Host(_))),
        ];
        let label = if index.is_empty() && uuid.is_none() {
            name
        } else {
            whole(index)
        };
        Self {
            host: place
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join("/"),
            uuid: uuid.unwrap_or_default().into(),
            label: tidy(label),
            model: if index.is_empty() && uuid.is_none() || is_card(name) {
                String::new()
            } else {
                name.into()
            },
            part: first(|key| *key == Key::Part).into(),
            anonymous: index.is_empty() && uuid.is_none() && !is_card(name),
            owner: None,
        }
    }

    pub fn of_labels<'a>(labels: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Self {
        let key = |name| {
            if name == "mode" {
                Some(Key::Part)
            } else {
                Key::of(name)
            }
        };
        let known = labels.clone().filter(|(name, _)| *name != "__name__");
        let mut identity = Self::of(known.filter_map(|(name, value)| Some((key(name)?, value))));
        if let Some((_, model)) = labels
            .clone()
            .find(|(name, _)| matches!(*name, "modelName" | "card_model"))
        {
            identity.model = model.into();
        }
        if identity.anonymous {
            // An exporter that we do not know: whatever else tells its series apart names the device.
            let others = labels.filter(|(name, _)| {
                key(name).is_none() && !INCIDENTAL.contains(&&*Words::of(name).joined())
            });
            others.for_each(|(_, value)| identity.extend(value));
        }
        Self {
            anonymous: false,
            ..identity
        }
    }

    /// With whoever these labels name, if owners were asked for.
    pub(super) fn with_owner<'a>(
        mut self,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        quantity: Quantity,
        options: &Options,
    ) -> Self {
        let Some(by) = &options.owners_by else {
            return self;
        };
        let owner = Owner::of(labels, Some(by), &options.kept_labels);
        // Each MIG slice repeats its card's power, and has a utilisation and a memory of its own.
        if let Some(slice) = owner
            .slice
            .as_ref()
            .filter(|_| options.with_gauges && !quantity.is_draw())
        {
            self.part.clone_from(&slice.id);
        }
        self.owner = Some(owner.into());
        self
    }

    pub fn extend(&mut self, more: &str) {
        if !self.label.is_empty() && !more.is_empty() {
            self.label.push('/');
        }
        self.label += more;
    }

    /// Equal for one device, however its name was typed.
    pub fn key(&self) -> String {
        let plain = |text: &str| text.to_lowercase().replace(char::is_whitespace, "");
        match plain(&self.uuid) {
            uuid if uuid.is_empty() => format!("{}/{}", plain(&self.host), plain(&self.label)),
            uuid => uuid.trim_start_matches("gpu-").to_owned(),
        }
    }
}

/// A name without the stray marks at its ends, and with one spelling of each letter.
pub(super) fn tidy(name: &str) -> String {
    name.trim().trim_matches(STRAY_MARKS).nfkc().collect()
}

/// `card0`, `GPU 3`.
pub fn is_card(name: &str) -> bool {
    let name = name.to_lowercase();
    let number = ["card", "gpu", "nvidia"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix));
    number.is_some_and(|number| {
        number
            .trim_start_matches([' ', '_', '-', ':'])
            .parse::<u16>()
            .is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(labels: &[(&str, &str)]) -> String {
        Identity::of_labels(labels.iter().copied()).key()
    }

    #[test]
    fn a_card_is_one_card_whoever_uses_it() {
        let slice = |id, pod| {
            key(&[
                ("UUID", "GPU-AB"),
                ("gpu", "0"),
                ("GPU_I_ID", id),
                ("pod", pod),
            ])
        };
        assert_eq!(slice("3", "a"), slice("4", "b"));
        assert_eq!(slice("3", "a"), key(&[("uuid", "ab")]));
    }

    #[test]
    fn two_devices_are_never_taken_for_one() {
        assert_ne!(
            key(&[("gpu", "0"), ("Hostname", "a")]),
            key(&[("gpu", "0"), ("Hostname", "b")])
        );
        assert_ne!(
            key(&[("instance", "a"), ("plug", "1")]),
            key(&[("instance", "a"), ("plug", "2")])
        );
        assert_ne!(
            key(&[("gpu_id", "0x74"), ("name", "card0")]),
            key(&[("gpu_id", "0x74"), ("name", "card1")])
        );
    }
}
