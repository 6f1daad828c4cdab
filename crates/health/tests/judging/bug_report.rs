//! nvidia-bug-report.log, with its sections as nvidia-bug-report.sh orders them.

use wattchdog_health::Judge;

use crate::{evidence, findings, uuid, verdicts};

const LOST: &str = "NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.";
const LOADING: &str = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module";
const WHOLE_DMESG: &str = "[    0.000000] Linux version 6.8.0";
const WRAPPED_DMESG: &str = "[   50.000000] eth0: link up";

/// `journal` has the message of this boot, and then that of the one before.
fn report(kern_log: &str, journal: Option<[&str; 2]>, dmesg: &str) -> String {
    let journal = journal.map_or(String::new(), |[now, before]| {
        format!(
            "  journalctl -b -0:\nFeb 04 09:00:00 node kernel: {now}\n\n\
             \x20 journalctl -b -1:\nFeb 03 09:00:00 node kernel: {before}\n"
        )
    });
    let query = format!(
        "/usr/bin/nvidia-smi --query\n\n==============NVSMI LOG==============\n\nAttached GPUs : 1\n\
         GPU 00000000:10:00.0\n    Product Name : NVIDIA H100\n    GPU UUID : {}\n    FB Memory Usage\n        Used : 0 MiB\n\
         \x20   ECC Errors\n        Volatile\n            DRAM Uncorrectable : 0\n    Processes : None\n\n\
         /usr/bin/nvidia-smi --query --unit\n\n==============NVSMI LOG==============\n\nAttached Units : 0\n",
        uuid(0)
    );
    let sections = [
        "Start of NVIDIA bug report log file.  Please include this file",
        "*** /var/log/nvidia-installer.log\n...\nFailed to initialize NVML: Driver/library version mismatch",
        &format!(
            "Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n\
             Feb  3 09:00:00 node kernel: [ 7000.000000] {kern_log}\n\n{journal}"
        ),
        &format!("dmesg:\n\n{dmesg}"),
        "*** /var/log/Xorg.0.log\n[    19.000] Linux version 6.8.0",
        &query,
        "End of NVIDIA bug report log file.",
    ];
    sections
        .map(|section| format!("____________________________________________\n\n{section}\n\n"))
        .concat()
}

#[test]
fn only_the_boot_in_which_it_was_made_is_judged() {
    for dmesg in [WHOLE_DMESG, WRAPPED_DMESG] {
        let recovered = report(LOST, Some([LOADING, LOST]), dmesg);
        let findings = Judge::default().weigh(&evidence(&[&recovered])).findings;
        assert_eq!(
            Vec::from_iter(findings.iter().map(|finding| finding.rule.to_string())),
            ["kernel.earlier_boot"]
        );
        assert_eq!(verdicts(&recovered), "ok: ok");
    }
    assert_eq!(
        verdicts(&report(
            LOADING,
            None,
            &format!("{WHOLE_DMESG}\n[   90.000000] {LOST}")
        )),
        "lost: ok"
    );
}

#[test]
fn an_error_that_has_left_the_ring_buffer_is_found_in_the_other_logs() {
    assert_eq!(
        verdicts(&report(LOADING, Some([LOST, LOADING]), WRAPPED_DMESG)),
        "lost: ok"
    );
    assert_eq!(verdicts(&report(LOST, None, WRAPPED_DMESG)), "lost: ok");
}

#[test]
fn one_that_is_cut_short_does_not_pass() {
    let whole = report(LOADING, None, WHOLE_DMESG);
    assert_eq!(
        verdicts(&whole[..whole.find("/usr/bin").unwrap()]),
        "inconclusive:"
    );
}

#[test]
fn a_card_that_only_lspci_shows_is_seen() {
    let with_bus = |flags: &str, second_driver: &str| {
        let device = |bus: u8, driver: &str| {
            format!(
                "{bus}:00.0 3D controller [0302]: NVIDIA Corporation GH100 [10de:2330] (rev a1)\n\
                 \t\t...\n\tKernel driver in use: {driver}\n00: de 10 30 23\n\n"
            )
        };
        let bus = format!(
            "/usr/bin/lspci {flags}\n\n{}{}",
            device(10, "nvidia"),
            device(11, second_driver)
        );
        let report = report(LOADING, None, WHOLE_DMESG).replace("*** /var/log/Xorg.0.log\n", &bus);
        findings(&Judge::default(), &[&report])
    };
    for flags in ["-nn", "-nnDvvvxxxx", "-d \"10de:*\" -v -xxx"] {
        assert_eq!(with_bus(flags, "nvidia"), ["gpu.unseen"], "{flags}");
        assert_eq!(with_bus(flags, "vfio-pci"), ["gpu.withheld"], "{flags}");
    }
}

#[test]
fn an_old_nvidia_smi_that_finds_no_driver_is_understood() {
    let failure = "/usr/bin/nvidia-smi -q\n\nNVIDIA-SMI has failed because it couldn't communicate with NVIDIA driver.\n";
    let report = report(LOADING, None, WHOLE_DMESG).replace(
        "/usr/bin/nvidia-smi --query\n",
        &format!("{failure}nvidia-smi -u\n"),
    );
    assert_eq!(verdicts(&report), "config:");
}
