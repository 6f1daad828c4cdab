use wattchdog_health::{Judge, Profile, RuleId, Verdict};

use crate::{REMAP_FAILED, dcgm, evidence, uuid, verdicts, with, xml};

/// `a/b=c` as nested elements.
pub fn element(field: &str) -> String {
    let (path, value) = field.split_once('=').unwrap();
    path.rsplit('/').fold(value.to_owned(), |inner, name| {
        format!("<{name}>{inner}</{name}>")
    })
}

fn text_report(failure: &str) -> String {
    let gpu = |card: usize, failure: &str| {
        format!(
            "GPU 00000000:1{card}:00.0\n    Product Name : NVIDIA H100\n    GPU UUID : {}\n    FB Memory Usage\n        Used : 0 MiB\n    ECC Errors\n\
             \x20       Volatile\n            DRAM Uncorrectable : 0\n    Remapped Rows\n        Remapping Failure Occurred : {failure}\n    Processes : None\n\n",
            uuid(card)
        )
    };
    format!(
        "==============NVSMI LOG==============\n\nAttached GPUs : 2\n{}{}",
        gpu(0, "No"),
        gpu(1, failure)
    )
}

fn csv(failure: &str) -> String {
    format!(
        "uuid, remapped_rows.failure\n{}, No\n{}, {failure}\n",
        uuid(0),
        uuid(1)
    )
}

#[test]
fn only_the_vendors_criteria_condemn_and_only_the_card_at_fault() {
    for (field, verdict) in [
        ("remapped_rows/remapped_row_failure=Yes", "condemn"),
        (
            "ecc_errors/aggregate/sram_threshold_exceeded=Yes",
            "condemn",
        ),
        (
            "retired_pages/double_bit_retirement/retired_count=63",
            "condemn",
        ),
        ("retired_pages/double_bit_retirement/retired_count=62", "ok"),
        (
            "remapped_rows=<remapped_row_unc>400</remapped_row_unc><remapped_row_failure>No</remapped_row_failure>",
            "ok",
        ),
        ("remapped_rows/remapped_row_unc=400", "inconclusive"),
        ("remapped_rows/remapped_row_failure=N/A", "ok"),
        ("remapped_rows/remapped_row_pending=Yes", "reset"),
        ("ecc_errors/volatile/dram_uncorrectable=1", "reset"),
        ("ecc_errors/aggregate/dram_uncorrectable=90", "ok"),
        ("gpu_recovery_action=Reboot", "reboot"),
        ("gpu_recovery_action=Recover IMEX Domain", "config"),
        (
            "gpu_reset_status/reset_required=Requested functionality has been deprecated",
            "ok",
        ),
        ("pci/pci_gpu_link_info/pcie_gen/current_link_gen=1", "ok"),
        (
            "clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown=Active",
            "ok",
        ),
        (
            "clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown=Act",
            "inconclusive",
        ),
        (
            "clocks_event_reasons/clocks_event_reason_sw_power_cap=Active",
            "ok",
        ),
        ("fabric/state=In Progress", "inconclusive"),
        ("fan_speed=GPU is lost", "lost"),
        (
            "remapped_rows/remapped_row_failure=Unknown Error",
            "inconclusive",
        ),
        ("remapped_rows/remapped_row_failure=Ye", "inconclusive"),
    ] {
        assert_eq!(
            verdicts(&xml(&["", &element(field)])),
            format!("{verdict}: ok {verdict}"),
            "{field}"
        );
    }
}

#[test]
fn a_ticket_reads_as_the_file_that_was_pasted_into_it() {
    for report in [
        xml(&["", REMAP_FAILED]),
        text_report("Yes"),
        csv("Yes"),
        csv("1").replace(", ", ";"),
    ] {
        let quoted = String::from_iter(report.lines().map(|line| format!(">   {line}\r\n")));
        let ticket =
            format!("Hello, node 7 keeps failing:\r\n\r\n{quoted}\r\nPlease have a look at it\r\n");
        assert_eq!(verdicts(&ticket), "condemn: ok condemn", "{ticket}");
    }
}

#[test]
fn a_report_that_is_cut_where_it_shows_is_never_ok_and_never_condemns() {
    let json = dcgm(&[("1650000000100", "Pass", 0)]);
    for (report, last) in [
        (xml(&["", ""]), "log>"),
        (text_report("No"), "Processes :"),
        (json, "}"),
        (csv("No"), "No"),
    ] {
        assert!(verdicts(&report).starts_with("ok"));
        for end in 0..report.rfind(last).unwrap() + last.len() {
            let (cut, is_csv) = (&report[..end], report.starts_with("uuid"));
            let is_whole_rows = is_csv && cut.trim_end().ends_with("No");
            assert!(
                is_whole_rows || verdicts(cut).starts_with("inconclusive"),
                "{}: {cut}",
                verdicts(cut)
            );
        }
    }
    let report = xml(&[REMAP_FAILED, ""]);
    assert_eq!(verdicts(&report[..report.len() - 60]), "condemn: condemn");
}

