//! The kernel log. The lines follow the formats in the drivers' source.

use wattchdog_health::read::kernel::is_from_gpu_driver;
use wattchdog_health::{Judge, RuleId};

use crate::{evidence, findings, uuid, verdicts, with, xml};

/// As dmesg prints them, all in one second.
fn dmesg(messages: &[&str]) -> String {
    messages
        .iter()
        .map(|message| format!("[  812.500000] {message}\n"))
        .collect()
}

fn verdict(messages: &[&str]) -> String {
    Judge::default()
        .weigh(&evidence(&[&dmesg(messages)]))
        .verdict
        .to_string()
}

fn rules_of(text: &str) -> Vec<String> {
    Judge::default()
        .weigh(&evidence(&[text]))
        .findings
        .into_iter()
        .map(|finding| finding.rule.to_string())
        .collect()
}

/// On the second card of `xml`.
fn xid(number: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:11:00): {number}, {text}")
}

fn sxid(number: u32, text: &str) -> String {
    format!("nvidia-nvswitch1: SXid (PCI:0000:84:00.0): {number}, {text}")
}

fn amdgpu(text: &str) -> String {
    format!("amdgpu 0000:26:00.0: amdgpu: {text}")
}

fn recovery(action: &str) -> String {
    xid(
        154,
        &format!("GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 ({action})"),
    )
}

#[test]
fn each_xid_has_the_class_that_nvidia_gives_it() {
    let ignored = [
        37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 160,
    ];
    let engines = [
        39..=41,
        68..=72,
        75..=77,
        82..=86,
        88..=89,
        96..=105,
        126..=135,
    ]
    .into_iter()
    .flatten();
    let restart_job = engines.chain([8, 11, 13, 25, 31, 32, 60, 80, 94, 139]);
    let reset = [
        46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 167, 169, 173, 175,
    ];
    let classes: [(Vec<u32>, &str); 4] = [
        (restart_job.chain(ignored).collect(), "ok"),
        (reset.into(), "reset"),
        (vec![54, 78], "config"),
        (vec![1, 61, 142, 157, 159, 161, 177], "inconclusive"),
    ];
    for (numbers, expected) in classes {
        for number in numbers {
            assert_eq!(
                verdict(&[&xid(number, "pid=1, name=python, Ch 00000008")]),
                expected,
                "{number}"
            );
        }
    }
}

#[test]
fn an_xid_is_as_bad_as_its_line_says() {
    for (number, text, expected) in [
        (
            149,
            "NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x025001c6)",
            "reset",
        ),
        (
            145,
            "pid=7, name=python3, RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x00000006)",
            "ok",
        ),
        (
            74,
            "pid=7, name=a, NVLink: fatal error detected on link 0(0x0, 0x0)",
            "reset",
        ),
        (999, "Fatal, of a later driver", "reset"),
        (
            94,
            "pid=7, name=python3, Contained: SM (0x1). RST: No, D-RST: Yes",
            "reset",
        ),
        (93, "Non-fatal violation of the wear limit", "ok"),
        (31, "pid=7, name=a, Fatal, Ch 00000008", "ok"),
        (149, "pid=7, name=nonfatal, NETIR_LINK_EVT", "inconclusive"),
    ] {
        assert_eq!(verdict(&[&xid(number, text)]), expected, "{text}");
    }
}

#[test]
fn an_xid_that_names_its_cause_is_never_ok() {
    let caused = |cause: u32| {
        xid(
            45,
            &format!("pid=7, name=python3, Ch 00000001 caused by previous Xid {cause}"),
        )
    };
    assert_eq!(
        [95, 79, 149, 31].map(|cause| verdict(&[&caused(cause)])),
        ["reset", "lost", "inconclusive", "inconclusive"]
    );
    assert_eq!(
        verdict(&[
            &xid(149, "NETIR_LINK_EVT Fatal"),
            &caused(149),
            &recovery("None")
        ]),
        "ok"
    );
}

