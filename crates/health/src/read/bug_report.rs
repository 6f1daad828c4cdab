//! nvidia-bug-report.log. It holds several kernel logs, newest first, and many files that only look like
//! a tool's output. This picks the parts that the readers should see, and puts the boots in order.

use super::CUT;

const START: &str = "Start of NVIDIA bug report log file";
const END: &str = "End of NVIDIA bug report log file";
const SEPARATOR: &str = "____________________";
/// As the journal marks it.
const REBOOT: &str = "\n-- Reboot --\n";

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Ignored,
    Tool,
    /// lspci's list of devices, with or without their details.
    Bus,
    /// The driver's lines in syslog's files, of any number of boots.
    LogFiles,
    /// The driver's lines in the journal, of this boot or of one before.
    Journal {
        is_current: bool,
    },
    Dmesg,
}

impl Part {
    /// The part that this line is the title of. `within` is the part that the line before is in.
    fn begun_by(line: &str, within: Self) -> Option<Self> {
        let line = line.trim();
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let is_in_logs = matches!(within, Self::LogFiles | Self::Journal { .. });
        Some(match (program.rsplit('/').next()?, arguments) {
            _ if line.starts_with(SEPARATOR) => Self::Ignored,
            _ if line.starts_with("Scanning kernel log files") => Self::LogFiles,
            ("journalctl", boot) if is_in_logs => Self::Journal {
                is_current: boot == "-b -0:",
            },
            ("dmesg:", "") => Self::Dmesg,
            ("nvidia-smi", "" | "-q" | "--query" | "nvlink -s" | "nvlink --status") => Self::Tool,
            ("nvidia-smi", _) => Self::Ignored,
            ("lspci", flags) if flags == "-nn" || flags.starts_with("-nnD") => Self::Bus,
            ("lspci", flags) if flags.starts_with("-d \"10de:") => Self::Bus,
            ("lspci", _) => Self::Ignored,
            ("ibstat", "" | "output:") | ("***", "/proc/meminfo") => Self::Tool,
            _ => return None,
        })
    }
}

/// Whether a line of lspci's begins a device, or names its driver. The other details hold devices' own text.
fn is_device_or_driver(line: &str) -> bool {
    let begins_with_address = line
        .split(' ')
        .next()
        .is_some_and(|word| word.contains(':') && word.contains('.'));
    line.trim_start().starts_with("Kernel driver in use:") || begins_with_address
}

/// `None` if the text holds no bug report. Text before and after the report stays.
pub fn relevant_parts(text: &str) -> Option<String> {
    let (before, rest) = text.split_once(START)?;
    let (report, after) = rest.split_once(END).unwrap_or((rest, CUT));
    let [
        mut bus,
        mut tools,
        mut earlier,
        mut files,
        mut journal,
        mut dmesg,
    ] = [const { String::new() }; 6];
    let mut part = Part::Ignored;
    for line in report.split_inclusive('\n') {
        if let Some(next) = Part::begun_by(line, part) {
            part = next;
            tools.push('\n');
            earlier += REBOOT;
            continue;
        }
        match part {
            Part::Ignored => {}
            Part::Tool => tools += line,
            Part::Bus if is_device_or_driver(line) => bus += line,
            Part::Bus => {}
            Part::LogFiles => files += line,
            Part::Journal { is_current: true } => journal += line,
            Part::Journal { is_current: false } => earlier += line,
            Part::Dmesg => dmesg += line,
        }
    }
    let has_journal = journal.contains(" kernel: ");
    let logs = if dmesg.contains("Linux version ") {
        // The ring buffer still has the whole boot, and its first lines part it from the others.
        format!("{files}{REBOOT}{dmesg}")
    } else if has_journal {
        format!("{files}{REBOOT}{journal}\n{dmesg}")
    } else {
        format!("{files}\n{dmesg}")
    };
    Some(format!(
        "{before}\n{bus}\n{tools}\n{earlier}{REBOOT}{logs}\n{}",
        after.trim_start_matches('.')
    ))
}
