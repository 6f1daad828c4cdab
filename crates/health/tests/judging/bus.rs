//! The PCI bus, against the driver's list.

use wattchdog_health::read::WITHHELD;
use wattchdog_health::{Judge, Profile};

use crate::{findings, uuid, xml};

const H100: &str = "3D controller: NVIDIA Corporation GH100 [H100 SXM5 80GB] (rev a1)";
const NO_GPUS: &str = "\
03:00.0 VGA compatible controller: ASPEED Technology, Inc. ASPEED Graphics Family (rev 52)
05:00.0 Bridge: NVIDIA Corporation GH100 [H100 NVSwitch] (rev a1)
\tKernel driver in use: nvidia-nvswitch
10:00.1 Audio device: NVIDIA Corporation GA102 High Definition Audio Controller (rev a1)
\tKernel driver in use: snd_hda_intel
c1:00.0 VGA compatible controller: Advanced Micro Devices, Inc. [AMD/ATI] Raphael (rev c1)
\tKernel driver in use: amdgpu
c2:00.0 VGA compatible controller: NVIDIA Corporation GK208B [GeForce GT 710] (rev a1)
";
const NONE: [&str; 0] = [];

/// `lspci -k` of cards at the addresses that `xml` gives, each with its driver or with none.
fn lspci(drivers: &[&str]) -> String {
    let entry = |(card, driver): (usize, &&str)| match *driver {
        "" => format!("1{card}:00.0 {H100}\n"),
        _ => format!("1{card}:00.0 {H100}\n\tKernel driver in use: {driver}\n"),
    };
    String::from_iter(drivers.iter().enumerate().map(entry)) + NO_GPUS
}

fn found(listed: usize, bus: &str) -> Vec<String> {
    findings(&Judge::default(), &[bus, &xml(&vec![""; listed])])
}

#[test]
fn a_card_that_is_on_the_bus_and_in_no_list_is_named() {
    assert_eq!(found(4, &lspci(&["nvidia"; 4])), NONE);
    let plain = lspci(&[""; 4]);
    let numeric = plain.replace(H100, "0302: 10de:2330 (rev a1)");
    let both = plain.replace(
        H100,
        "3D controller [0302]: NVIDIA Corporation Device [10de:2330] (rev a1)",
    );
    let with_host = String::from_iter(plain.lines().map(|line| format!("node7: 0000:{line}\n")));
    for bus in [
        lspci(&["nvidia"; 4]),
        plain.clone() + &plain,
        numeric,
        both,
        with_host,
    ] {
        assert_eq!(found(3, &bus), ["gpu.missing 0000:13:00"], "{bus}");
    }
}

#[test]
fn a_card_of_another_model_is_missed_only_if_the_driver_has_it() {
    let other = "20:00.0 3D controller: NVIDIA Corporation TU104GL [Tesla T4] (rev a1)\n";
    let bus = lspci(&["nvidia"; 2]) + other;
    assert_eq!(found(2, &bus), NONE);
    assert_eq!(
        found(2, &(bus + "\tKernel driver in use: nvidia\n")),
        ["gpu.missing 0000:20:00"]
    );
}

#[test]
fn a_card_that_no_longer_answers_on_the_bus_is_lost() {
    assert_eq!(
        findings(
            &Judge::default(),
            &[&lspci(&[""]).replacen("rev a1", "rev ff", 1)]
        ),
        ["gpu.lost 0000:10:00"]
    );
}

#[test]
fn virtual_functions_are_no_cards_and_cards_may_share_a_bus() {
    let functions =
        ["10:00.4", "10:00.7", "10:01.0", "10:02.0"].map(|address| format!("{address} {H100}\n"));
    assert_eq!(
        found(2, &(lspci(&["nvidia"; 2]) + &functions.concat())),
        NONE
    );
    assert_eq!(
        found(2, &(lspci(&["nvidia"; 2]) + &functions[2])),
        ["gpu.missing 0000:10:01"]
    );
}