#[test]
fn an_sxid_is_judged_by_its_number_and_its_line_and_not_by_the_lines_that_follow() {
    for (number, text, level, expected) in [
        (20034, "Fatal, Link 12 LTSSM Fault Up", 1, "reset"),
        (11013, "Fatal, Link 12 ingress header DBE", 1, "reset"),
        (11012, "Fatal, Link 12 ingress header ECC", 1, "reset"),
        (
            23017,
            "Fatal, Link 02 ingress credit parity error",
            1,
            "reboot",
        ),
        (
            12028,
            "Non-fatal, Link 40 egress non-posted PRIV error (First)",
            0,
            "reset",
        ),
        (20034, "Non-fatal, Link 12 LTSSM Fault Up", 0, "ok"),
        (
            10001,
            "Non-fatal, PRI WRITE SYS error, instance=0, chiplet=0",
            0,
            "ok",
        ),
        (20031, "Correctable, Link 12 RX CRC counter", 0, "ok"),
        (
            19084,
            "Non-fatal, Link 12 AN1 Heartbeat Timeout Error",
            0,
            "inconclusive",
        ),
        (27005, "Module 3 faulty", 0, "inconclusive"),
    ] {
        let severity = sxid(
            number,
            &format!("Severity {level} Engine instance 12 Sub-engine instance 00"),
        );
        let data = sxid(number, "Data {0x00000000, 0x00000001}");
        assert_eq!(
            verdict(&[&sxid(number, text), &severity, &data]),
            expected,
            "{number} {text}"
        );
    }
    let alone = |level| {
        verdict(&[&sxid(
            11013,
            &format!("Severity {level} Engine instance 12"),
        )])
    };
    assert_eq!([alone(0), alone(1)], ["ok", "reset"]);
    assert_eq!(
        verdict(&[&sxid(12028, "Data {0x000001c0, 0x00bd5c8a}")]),
        "reset"
    );
    let hot = sxid(
        10004,
        "NVSWITCH Temperature 102C | TSENSE WARN Threshold 102C",
    );
    assert_eq!(
        [
            verdict(&[&hot]),
            verdict(&[&hot, &sxid(10005, "Thermal slowdown Disengaged")])
        ],
        ["inconclusive", "ok"]
    );
}

#[test]
fn an_error_of_the_drivers_that_has_no_rule_is_never_ok() {
    for message in [
        "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!",
        "NVRM: GPU3 nvAssertFailedNoLog: Assertion failed: 0 @ kernel_gsp.c:1476",
        "NVRM nvAssertFailedNoLog: Assertion failed: status == NV_ERR_GPU_IS_LOST @ rs_client.c:1",
        "NVRM: Going over RM unhandled interrupt threshold for irq 90",
        "nvidia-modeset: ERROR: GPU:0: Idling display engine timed out",
        "[drm:psp_hw_start [amdgpu]] *ERROR* PSP create ring failed!",
        &amdgpu("trn=2 ACK should not assert! wait again !"),
        &amdgpu("Failed to send message 0x26, response 0x0"),
    ] {
        assert_eq!(
            rules_of(&dmesg(&[message])),
            ["kernel.unknown"],
            "{message}"
        );
    }
    let at_level = |level: u8| verdicts(&format!("{level},7,9,-;{}", amdgpu("SMU: I'm not done")));
    assert_eq!([at_level(3), at_level(6)], ["inconclusive:", "ok:"]);
}

#[test]
fn what_healthy_machines_log_is_no_finding() {
    let log = dmesg(&[
        "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
        "nvidia-nvlink: Nvlink Core is being initialized, major device number 235",
        "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05",
        "nvidia-nvswitch0: using MSI",
        "NVRM: Persistence mode is deprecated and will be removed in a future release.",
        "NVRM: gpuClearFbhubPoisonIntrForBug2924523_GA100: FBHUB Interrupt detected. Clearing it.",
        "NVRM: GPU0 kbifCacheVFInfo_GB100: Unable to read NV_PF0_INITIAL_AND_TOTAL_VFS",
        "NVRM: --- last print repeated 4 times ---",
        &amdgpu(" for process GPU reset begin pid 7 thread a pid 7)"),
        "NVRM: kbifInitLtr_GB202: LTR is disabled in the hierarchy",
        "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051) returned from f",
        "nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context",
        &amdgpu("MEM ECC is active."),
        &amdgpu("RAS: optional ras ta ucode is not available"),
        "amdgpu 0000:26:00.0: Direct firmware load for amdgpu/vega20_ta.bin failed with error -2",
        &amdgpu(
            "socket: 0, die: 1, 0 uncorrectable hardware errors detected in total in umc block",
        ),
    ]);
    assert_eq!(rules_of(&log), [""; 0]);
}