#[test]
fn no_damage_makes_a_healthy_report_condemn_or_a_reader_panic() {
    let reports = [
        xml(&["", ""]),
        text_report("No"),
        csv("No"),
        dcgm(&[("1650000000100", "Pass", 52)]),
        crate::others::NCCL.into(),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..4000 {
        let mut text = Vec::from_iter(reports[round % reports.len()].chars());
        for _ in 0..rng.usize(1..5) {
            let (at, length) = (rng.usize(..text.len()), rng.usize(..30));
            drop(text.splice(
                at..text.len().min(at + length),
                rng.choice(['<', '>', '/', '\n', ',', ':', ' ', '"', 'é', '9']),
            ));
        }
        assert!(
            !verdicts(&String::from_iter(&text)).contains("condemn"),
            "{}",
            String::from_iter(&text)
        );
    }
    assert!(verdicts(&xml(&[&"<a>".repeat(100_000)])).starts_with("inconclusive"));
}

#[test]
fn a_virtual_gpu_or_a_slice_has_no_identity() {
    let vgpu = evidence(&[&xml(&[&element(
        "gpu_virtualization_mode/virtualization_mode=VGPU",
    )])]);
    assert!(vgpu.cards[0].uuid.is_none() && vgpu.cards[0].serial.is_none());
    let list = format!(
        "GPU 0: GRID A100-4C (UUID: {})\n  MIG 1g.5gb Device 0: (UUID: MIG-{})\n",
        uuid(0),
        &uuid(1)[4..]
    );
    assert!(matches!(&evidence(&[&list]).cards[..], [card] if card.uuid.is_none()));
}

#[test]
fn identities_alone_prove_no_health_and_errors_are_told_apart() {
    let list = format!("GPU 0: NVIDIA H100 (UUID: {})\n", uuid(0));
    assert_eq!(verdicts(&list), "inconclusive: inconclusive");
    assert_eq!(
        verdicts(
            &(list + "Unable to determine the device handle for GPU1: 0000:11:00.0: Unknown Error")
        ),
        "lost: inconclusive"
    );
    assert_eq!(
        verdicts("Failed to initialize NVML: Driver/library version mismatch"),
        "config:"
    );
    assert_eq!(
        [verdicts(""), verdicts("Dear support,")],
        ["inconclusive:"; 2]
    );
}

#[test]
fn a_profile_counts_gpus_lanes_and_links() {
    let judge = |profile| Judge {
        profile,
        ..Judge::default()
    };
    let (eight, report) = (
        judge(Profile {
            gpus: Some(8),
            ..Profile::default()
        }),
        xml(&["", ""]),
    );
    assert_eq!(with(&eight, &[&report]), "lost: ok ok");
    assert_eq!(
        with(&eight, &[&report[..report.len() - 60]]),
        "inconclusive: ok"
    );
    let narrow = xml(&[&element(
        "pci/pci_gpu_link_info/link_widths/current_link_width=8x",
    )]);
    assert_eq!(
        [
            verdicts(&narrow),
            with(
                &judge(Profile {
                    pcie_width: Some(16),
                    ..Profile::default()
                }),
                &[&narrow]
            )
        ],
        ["ok: ok", "config: config"]
    );
    let links = |card: usize, last: &str| {
        format!(
            "GPU {card}: NVIDIA H100 (UUID: {})\n\t Link 0: 26.562 GB/s\n\t Link 1: {last}\n",
            uuid(card)
        )
    };
    assert_eq!(
        with(
            &Judge::default(),
            &[
                &report,
                &(links(0, "26.562 GB/s") + &links(1, "<inactive>"))
            ]
        ),
        "config: ok config"
    );
    for (model, verdicts) in [
        ("NVIDIA B200", "config: ok config"),
        ("NVIDIA H200 NVL", "ok: ok ok"),
    ] {
        let (head, all) = (
            |card| format!("GPU {card}: {model} (UUID: {})\n", uuid(card)),
            "\t Link 0: 50 GB/s\n".repeat(18),
        );
        let links = format!(
            "{}{all}{}NVML: Unable to retrieve NVLink information as all links are inActive\n",
            head(0),
            head(1)
        );
        assert_eq!(
            with(
                &Judge::default(),
                &[&links, &report.replace("NVIDIA H100", model)]
            ),
            verdicts
        );
    }
}

#[test]
fn a_rule_can_be_changed_and_still_condemns_no_one_it_does_not_name() {
    let verdicts = [
        ("xid.13", Verdict::Condemn),
        ("sxid.*", Verdict::Condemn),
        ("remap.failure", Verdict::Reset),
    ];
    let judge = Judge {
        verdicts: verdicts
            .map(|(id, verdict)| (RuleId::parse(id), verdict))
            .into(),
        ..Judge::default()
    };
    assert_eq!(
        with(
            &judge,
            &[
                &xml(&[REMAP_FAILED, ""]),
                "NVRM: Xid (PCI:0000:11:00): 13, x"
            ]
        ),
        "condemn: reset condemn"
    );
    assert_eq!(
        with(
            &judge,
            &["nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 999, IO failure"]
        ),
        "inconclusive:"
    );
}

#[test]
fn a_cut_from_the_middle_pins_no_fault_on_the_card_before() {
    let whole = xml(&["", "", ""]).replace(
        "</gpu>\n</nvidia",
        &format!("{REMAP_FAILED}</gpu>\n</nvidia"),
    );
    let (from, to) = (
        whole.find(&uuid(1)).unwrap() + 48,
        whole.find(&uuid(2)).unwrap() + 48,
    );
    assert_eq!(verdicts(&whole), "condemn: ok ok condemn");
    assert_eq!(
        verdicts(&format!("{}{}", &whole[..from], &whole[to..])),
        "inconclusive: ok inconclusive"
    );
    let from = whole.find(&uuid(0)).unwrap() + 48;
    assert_eq!(
        verdicts(&format!(
            "{}\n[... snip ...]\n{}",
            &whole[..from],
            &whole[to..]
        )),
        "inconclusive: inconclusive"
    );
}

#[test]
fn a_flag_that_is_gone_or_stands_alone_is_no_pass() {
    let lacking = text_report("Yes").replace("Remapping Failure Occurred : Yes", "Pending : No");
    let apart = text_report("No") + "On the other node:\nRemapping Failure Occurred : Yes\n";
    let gap = format!(
        "index, uuid, remapped_rows.failure\n0, {}, No\n2, {}, No\n",
        uuid(0),
        uuid(2)
    );
    assert!(
        [lacking, apart, gap]
            .iter()
            .all(|text| verdicts(text).starts_with("inconclusive"))
    );
}

#[test]
fn a_drivers_error_in_a_row_without_a_header_is_a_fault_of_the_card_that_it_names() {
    assert_eq!(
        verdicts("0, NVIDIA GeForce RTX 4090, 24564, [N/A], [GPU requires reset]"),
        "reset:"
    );
    assert_eq!(
        verdicts(&format!("{}, 41\n{}, [GPU is lost]\n", uuid(0), uuid(1))),
        "lost: inconclusive lost"
    );
    let beside_a_report = |row| with(&Judge::default(), &[&xml(&["", ""]), row]);
    assert_eq!(
        beside_a_report("00000000:11:00.0, [GPU requires reset]"),
        "reset: ok reset"
    );
    assert_eq!(
        beside_a_report("0, NVIDIA H100, [GPU requires reset]"),
        "reset: ok ok"
    );
    assert_eq!(
        verdicts("It printed [GPU requires reset] last week, I think."),
        "inconclusive:"
    );
}

#[test]
fn every_format_gives_the_same_figures() {
    let xml = xml(&[&[
        "fb_memory_usage/total=81559 MiB",
        "temperature/gpu_temp=41 C",
        "module_power_readings/current_power_limit=2500.00 W",
        "gpu_power_readings/current_power_limit=700.00 W",
        "pci/pci_gpu_link_info/pcie_gen/current_link_gen=5",
        "ecc_errors/volatile=<sram_correctable>1</sram_correctable><dram_correctable>2</dram_correctable>",
        "ecc_errors/volatile/dram_uncorrectable=0",
        "ecc_errors/aggregate/dram_correctable=90",
    ]
    .map(element)
    .concat()])
    .replace("<attached", "<driver_version>570.86.15</driver_version><attached");
    let text = "Driver Version : 570.86.15
Attached GPUs : 1
GPU 00000000:10:00.0
    PCI
        GPU Link Info
            PCIe Generation
                Current : 5
    FB Memory Usage
        Total : 81559 MiB
    ECC Errors
        Volatile
            Single Bit
                Device Memory : 3
                Total : 3
            Double Bit
                Total : 0
    Temperature
        GPU Current Temp : 41 C
    Power Readings
        Power Limit : 700.00 W
";
    let csv = "driver_version, memory.total [MiB], temperature.gpu, power.limit [W], pcie.link.gen.current, \
        ecc.errors.corrected.volatile.device_memory, ecc.errors.corrected.volatile.dram, \
        ecc.errors.uncorrected.volatile.total\n570.86.15, 81559 MiB, 41, 700.00 W, 5, 3, 3, 0\n";
    for report in [&xml, text, csv] {
        let evidence = evidence(&[report]);
        let seen = evidence.cards[0].readings;
        assert_eq!(evidence.driver.as_deref(), Some("570.86.15"), "{report}");
        assert_eq!(
            (seen.memory_mib, seen.pcie_generation),
            (Some(81559), Some(5)),
            "{report}"
        );
        assert_eq!(
            (seen.temperature_c, seen.power_limit_w),
            (Some(41.0), Some(700.0)),
            "{report}"
        );
        assert_eq!(
            (seen.ecc_corrected, seen.ecc_uncorrected),
            (Some(3), Some(0)),
            "{report}"
        );
    }
}
