//! The error ids of DCGM's messages, for output that has only the words.

use crate::read::squash;

/// A phrase of each message in `dcgm_errors.h` that has a verdict of its own. The first that fits decides.
const PHRASES: &[(&str, u32)] = &[
    ("row remapping failed", 80),
    ("uncorrectable row remap limit", 132),
    ("SRAM threshold count exceeded", 118),
    ("or more retired pages have been detected", 7),
    ("retired pages due to DBEs", 8),
    ("faulty memory elements", 52),
    ("memory mismatch was detected", 58),
    ("miscompare failure in the L1 cache", 79),
    ("NaN-value memory elements", 111),
    ("volatile double-bit ECC error", 4),
    ("pending retired page", 6),
    ("double-bit ECC error has occur", 57),
    ("had an uncontained error", 81),
    ("pending page retirements together with a DBE", 83),
    ("rows were remapped", 84),
    ("row remappings are pending", 85),
    ("ecc_dbe_volatile_total", 103),
    ("requires a reset to recover", 125),
    ("left the OS in an inconsistent state", 126),
    ("operating at reduced capacity", 128),
    ("has fallen off the bus", 120),
    ("corrupt InfoROM", 9),
    ("could not be accessed directly", 18),
    ("number of devices NVML returns is different", 20),
    ("cannot open library", 22),
    ("driver on the denylist", 23),
    ("driver on the blacklist", 23),
    ("permissions to create a file", 96),
    ("fabric manager (cluster UUID", 112),
    ("fabric state is", 123),
    ("due to thermal violation", 10),
    ("thermal violations totaling", 40),
    ("exceeded user-specified maximum allowed temperature", 42),
    ("because of clocks event", 43),
    ("clocks are being throttled", 43),
    ("PCIe replays per minute", 3),
    ("PCIe replay violation", 98),
    ("is running at PCI link width", 46),
    ("NvLink errors", 13),
    ("is currently down", 14),
    ("NvLinks are up out of the expected", 99),
    ("detected fatal errors on NvSwitch", 15),
    ("fatal NvSwitch SXID", 109),
    ("in a peer-to-peer test", 86),
];

/// Those that are no fault. One cell may hold several messages, so these count only where they come first.
const HARMLESS_OPENINGS: [(&str, u32); 4] = [
    ("persistence mode", 29),
    ("skipping test", 55),
    ("ECC memory is not turned on", 60),
    ("unable to run concurrent pair", 68),
];

/// The table wraps a message in mid-word, so spaces and punctuation do not count.
pub fn id(message: &str) -> Option<u32> {
    let message = squash(message);
    let opening = message
        .trim_start_matches("gpu")
        .trim_start_matches(|letter: char| letter.is_ascii_digit());
    let fault = PHRASES
        .iter()
        .find(|(phrase, _)| message.contains(&squash(phrase)));
    let harmless = || {
        HARMLESS_OPENINGS
            .iter()
            .find(|(phrase, _)| opening.starts_with(&squash(phrase)))
    };
    fault.or_else(harmless).map(|(_, id)| *id)
}