#[test]
fn no_other_line_is_taken_for_a_drivers() {
    for line in [
        "6,1,0,-;Command line: root=/dev/sda amdgpu.noretry=1 modprobe.blacklist=amdgpu token=secret",
        "4,9,0,-; amdgpu_device_init+0x12/0x80 [amdgpu]",
        "the NVRM lines are below",
    ] {
        assert!(!is_from_gpu_driver(line), "{line}");
    }
}

#[test]
fn a_gpu_that_did_not_start_is_lost_unless_it_answers_now() {
    let log = dmesg(&["NVRM: GPU 0000:11:00.0: RmInitAdapter failed! (0x62:0x65:1792)"]);
    assert_eq!(verdicts(&log), "lost:");
    assert_eq!(with(&Judge::default(), &[&xml(&[""]), &log]), "lost: ok");
    assert_eq!(
        with(&Judge::default(), &[&xml(&["", ""]), &log]),
        "inconclusive: ok inconclusive"
    );
    let named_only = format!(
        "uuid, pci.bus_id, name\n{}, 00000000:11:00.0, NVIDIA H100\n",
        uuid(1)
    );
    assert_eq!(with(&Judge::default(), &[&named_only, &log]), "lost: lost");
}

#[test]
fn a_call_that_returns_reset_required_is_a_reset_and_yields_to_the_card_that_is_named() {
    let call = "NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)";
    assert_eq!(verdict(&[call]), "reset");
    assert_eq!(verdict(&[call, &xid(13, "pid=1")]), "reset");
    assert_eq!(rules_of(&dmesg(&[&xid(119, "pid=1"), call])), ["xid.119"]);
    let reboot = "NVRM: uvm encountered global fatal error 0x60, requiring os reboot to recover.";
    assert_eq!(verdict(&[reboot]), "reboot");
    assert_eq!(rules_of(&dmesg(&[&xid(79, "gone"), reboot])), ["xid.79"]);
    assert_eq!(verdict(&[call, &recovery("None")]), "ok");
    let other = recovery("None").replace(":11:", ":10:");
    assert_eq!(verdict(&[&recovery("GPU Reset Required"), &other]), "reset");
}

#[test]
fn a_clients_library_is_harmless_where_the_hosts_tool_works() {
    let log = dmesg(&[
        "NVRM: API mismatch: the client 'python' (pid 4242)",
        "NVRM: has the version 535.54.03, but this kernel module has",
        "NVRM: the version 580.95.05.  Please make sure that this",
        "NVRM: kernel module and all NVIDIA driver components",
        "NVRM: have the same version.",
    ]);
    assert_eq!(rules_of(&log), ["driver.mismatch"]);
    assert_eq!(with(&Judge::default(), &[&log, &xml(&[""])]), "ok: ok");
}

