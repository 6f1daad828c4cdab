//! The kernel log, from dmesg, /dev/kmsg, syslog or the journal.

use super::fields;
use crate::{Card, Case, GpuUuid, PciAddress, Phase, Serial};

const NVLINK_XIDS: [u32; 8] = [74, 144, 145, 146, 147, 148, 149, 150];

fn is_kernel_line(line: &str) -> bool {
    let is_number = |text: &str| text.trim().parse::<f64>().is_ok();
    let bracketed = line.strip_prefix('[').and_then(|rest| rest.split_once(']')).map(|(time, _)| time);
    bracketed.is_some_and(|time| {
        time.contains('.') && is_number(time) || time.len() == 24 && time.matches(':').count() == 2
    }) || line
        .split_once(';')
        .is_some_and(|(head, _)| head.split(',').take(3).filter(|part| is_number(part)).count() == 3)
        || [" kernel: ", "NVRM: ", "SXid (", "\"_TRANSPORT\":\"kernel\""]
            .iter()
            .any(|mark| line.contains(mark))
        || line.starts_with("kern  :")
}

fn starts_a_boot(line: &str) -> bool {
    line.contains("Linux version ") && is_kernel_line(line)
        || line.starts_with("-- Boot ")
        || line.starts_with("-- Reboot --")
}

pub fn read(text: &str, case: &mut Case) -> bool {
    // A mail program wraps a line wherever it has a space.
    let text = [
        ("NVRM:\n", "NVRM: "),
        ("Xid\n", "Xid "),
        ("):\n", "): "),
        ("fallen\n", "fallen "),
        ("fallen off\n", "fallen off "),
        ("off the\n", "off the "),
    ]
    .iter()
    .fold(text.replace(" \n", "\n"), |text, (wrapped, joined)| text.replace(wrapped, joined));
    let lines = Vec::from_iter(text.lines().map(str::trim));
    let boot_of = |line: &str| Some(line.split_once("\"_BOOT_ID\":\"")?.1.get(..32)?.to_owned());
    let boot = lines.iter().rev().find_map(|line| boot_of(line));
    let is_earlier = |line: &&str| starts_a_boot(line) || boot_of(line).is_some_and(|own| Some(own) != boot);
    let (earlier, lines) = lines.split_at(lines.iter().rposition(is_earlier).map_or(0, |at| at + 1));
    if !earlier.iter().chain(lines).any(|line| is_kernel_line(line)) {
        return false;
    }
    if let Some(line) = earlier.iter().find(|line| line.contains("Xid (")) {
        case.note("kernel.earlier_boot", None, line);
    }
    case.boot = case.boot.take().or(boot);
    case.phases.insert(Phase::Hardware);

    let (mut named, mut mentioned, mut events) =
        (None::<usize>, None, Vec::<(String, Option<usize>, &str)>::new());
    for line in lines {
        // After the time, which has colons of its own.
        let Some(message) =
            ["NVRM: ", "SXid ("].iter().find_map(|mark| line.find(mark)).map(|at| &line[at..])
        else {
            continue;
        };
        let message = message.split("\",\"").next().unwrap_or(message).trim_end_matches("\"}");
        let pci = PciAddress::find(message);
        let mut card_at = |pci: Option<PciAddress>, uuid: Option<GpuUuid>| {
            case.card(Card {
                pci: Some(pci?),
                is_listed: uuid.is_some(),
                is_examined: true,
                uuid,
                ..Card::default()
            })
        };
        if let Some(uuid) = GpuUuid::find(message).filter(|_| message.contains("GPU at PCI")) {
            named = card_at(pci, Some(uuid));
        } else if let Some((_, serial)) = message.split_once("GPU Board Serial Number:") {
            if let Some(card) = named.take().map(|at| &mut case.cards[at]) {
                card.serial = card.serial.take().or(Serial::parse(serial));
            }
        } else if message.contains("Xid (") || message.starts_with("NVRM: Xid") {
            let (is_switch, rest) = (
                message.starts_with("SXid"),
                message.split_once("): ").and_then(|(_, rest)| rest.split_once(',')),
            );
            let Some((Ok(number), rest)) =
                rest.map(|(number, rest)| (number.parse::<u32>(), rest)).filter(|_| pci.is_some())
            else {
                events.push(("report.mangled".into(), None, line));
                continue;
            };
            let (card, is_mild) =
                (if is_switch { None } else { card_at(pci, None) }, super::squash(rest).contains("nonfatal"));
            let rule = match number {
                _ if is_switch
                    && is_mild
                    && crate::rules::find(&format!("sxid.{number}"))
                        .is_some_and(|rule| rule.ids == "sxid.*") =>
                {
                    "sxid.nonfatal".into()
                }
                _ if is_switch => format!("sxid.{number}"),
                _ if is_mild && NVLINK_XIDS.contains(&number) => "xid.nonfatal".into(),
                154 => {
                    // The driver's latest word on what is due takes the place of its earlier ones.
                    let is_settled = |rule: &str| {
                        rule.starts_with("recovery.")
                            || NVLINK_XIDS.iter().any(|own| rule == format!("xid.{own}"))
                    };
                    events.retain(|(rule, own, _)| *own != card || !is_settled(rule));
                    let action =
                        rest.rsplit_once(" to ").and_then(|(_, to)| to.split_once('(')?.1.split_once(')'));
                    match action.ok_or(()).and_then(|(action, _)| fields::recovery(action)) {
                        Ok(Some(rule)) => rule.into(),
                        Ok(None) => continue,
                        Err(()) => "xid.154".into(),
                    }
                }
                _ => format!("xid.{number}"),
            };
            events.push((rule, card, line));
        } else if message.contains("fallen off the bus") {
            let card = card_at(pci.or(mentioned), None);
            if events.last().is_none_or(|last| (&*last.0, last.1) != ("xid.79", card)) {
                events.push(("gpu.lost".into(), card, line));
            }
        } else if message.contains("API mismatch") {
            events.push(("driver.mismatch".into(), None, line));
        } else if message.contains("RmInitAdapter failed") {
            events.push(("driver.error".into(), card_at(pci, None), line));
        }
        // That message takes three lines, and only the first has the address.
        mentioned = pci.or(mentioned);
    }
    events.into_iter().for_each(|(rule, card, line)| {
        case.note(&rule, card, line.rsplit("\"MESSAGE\":").next().unwrap_or(line))
    });
    true
}
