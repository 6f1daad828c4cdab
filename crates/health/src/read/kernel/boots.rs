//! Splits a log where the machine restarted. In doubt a line stays in the last boot, where it is judged.

use super::record::Record;

/// Each CPU stamps its own lines, so within one boot they may be a little out of order.
const UPTIME_SLACK_SECONDS: f64 = 10.0;

type Boot<'a> = Vec<&'a Record<'a>>;

pub struct Boots<'a> {
    pub earlier: Vec<Boot<'a>>,
    pub current: Boot<'a>,
}

/// Whether dmesg's lines have been turned round, so that the uptime falls all the way and never rises.
pub fn is_newest_first(records: &[Record]) -> bool {
    let uptimes = Vec::from_iter(
        records
            .iter()
            .filter(|record| !record.is_syslog)
            .filter_map(|record| record.uptime),
    );
    let falls = uptimes.windows(2).filter(|pair| pair[1] < pair[0]).count();
    // One fall is a reboot.
    falls > 1 && uptimes.is_sorted_by(|before, after| after <= before)
}

pub fn split<'a>(records: &'a [Record<'a>]) -> Boots<'a> {
    let mut boots = Vec::new();
    let mut boot = Boot::new();
    let mut last_id = None;
    let mut last_timed: Option<&Record> = None;
    for record in records {
        let is_other_id =
            last_id.is_some() && record.boot_id.is_some() && last_id != record.boot_id.as_ref();
        if is_other_id
            || announces_boot(record)
            || last_timed.is_some_and(|last| uptime_falls(last, record))
        {
            boots.push(std::mem::take(&mut boot));
            last_timed = None;
        }
        last_id = record.boot_id.as_ref().or(last_id);
        if record.uptime.is_some() {
            last_timed = Some(record);
        } else if last_timed.is_some_and(|last| ends_excerpt(last, record)) {
            last_timed = None;
        }
        if record.is_kernel {
            boot.push(record);
        }
    }

    // `grep kern.log kern.log.1` and `journalctl -r` put the newest lines first.
    let end = end_of(&boot);
    let (newer, earlier): (Vec<_>, Vec<_>) = boots
        .into_iter()
        .partition(|old| end.is_some() && end_of(old) > end);
    Boots {
        earlier,
        current: newer.into_iter().flatten().chain(boot).collect(),
    }
}

fn announces_boot(record: &Record) -> bool {
    let is_banner = record.is_kernel && record.text.contains("Linux version ");
    is_banner || record.text.starts_with("-- Boot ") || record.text.starts_with("-- Reboot --")
}

fn uptime_falls(last: &Record, next: &Record) -> bool {
    // A virtual machine's clock can jump back.
    if last.sequence.is_some() && next.sequence > last.sequence {
        return false;
    }
    let times = last.uptime.zip(next.uptime);
    last.is_syslog == next.is_syslog
        && times.is_some_and(|(last, next)| next < last - UPTIME_SLACK_SECONDS)
}

/// A ticket quotes excerpts in any order, so uptimes are not compared across the prose between them.
/// Syslog has other programs' lines between the kernel's, but no empty ones.
fn ends_excerpt(last: &Record, next: &Record) -> bool {
    next.text.is_empty() || !last.is_syslog && !next.is_kernel
}

fn end_of(boot: &Boot) -> Option<i64> {
    let journal = boot.iter().filter_map(|record| record.realtime).max();
    journal.or_else(|| boot.iter().rfind(|record| record.is_syslog)?.wall_clock())
}