#[test]
fn amds_messages_have_their_classes() {
    let begin = "GPU reset begin!";
    let logs: [(&[&str], &str); 13] = [
        (
            &["{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"],
            "reset",
        ),
        (
            &["socket: 0, die: 1, 10 new uncorrectable hardware errors detected in umc block"],
            "reset",
        ),
        (
            &["{2}socket: 0, die: 1, 3 new correctable hardware errors detected in umc block"],
            "ok",
        ),
        (
            &["{1}[Hardware Error]: aca entry[00].STATUS=0x98000800003e0000"],
            "ok",
        ),
        (
            &["{1}[Hardware Error]: aca entry[00].STATUS=0xba000800003e0000"],
            "inconclusive",
        ),
        (&["Fatal error during GPU init"], "lost"),
        (&["device lost from bus!"], "lost"),
        (
            &["Saved bad pages 130 reaches threshold value 128"],
            "reset",
        ),
        (
            &[
                "[gfxhub0] retry page fault (src_id:0 ring:0 vmid:3)",
                "\t WALKER_ERROR: 0x0",
            ],
            "ok",
        ),
        (
            &["ring sdma0 timeout, signaled seq=1, emitted seq=3"],
            "inconclusive",
        ),
        (&[begin], "inconclusive"),
        (&[begin, "GPU reset(1) succeeded!"], "ok"),
        (&[begin, "GPU reset(1) failed"], "reboot"),
    ];
    for (texts, expected) in logs {
        let lines = Vec::from_iter(texts.iter().map(|text| amdgpu(text)));
        assert_eq!(
            verdict(&Vec::from_iter(lines.iter().map(String::as_str))),
            expected,
            "{texts:?}"
        );
    }
}

fn syslog(day: u8, uptime: f64, message: &str) -> String {
    format!("Feb {day:2} 10:00:00 node kernel: [{uptime:12.6}] {message}\n")
}

#[test]
fn a_reboot_is_known_by_its_uptime_falling_and_the_worst_before_it_is_shown() {
    let boot = |day, number| {
        syslog(day, 4.0, "NVRM: loading NVIDIA UNIX") + &syslog(day, 7000.0, &xid(number, "x"))
    };
    let log = [
        boot(1, 13),
        boot(2, 79),
        boot(3, 62),
        "Feb  4 10:00:00 node cron: ran\n".into(),
        boot(4, 31),
    ]
    .concat();
    let judgement = Judge::default().weigh(&evidence(&[&log]));
    assert_eq!(judgement.verdict.to_string(), "ok");
    let earlier = judgement
        .findings
        .iter()
        .find(|finding| finding.rule == RuleId::parse("kernel.earlier_boot"))
        .unwrap();
    assert!(earlier.detail.contains("): 79,"), "{}", earlier.detail);
}

#[test]
fn an_uptime_that_falls_for_another_reason_hides_no_error() {
    let lost = xid(79, "GPU has fallen off the bus.");
    let loading = "NVRM: loading NVIDIA UNIX";
    let rotated = format!(
        "kern.log:{}kern.log.1:{}",
        syslog(9, 7000.0, &lost),
        syslog(2, 4.0, loading)
    );
    for log in [
        format!("[ 7000.500000] {lost}\n[ 7000.400000] {loading}\n"),
        format!(
            "[ 7000.500000] {lost}\nAnd this is from when it started:\n[    4.000000] {loading}\n"
        ),
        syslog(9, 7000.0, &lost) + &syslog(9, 4.0, loading).replace("10:00", "08:03"),
        format!("4,8,7000000000,-;{lost}\n4,9,4000000,-;{loading}\n"),
        rotated,
    ] {
        assert_eq!(verdicts(&log), "lost:", "{log}");
    }
}

#[test]
fn an_xid_counts_though_its_address_was_blanked() {
    assert_eq!(
        verdict(&["NVRM: Xid (PCI:...): 79, GPU has fallen off the bus."]),
        "lost"
    );
    assert_eq!(
        verdict(&["SXid (): 23001,[7]: segfault at 0"]),
        "inconclusive"
    );
}

#[test]
fn colours_hide_no_error() {
    let coloured = xid(48, "pid=1").replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K");
    assert_eq!(verdict(&[&coloured]), "reset");
}

