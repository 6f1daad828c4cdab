//! Joins files. One name in two files is one device, unless both have readings of their own at once.

use std::collections::BTreeMap;

use super::clean::{self, Clean, File};
use crate::read::Series;

pub fn files(files: Vec<File>, notes: &mut Vec<String>) -> Vec<Clean> {
    // Each lane holds files whose devices do not clash, and is named after its first.
    let mut lanes: Vec<(String, BTreeMap<_, Vec<Clean>>)> = Vec::new();
    let key = |series: &Series| {
        (
            series.meaning.quantity,
            series.meaning.rank,
            series.meaning.scope,
            series.identity.key(),
            series.identity.part.clone(),
        )
    };
    for File { name, series } in files {
        let fits = |lane: &BTreeMap<_, Vec<Clean>>| {
            series
                .iter()
                .filter(|new| new.series.meaning.quantity.is_draw())
                .all(|new| {
                    lane.get(&key(&new.series))
                        .is_none_or(|old| old.iter().all(|old| !clash(&old.series, &new.series)))
                })
        };
        let lane = lanes
            .iter()
            .position(|lane| fits(&lane.1))
            .unwrap_or_else(|| {
                lanes.push((name, BTreeMap::new()));
                lanes.len() - 1
            });
        let mut seen = BTreeMap::new();
        for clean in series {
            // Two columns of one file may describe a device equally well, and the fuller is kept.
            let kept: &mut Option<Clean> = seen.entry(key(&clean.series)).or_default();
            *kept = kept
                .take()
                .filter(|kept| kept.counts.used >= clean.counts.used)
                .or(Some(clean));
        }
        seen.into_iter()
            .for_each(|(key, clean)| lanes[lane].1.entry(key).or_default().extend(clean));
    }

    let apart = lanes.len() > 1;
    if apart {
        notes.push("Some files have different readings for the same device name and time, so they were taken for different hosts.".into());
    }
    let mut joined = Vec::new();
    for (name, lane) in lanes {
        for mut clean in lane.into_values().filter_map(join) {
            let host = &mut clean.series.identity.host;
            if apart {
                *host = if host.is_empty() {
                    name.clone()
                } else {
                    format!("{name}/{host}")
                };
            }
            joined.push(clean);
        }
    }
    joined
}

fn join(mut parts: Vec<Clean>) -> Option<Clean> {
    if parts.len() == 1 {
        return parts.pop();
    }
    let (series, counts): (Vec<_>, Vec<_>) = parts
        .into_iter()
        .map(|part| (part.series, part.counts))
        .unzip();
    let mut joined = clean::join(series)?;
    counts
        .into_iter()
        .for_each(|counts| joined.counts += super::Counts { used: 0, ..counts });
    Some(joined)
}

fn clash(a: &Series, b: &Series) -> bool {
    let (from, to) = (
        a.times.first().max(b.times.first()),
        a.times.last().min(b.times.last()),
    );
    let shorter = (a.times.last() - a.times.first()).min(b.times.last() - b.times.first());
    if !a.identity.uuid.is_empty()
        || !a.identity.host.is_empty()
        || (to - from) * 10 < shorter
        || to < from
    {
        return false;
    }
    let shared = |series| {
        Series::readings(series)
            .skip_while(|reading| reading.0 < from)
            .take_while(|reading| reading.0 <= to)
            .take(500)
    };
    !shared(a).eq(shared(b))
}