#[test]
fn cards_of_a_virtual_machine_or_of_another_container_are_not_lost() {
    assert_eq!(
        found(2, &lspci(&["nvidia", "nvidia", "vfio-pci"])),
        ["gpu.withheld"]
    );
    let live = |withheld: usize| format!("{}{WITHHELD} {withheld}\n", lspci(&["nvidia"; 4]));
    assert_eq!(found(1, &live(3)), ["gpu.withheld"]);
    assert_eq!(found(1, &live(2)), ["gpu.missing", "gpu.withheld"]);
    assert_eq!(
        found(2, &live(0)),
        ["gpu.missing 0000:12:00", "gpu.missing 0000:13:00"]
    );
    assert_eq!(found(2, &lspci(&["nvidia"; 4])), ["gpu.unseen"]);

    let counted = |profile| {
        findings(
            &Judge {
                profile,
                ..Judge::default()
            },
            &[&live(3), &xml(&[""])],
        )
    };
    assert_eq!(
        counted(Profile::built_in("g5.12xlarge").unwrap()),
        ["gpu.withheld"]
    );
    assert_eq!(
        counted(Profile::built_in("g5.48xlarge").unwrap()),
        ["gpu.count", "gpu.withheld"]
    );
    let profile = Profile {
        gpus: Some(4),
        ..Profile::default()
    };
    assert_eq!(
        counted(profile.or(Profile::built_in("g5.12xlarge").unwrap())),
        ["gpu.count", "gpu.withheld"]
    );
}

#[test]
fn a_list_without_addresses_is_counted_and_one_that_is_cut_is_not() {
    let list = String::from_iter(
        (0..3).map(|card| format!("GPU {card}: NVIDIA H100 (UUID: {})\n", uuid(card))),
    );
    assert_eq!(
        findings(&Judge::default(), &[&list, &lspci(&[""; 4])]),
        ["gpu.missing"]
    );
    assert_eq!(
        findings(&Judge::default(), &[&list, &lspci(&[""; 3])]),
        ["report.silent"]
    );
    let part = xml(&[""; 3]).replace("gpus>3<", "gpus>4<");
    assert_eq!(
        findings(&Judge::default(), &[&part, &lspci(&[""; 4])]),
        ["gpu.unlisted"]
    );
}

#[test]
fn an_amd_cards_partitions_are_one_card() {
    let partition = |index: usize| {
        let (card, partition) = (index / 2, index % 2);
        serde_json::json!({ "gpu": index, "bdf": format!("0000:1{card}:00.{partition}"), "partition_id": partition })
    };
    let list = serde_json::Value::from_iter((0..4).map(partition)).to_string();
    let errors = |last: u32| {
        format!(
            r#"[{{"gpu":0,"ecc":{{"total_uncorrectable_count":0}}}},{{"gpu":1,"ecc":{{"total_uncorrectable_count":"N/A"}}}},
            {{"gpu":2,"ecc":{{"total_uncorrectable_count":0}}}},{{"gpu":3,"ecc":{{"total_uncorrectable_count":{last}}}}}]"#
        )
    };
    let mi300 = "Processing accelerators: Advanced Micro Devices, Inc. [AMD/ATI] Aqua Vanjaram [Instinct MI300X]";
    let bus = |cards: usize| lspci(&vec!["amdgpu"; cards]).replace(H100, mi300);
    assert_eq!(
        findings(&Judge::default(), &[&list, &errors(0), &bus(2)]),
        NONE
    );
    assert_eq!(
        findings(&Judge::default(), &[&list, &errors(1), &bus(2)]),
        ["amd.uncorrectable 2"]
    );
    assert_eq!(
        findings(&Judge::default(), &[&list, &errors(0), &bus(3)]),
        ["gpu.missing 0000:12:00"]
    );
}