#[test]
fn amds_errors_are_known_as_its_source_spells_them() {
    for (text, rule) in [
        (
            "{14}poison is consumed by client 12, kick off gpu reset flow",
            "amd.uncorrectable",
        ),
        ("{3}Poison is created", "amd.uncorrectable"),
        ("Poison detected in VCN0, sub_block0", "amd.uncorrectable"),
        (
            "ERROR: GPU HW Critical Temperature Fault(aka CTF) detected!",
            "amdgpu.overheated",
        ),
        ("This GPU is in BAD status.", "amdgpu.bad_pages"),
        ("GPU reset end with ret = -19", "amdgpu.reset_failed"),
        ("GPU jobs stop begin!", "amdgpu.resetting"),
        (
            "MES(1) failed to respond to msg=REMOVE_QUEUE",
            "amdgpu.hang",
        ),
        ("cp queue preemption time out.", "amdgpu.hang"),
        (
            "SMU: I'm not done with your previous command: SMN_C2PMSG_66:0x0000000E",
            "kernel.unknown",
        ),
        (
            "SMU: response:0xFFFFFFFF for index:18 param:0x00000005",
            "kernel.unknown",
        ),
        (
            "WARN: GPU thermal throttling temperature reached, expect performance decrease.",
            "throttle.passing",
        ),
    ] {
        assert_eq!(rules_of(&dmesg(&[&amdgpu(text)])), [rule], "{text}");
    }
}

#[test]
fn a_display_a_console_or_a_charger_keeps_no_machine_back() {
    let log = dmesg(&[
        "amdgpu 0000:6c:00.0: [drm] REG_WAIT timeout 1us * 100000 tries - optc31_disable_crtc line:136",
        "amdgpu 0000:6c:00.0: [drm] *ERROR* No EDID read.",
        "amdgpu 0000:6c:00.0: BAR 0: failed to assign [mem size 0x400000000 64bit pref]",
        &amdgpu("Secure display: Generic Failure."),
        &amdgpu("Process information: process failover pid 7 thread a pid 7"),
        "NVRM: Your system is not currently configured to drive a VGA console",
        "NVRM: on the primary VGA device. The NVIDIA Linux graphics driver",
        "NVRM: requires the use of a text-mode VGA console. Use of other console",
        "NVRM: drivers including, but not limited to, vesafb, may result in",
        "NVRM: corruption and stability problems, and is not supported.",
        "NVRM: objClInitPcieChipset: *** Chipset Setup Function Error!",
        "NVRM: rm_power_source_change_event: Failed to handle Power Source change event, status=0x11",
    ]);
    assert_eq!(rules_of(&log), [""; 0]);
}

#[test]
fn a_pcie_error_falls_on_its_card_and_is_as_bad_as_its_severity() {
    for driver in ["nvidia", "amdgpu"] {
        let line = |text: &str| format!("{driver} 0000:11:00.0: {text}");
        let found = |texts: &[&str]| {
            let log = String::from_iter(texts.iter().map(|text| dmesg(&[&line(text)])));
            findings(&Judge::default(), &[&log])
        };
        let corrected = [
            "PCIe Bus Error: severity=Corrected, type=Data Link Layer, (Transmitter ID)",
            "  device [10de:2330] error status/mask=00001000/00002000",
            "   [12] Timeout",
        ];
        assert_eq!(found(&corrected), ["pcie.corrected 0000:11:00"]);
        for text in [
            "PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)",
            "AER: can't recover (no error_detected callback)",
        ] {
            assert_eq!(found(&[text]), ["pcie.uncorrected 0000:11:00"]);
            assert!(is_from_gpu_driver(&line(text)));
        }
        let asleep = "Unable to change power state from D3cold to D0, device inaccessible";
        assert_eq!(found(&[asleep]), ["kernel.init_failed 0000:11:00"]);
    }
    assert_eq!(
        verdict(&["nvme 0000:11:00.0: AER: can't recover (no error_detected callback)"]),
        "ok"
    );
}

#[test]
fn a_cpus_graphics_do_not_fail_a_machine_of_nvidias_gpus() {
    let log = dmesg(&[&amdgpu("Fatal error during GPU init")]);
    let judgement = Judge::default().weigh(&evidence(&[&xml(&[""]), &log]));
    assert_eq!(judgement.verdict.to_string(), "ok");
    assert_eq!(judgement.unread(), ["an AMD GPU"]);
    let poison = dmesg(&[&amdgpu("Poison is created")]);
    assert_eq!(
        with(&Judge::default(), &[&xml(&[""]), &poison]),
        "reset: ok"
    );
    let amd =
        r#"[{"gpu": 0, "bdf": "0000:27:00.0", "uuid": "a1ff74a1-0000-1000-80b2-5c3d9e7f1a20"}]"#;
    assert!(with(&Judge::default(), &[&xml(&[""]), amd, &log]).starts_with("lost:"));
}

