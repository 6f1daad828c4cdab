//! One line of a log, and what its prefix says: the boot, the time and the level.

use std::borrow::Cow;

use serde_json::Value;
use wattchdog_text::stamp::{self, Clock};

use super::is_from_gpu_driver;

/// `LOG_ERR`. Lower levels are worse.
const ERROR_LEVEL: u64 = 3;
/// The kernel puts the facility above the three bits of the level.
const LEVEL_BITS: u64 = 0b111;
/// Syslog's dates have no year. This one is a leap year, so every date is in it.
const ANY_YEAR: i16 = 2024;

#[derive(Default)]
pub struct Record<'a> {
    /// The line as users see it. That is the message of the journal's JSON, and dmesg's form of a record
    /// of `/dev/kmsg`.
    pub text: Cow<'a, str>,
    pub is_kernel: bool,
    /// The line has syslog's prefix, so its log may hold other programs' lines and several boots.
    pub is_syslog: bool,
    /// False where the format shows no level.
    pub is_error_level: bool,
    /// Seconds since the boot.
    pub uptime: Option<f64>,
    /// Its number in `/dev/kmsg`, which only a reboot resets.
    pub sequence: Option<u64>,
    pub boot_id: Option<String>,
    /// The journal's time of day, in microseconds.
    pub realtime: Option<i64>,
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a str) -> Self {
        let line = line.trim();
        Self::of_journal(line)
            .or_else(|| Self::of_kmsg(line))
            .unwrap_or_else(|| Self::of_text(line))
    }

    /// `journalctl -o json`.
    fn of_journal(line: &str) -> Option<Self> {
        if !line.starts_with('{') || !line.contains("\"MESSAGE\"") {
            return None;
        }
        let entry: Value = serde_json::from_str(line).ok()?;
        let text = entry["MESSAGE"].as_str()?;
        let level = entry["PRIORITY"]
            .as_str()
            .and_then(|level| level.parse::<u64>().ok());
        Some(Self {
            text: Cow::Owned(text.into()),
            is_kernel: entry["_TRANSPORT"] == "kernel" || is_from_gpu_driver(text),
            is_error_level: level.is_some_and(|level| level <= ERROR_LEVEL),
            boot_id: entry["_BOOT_ID"].as_str().map(String::from),
            realtime: entry["__REALTIME_TIMESTAMP"]
                .as_str()
                .and_then(|micros| micros.parse().ok()),
            ..Self::default()
        })
    }

    /// `priority,sequence,microseconds,flags;message`.
    fn of_kmsg(line: &'a str) -> Option<Self> {
        let (head, message) = line.split_once(';')?;
        let mut numbers = head.split(',').map(|field| field.parse::<u64>().ok());
        let priority = numbers.next()??;
        let sequence = numbers.next()??;
        let micros = numbers.next()??;
        let uptime = micros as f64 / 1e6;
        Some(Self {
            text: format!("[{uptime:.6}] {message}").into(),
            is_kernel: true,
            is_error_level: priority & LEVEL_BITS <= ERROR_LEVEL,
            sequence: Some(sequence),
            uptime: Some(uptime),
            ..Self::default()
        })
    }

    /// dmesg, syslog and the journal's short forms.
    fn of_text(line: &'a str) -> Self {
        let after_syslog = line.split_once(" kernel: ").map(|(_, rest)| rest);
        // `dmesg -x` begins with the facility and the level.
        let decoded = line
            .strip_prefix("kern  :")
            .and_then(|rest| rest.split_once(": "));
        let rest = after_syslog
            .or(decoded.map(|(_, rest)| rest))
            .unwrap_or(line);
        let time = bracketed(rest).or(bracketed(line));
        let seconds = time
            .filter(|time| time.contains('.'))
            .and_then(|time| time.trim().parse().ok());
        // `dmesg -H` gives the time since the line before, as `[  +0.000100]`.
        let uptime = seconds.filter(|_| !time.is_some_and(|time| time.contains('+')));
        // `dmesg -T` gives `[Sun Feb 23 16:24:18 2025]`.
        let has_date = time.is_some_and(|time| time.len() == 24 && time.matches(':').count() == 2);
        let has_prefix =
            after_syslog.is_some() || decoded.is_some() || seconds.is_some() || has_date;
        Self {
            text: line.into(),
            is_kernel: has_prefix || is_from_gpu_driver(line),
            is_syslog: after_syslog.is_some(),
            is_error_level: decoded.is_some_and(|(level, _)| {
                ["err", "crit", "alert", "emerg"].contains(&level.trim())
            }),
            uptime,
            ..Self::default()
        }
    }

    /// Syslog's time of day and date, in microseconds. It serves only to order the lines of one machine.
    pub fn wall_clock(&self) -> Option<i64> {
        let (prefix, _) = self.text.split_once(" kernel: ")?;
        let (time, _host) = prefix.rsplit_once(' ')?;
        // grep puts a file's name first when it searches several.
        let after_name = time.split_once(':').map_or(time, |(_, rest)| rest);
        let format = stamp::Format {
            year: Some(ANY_YEAR),
            ..stamp::Format::default()
        };
        let parse = |text: &str| {
            format
                .parse(text.as_bytes())
                .ok()
                .filter(|stamp| stamp.clock <= Clock::Local)
        };
        parse(time)
            .or_else(|| parse(after_name))
            .map(|stamp| stamp.micros)
    }
}

fn bracketed(text: &str) -> Option<&str> {
    Some(text.strip_prefix('[')?.split_once(']')?.0)
}