#[test]
fn a_record_of_kmsg_is_shown_as_dmesg_shows_it() {
    let judgement =
        Judge::default().weigh(&evidence(&[&format!("4,1,12005000,-;{}", xid(48, "a;b"))]));
    assert_eq!(
        judgement.findings[0].detail,
        format!("[12.005000] {}", xid(48, "a;b"))
    );
}

#[test]
fn what_saved_output_lacks_is_named() {
    let (gpus, log) = (xml(&[""]), dmesg(&["eth0: link up"]));
    assert_eq!(evidence(&[&gpus]).not_given, ["the kernel log"]);
    assert_eq!(evidence(&[&log]).not_given, ["the GPUs' state"]);
    assert_eq!(evidence(&[&gpus, &log]).not_given, [""; 0]);
    assert_eq!(
        evidence(&[]).not_given,
        [""; 0],
        "a live check has no files"
    );
}

#[test]
fn a_line_that_names_a_gpu_is_not_routine_for_that() {
    let limited = "NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:11:00 (printing 1 of every 30).  The GPU likely needs to be reset.";
    for (line, expected) in [
        ("NVRM: GPU at 0000:11:00.0 has fallen off the bus.", "lost"),
        (limited, "reset"),
        (
            "NVRM: GPU at 0000:11:00.0 has software scheduler DISABLED with policy BEST_EFFORT on GR",
            "ok",
        ),
        ("NVRM: GPU at PCI:0000:11:00: GPU-xxxxxxxx", "ok"),
    ] {
        assert_eq!(verdict(&[line]), expected, "{line}");
    }
}

#[test]
fn times_between_lines_and_logs_with_the_newest_first_hide_no_error_of_this_boot() {
    let lost = xid(79, "GPU has fallen off the bus.");
    let entry = |boot: &str, time: u32, message: &str| {
        format!(
            r#"{{"_TRANSPORT":"kernel","_BOOT_ID":"{}","__REALTIME_TIMESTAMP":"{time}","MESSAGE":"{message}"}}"#,
            boot.repeat(32)
        )
    };
    for log in [
        format!("[  +0.000001] {lost}\n[ +31.402113] docker0: up\n[  +0.000100] docker0: down\n"),
        format!(
            "[ 900.500000] {lost}\n[  60.500000] docker0: up\n[   0.000000] Linux version 6.8.0\n"
        ),
        format!(
            "{}\n{}\n",
            entry("b", 200, &lost),
            entry("a", 100, "docker0: up")
        ),
    ] {
        assert_eq!(rules_of(&log), ["xid.79"], "{log}");
    }
}

#[test]
fn a_ring_buffer_that_has_wrapped_is_named_among_what_was_not_read() {
    for (first, unread) in [(0, 0), (5000, 1)] {
        let judgement =
            Judge::default().weigh(&evidence(&[&format!("6,{first},9,-;(the first record)\n")]));
        assert_eq!(judgement.unread().len(), unread);
    }
}

#[test]
fn a_log_that_was_added_to_a_utf_16_file_does_not_pass_and_chinese_prose_does() {
    let saved = format!("\u{feff}{}", xml(&[""]));
    let mut bytes = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    bytes.extend(b"NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.\n");
    let mixed = wattchdog_text::encoding::decode_lossy(&bytes);
    assert_eq!(verdicts(&mixed), "inconclusive: ok");
    let prose =
        "这台机器昨天晚上重新启动以后一直运行正常但是我们仍然希望确认所有显卡都没有任何问题\n";
    assert_eq!(
        verdicts(&(xml(&[""]) + prose + &"┼──".repeat(40))),
        "ok: ok"
    );
}
