//! `check`, on a machine of stand-ins: its own /proc and /sys, its own tools, and its own NVML.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};
use crate::sysfs::Sysfs;

pub fn uuid(card: usize) -> String {
    format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f90{card}")
}

/// Of cards 1 and 2, with `body` in the second.
pub fn report(body: &str) -> String {
    let gpu = |card: usize, body: &str| {
        format!(
            "<gpu id=\"00000000:1{card}:00.0\"><serial>165000000010{card}</serial><uuid>{}</uuid><gpu_recovery_action>None</gpu_recovery_action>{body}</gpu>",
            uuid(card)
        )
    };
    format!(
        "<nvidia_smi_log><attached_gpus>2</attached_gpus>{}{}</nvidia_smi_log>\n",
        gpu(1, ""),
        gpu(2, body)
    )
}

pub const REMAP_FAILED: &str =
    "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>";
const PASSED: &str = r#"{"DCGM Diagnostic":{"test_categories":[{"category":"Hardware","tests":[{"name":"memory","results":[
    {"entity_id":0,"status":"Pass"},{"entity_id":1,"status":"Pass"}]}]}]}}"#;

struct Node(Sandbox);

impl Node {
    /// Its PATH has no real tool but `cat` and `sleep`.
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let folder = sandbox.path("bin").display().to_string();
        let node = Self(sandbox.env("PATH", &folder).env("LD_LIBRARY_PATH", &folder));
        node.0.write("root/proc/meminfo", "MemTotal: 64000000 kB\n");
        node.0
            .write("root/proc/cpuinfo", "processor : 0\nprocessor : 1\n");
        node.0
            .write("root/dev/kmsg", "6,0,0,-;Command line: password=hush\n");
        node.0.write("config.toml", "");
        // A real driver on this machine must not be found.
        node.0.write("bin/libnvidia-ml.so.1", "");
        for name in ["cat", "sleep"] {
            std::os::unix::fs::symlink(format!("/bin/{name}"), node.0.path("bin").join(name))
                .unwrap();
        }
        node
    }

    fn tool(&self, name: &str, script: &str) -> &Self {
        let path = format!("bin/{name}");
        self.0.write(
            &path,
            format!("#!/bin/sh\necho {name} \"$@\" >>calls\n{script}\n"),
        );
        std::fs::set_permissions(self.0.path(&path), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    fn with_gpus(body: &str) -> Self {
        let node = Self::new();
        node.0.write("smi.xml", report(body));
        node.0.write("diag.json", PASSED);
        node.tool("nvidia-smi", "[ \"$1\" = -q ] && cat smi.xml")
            .tool("dcgmi", "cat diag.json");
        node
    }

    fn check(&self, flags: &str) -> Ran {
        self.0.write("calls", "");
        self.0
            .line(&format!("check --root root --config config.toml {flags}"))
    }

    fn sysfs(&self) -> Sysfs<'_> {
        Sysfs {
            sandbox: &self.0,
            root: "root",
        }
    }

    /// The verdict, and each phase's.
    fn phases(&self, flags: &str) -> String {
        let json = self.check(&format!("--json {flags}")).json();
        let phases = json["phases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|phase| phase["verdict"].as_str().unwrap_or("-"));
        format!(
            "{}: {}",
            json["verdict"].as_str().unwrap(),
            Vec::from_iter(phases).join(" ")
        )
    }
}

#[test]
fn a_good_node_passes_each_phase_on_one_reading_of_its_gpus() {
    let node = Node::with_gpus("");
    for (file, value) in [
        ("state", "4: ACTIVE"),
        ("phys_state", "5: LinkUp"),
        ("rate", "400 Gb/sec (4X NDR)"),
        ("link_layer", "Unknown"),
    ] {
        node.0.write(
            &format!("root/sys/class/infiniband/efa_0/ports/1/{file}"),
            value,
        );
    }
    assert_eq!(node.phases("--diagnostics 2"), "ok: ok ok ok ok ok");
    assert_eq!(
        node.0.read("calls"),
        "nvidia-smi -q -x\nnvidia-smi nvlink --status\ndcgmi diag -r 2 -j\n"
    );
    let shown = node.0.line(&format!("ledger show {} --evidence", uuid(1)));
    shown.says(0, &["checked: ok", "<nvidia_smi_log>"]);
    assert!(!shown.out.contains("hush"));
}

#[test]
fn a_known_bad_card_ends_the_check_before_any_test() {
    let node = Node::with_gpus(REMAP_FAILED);
    assert_eq!(node.phases(""), "condemn: ok ok condemn - -");
    node.0.write("smi.xml", report(""));
    assert_eq!(node.phases("--diagnostics 3"), "condemn: condemn - - - -");
    assert_eq!(node.0.read("calls"), "nvidia-smi -q -x\n");
}

#[test]
fn a_profile_is_found_by_the_firmwares_name_and_the_first_failure_stops_the_check() {
    let node = Node::with_gpus("");
    node.0
        .write("root/sys/class/dmi/id/product_name", "p5.48xlarge\n");
    node.0.write("config.toml", "[check.profiles.\"p5.48xlarge\"]\ngpus = 2\ncpus = 192\n[check.profiles.small]\ngpus = 8\n[check.profiles.fast]\nports = 1\n");
    assert_eq!(node.phases(""), "config: ok config - - -");
    assert_eq!(node.phases("--profile small"), "lost: ok ok lost - -");
    assert_eq!(node.phases("--profile fast"), "config: ok ok ok ok config");
    node.check("--profile none").says(2, &["no profile"]);
    node.0.write(
        "root/dev/kmsg",
        "4,1,5,-;NVRM: Xid (PCI:0000:12:00): 119, pid=1\n",
    );
    assert_eq!(
        node.check("--profile fast --json").json()["gpus"][1]["verdict"],
        "reset"
    );
}

#[test]
fn diagnostics_never_run_on_a_gpu_that_is_in_use() {
    for busy in [
        "<processes><process_info><pid>7</pid></process_info></processes>",
        "<fb_memory_usage><used>9000 MiB</used></fb_memory_usage>",
    ] {
        let node = Node::with_gpus(busy);
        node.0.write(
            "config.toml",
            "[check]\nnccl_command = 'dcgmi nccl'\nrequire = []\n",
        );
        node.check("--diagnostics 1").says(3, &["is in use"]);
        assert!(!node.0.read("calls").contains("dcgmi"));
    }
    let node = Node::with_gpus("");
    node.0.write("smi.xml", &report("")[..300]);
    node.check("--diagnostics 1")
        .says(3, &["not known whether"]);
}

#[test]
fn a_missing_tool_is_shown_and_matters_only_if_its_phase_is_required() {
    let node = Node::with_gpus("");
    node.tool(
        "dcgmi",
        "echo 'Error: Unable to connect to host engine.'; exit 255",
    );
    assert_eq!(
        [node.phases(""), node.phases("--diagnostics 1")],
        ["ok: ok ok ok - -", "inconclusive: ok ok ok - -"]
    );
    std::fs::remove_file(node.0.path("bin/dcgmi")).unwrap();
    node.check("")
        .says(0, &["diagnostics not run: dcgmi is not installed"]);
    node.check("--require diagnostics")
        .says(3, &["A required phase did not run"]);
}

#[test]
fn a_machine_without_a_gpu_or_a_driver_is_told_so() {
    let node = Node::new();
    node.check("").says(3, &["no NVIDIA or AMD GPU"]);
    node.0
        .write("root/sys/bus/pci/devices/0000:11:00.0/vendor", "0x10de\n");
    node.0
        .write("root/sys/bus/pci/devices/0000:11:00.0/class", "0x030200\n");
    node.check("")
        .says(1, &["config: The driver is not loaded", "0000:11:00.0"]);
    node.tool("nvidia-smi", "trap '' TERM; sleep 600");
    node.check("--timeout 300ms")
        .says(3, &["did not answer in time"]);
}

#[test]
fn nvml_is_read_where_there_is_no_nvidia_smi() {
    let mut node = Node::new();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/nvml.c");
    let built = Command::new("cc")
        .args(["-Wall", "-Werror", "-shared", "-fPIC", source, "-o"])
        .arg(node.0.path("bin/libnvidia-ml.so.1"))
        .status();
    assert!(built.unwrap().success());
    let json = node.check("--json --no-record").json();
    let gpu = ["uuid", "serial", "model", "verdict"].map(|field| json["gpus"][1][field].clone());
    assert_eq!(
        gpu,
        [&uuid(2), "1650000000102", "NVIDIA H100", "ok"].map(Value::from),
        "{json}"
    );
    for (fault, flags, code, said) in [
        ("remap", "", 1, "condemn: Row remapping has failed"),
        ("reboot", "", 1, "reboot: The driver asks"),
        ("lost", "", 1, "lost: A GPU cannot be reached"),
        ("mismatch", "", 1, "differ in version"),
        ("busy", "", 0, "is in use"),
        ("hung", "--timeout 1s", 3, "did not answer in time"),
    ] {
        node = Node(node.0.env("FAULT", fault));
        node.check(&format!("--no-record {flags}"))
            .says(code, &[said]);
    }
}

#[test]
fn amd_cards_are_read_through_amd_smi() {
    let node = Node::new();
    let script = r#"case $1 in list) echo '[{"gpu":0,"uuid":"11ff74a1-0000-1000-80ec-eb66ffc86f01"}]';;
        static) echo '[{"gpu":0,"asic":{"market_name":"MI300X"}}]';; metric) echo '[{"gpu":0,"ecc":{"total_uncorrectable_count":0}}]';; esac"#;
    node.tool("amd-smi", script).check("").says(
        0,
        &[
            "11ff74a1-0000-1000-80ec-eb66ffc86f01 MI300X ok",
            "may be in use",
        ],
    );
}

#[test]
fn a_users_command_and_rules_take_part() {
    let node = Node::with_gpus("");
    let config = |command: &str| {
        let text = format!(
            "[check.rules]\n\"xid.13\" = \"reset\"\n[[check.commands]]\nname = 'burn'\nphase = 'diagnostics'\nverdict = 'condemn'\ncommand = '{command}'\n"
        );
        node.0.write("config.toml", text);
    };
    for (command, code, said) in [
        ("exit 0", 0, "ok:"),
        ("exit 1", 3, "names no card"),
        ("absent", 3, "did not run"),
    ] {
        config(command);
        node.check("").says(code, &[said]);
    }
    config("nvidia-smi -q; exit 1");
    node.check("").says(3, &["names no card"]);
    node.check("--rules").says(0, &["reset (yours) xid.13"]);
    config(&format!("echo {} melted; exit 1", uuid(2)));
    let json = node.check("--json").json();
    assert_eq!(
        [&json["gpus"][0]["verdict"], &json["gpus"][1]["verdict"]],
        ["ok", "condemn"]
    );
    node.0.line("validate config.toml").says(0, &[]);
    for (text, cause) in [
        ("[check.rules]\n\"xdi.13\" = \"ok\"", "no such rule"),
        (
            "[check.rules]\n\"report.cut\" = \"ok\"",
            "cannot be changed",
        ),
        ("[check]\ngpus = 8", "unknown field"),
    ] {
        node.0.write("config.toml", text);
        node.check("").says(2, &["config.toml, line 2", cause]);
    }
}

#[test]
fn a_card_that_keeps_getting_lost_is_known_by_its_place_and_condemned() {
    let node = Node::with_gpus("");
    node.check("").says(0, &[]);
    let lost = format!(
        "uuid, pci.bus_id, gpu_recovery_action\n{}, 00000000:11:00.0, None\nUnable to determine the device handle for GPU1: 0000:12:00.0: Unknown Error\n",
        uuid(1)
    );
    node.0.write("smi.xml", lost);
    assert_eq!(
        node.check("--json --instance-id another").json()["gpus"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for (boot, verdict) in [
        ("a", "lost"),
        ("a", "lost"),
        ("b", "lost"),
        ("c", "condemn"),
    ] {
        node.0.write("root/proc/sys/kernel/random/boot_id", boot);
        let json = node.check("--json").json();
        assert_eq!(
            [&json["gpus"][1]["uuid"], &json["verdict"]],
            [&uuid(2), verdict]
        );
    }
}

#[test]
fn a_card_on_parole_takes_the_full_tests() {
    let node = Node::with_gpus("");
    node.0
        .line(&format!(
            "ledger condemn {} --reason flaky --parole 1ms",
            uuid(2)
        ))
        .says(0, &[]);
    node.0
        .line("check --from smi.xml --record")
        .says(3, &["on parole"]);
    node.check("").says(0, &[]);
    assert!(node.0.read("calls").ends_with("dcgmi diag -r 3 -j\n"));
    assert_eq!(
        node.0.line("ledger list --json").json()["gpus"][0]["status"],
        "pardoned"
    );
}

#[test]
fn a_cloud_type_is_known_without_a_config_and_a_users_profile_comes_first() {
    let node = Node::with_gpus("");
    node.0
        .line("check --from smi.xml --profile p5.48xlarge")
        .says(1, &["2 GPUs, where it should have 8"]);
    node.0
        .write("root/sys/class/dmi/id/product_name", "g5.12xlarge\n");
    node.check("--no-record")
        .says(1, &["2 GPUs, where it should have 4", "g5.12xlarge"]);
    node.check("--no-record --gpus 2").says(0, &[]);
    node.0
        .write("config.toml", "[check.profiles.default]\ncpus = 2\n");
    node.check("--no-record")
        .says(1, &["where it should have 4"]);
    node.0.write(
        "config.toml",
        "[check.profiles.\"g5.12xlarge\"]\ngpus = 2\n",
    );
    node.check("--no-record").says(0, &[]);
}

#[test]
fn a_card_on_the_bus_that_the_driver_lacks_is_lost_unless_it_was_withheld() {
    let node = Node::with_gpus("");
    let sysfs = node.sysfs();
    sysfs.nvidia("0000:11:00.0", "nvidia");
    sysfs.nvidia("0000:12:00.0", "nvidia");
    sysfs.virtual_function("0000:11:01.0");
    sysfs.write(
        "dev",
        &[
            ("nvidia0", ""),
            ("nvidia1", ""),
            ("nvidiactl", ""),
            ("nvidia-uvm", ""),
        ],
    );
    assert!(
        node.check("")
            .out
            .starts_with("ok: no fault was found on 2 GPUs.\n")
    );

    sysfs.nvidia("0000:13:00.0", "nvidia");
    sysfs.nvidia("0000:14:00.0", "vfio-pci");
    sysfs.write("sys/class/dmi/id", &[("product_name", "g5.12xlarge")]);
    let json = node.check("--json").json();
    assert_eq!(
        [&json["verdict"], &json["unread"][0]],
        ["ok", "the GPUs that cannot be used from here"]
    );

    sysfs.write("dev", &[("nvidia2", "")]);
    node.check("").says(
        1,
        &[
            "lost: A GPU is on the PCI bus",
            "GPU at 0000:13:00",
            "lists 2 of 3",
        ],
    );
}

#[test]
fn a_slowdown_is_read_a_second_time() {
    let node = Node::with_gpus(
        "<clocks_event_reasons><clocks_event_reason_hw_power_brake_slowdown>Active\
         </clocks_event_reason_hw_power_brake_slowdown></clocks_event_reasons>",
    );
    node.tool(
        "nvidia-smi",
        "case $1 in -q) cat smi.xml;; --query-gpu=*hw_slowdown*) cat again.csv;; esac",
    );
    for (flag, code, said) in [
        ("Not Active", 0, "1 of 2 readings"),
        ("Active", 1, "2 of 2 readings"),
    ] {
        node.0.write(
            "again.csv",
            format!("pci.bus_id, clocks_event_reasons.hw_slowdown\n00000000:12:00.0, {flag}\n"),
        );
        node.check("").says(code, &[said]);
    }
}

#[test]
fn what_was_seen_is_shown_and_what_was_not_read_is_in_the_headline() {
    let node = Node::with_gpus(
        "<fb_memory_usage><total>81559 MiB</total></fb_memory_usage><temperature><gpu_temp>41 C</gpu_temp></temperature>\
         <gpu_power_readings><current_power_limit>700.00 W</current_power_limit></gpu_power_readings>\
         <pci><pci_gpu_link_info><pcie_gen><current_link_gen>5</current_link_gen></pcie_gen>\
         <link_widths><current_link_width>16x</current_link_width></link_widths></pci_gpu_link_info></pci>\
         <ecc_errors><volatile><dram_correctable>7</dram_correctable><dram_uncorrectable>0</dram_uncorrectable>\
         </volatile></ecc_errors>",
    );
    let with_driver = node.0.read("smi.xml").replace(
        "<attached",
        "<driver_version>570.1.2</driver_version><attached",
    );
    node.0.write("smi.xml", with_driver);
    std::fs::remove_file(node.0.path("root/dev/kmsg")).unwrap();
    let shown = node.check("");
    shown.says(0, &["81559 MiB 41 C 700 W Gen5 x16 7 0", "driver 570.1.2"]);
    assert!(
        shown
            .out
            .starts_with("ok: no fault was found on 2 GPUs. Not read: the kernel log.\n")
    );
    let json = node.check("--json").json();
    assert_eq!(
        [&json["driver"], &json["unread"][0]],
        ["570.1.2", "the kernel log"]
    );
    let fields = "memory_mib temperature_c power_limit_w pcie_generation pcie_width ecc_corrected ecc_uncorrected";
    let figures = Vec::from_iter(
        fields
            .split(' ')
            .map(|field| json["gpus"][1][field].as_f64().unwrap()),
    );
    assert_eq!(figures, [81559.0, 41.0, 700.0, 5.0, 16.0, 7.0, 0.0]);
}

#[test]
fn a_tool_that_fails_after_a_harmless_report_is_no_pass() {
    let node = Node::with_gpus("<ecc_mode><current_ecc>Disabled</current_ecc></ecc_mode>");
    node.tool("nvidia-smi", "[ \"$1\" = -q ] && cat smi.xml; exit 255");
    node.check("")
        .says(3, &["nvidia-smi exited with status 255"]);
}

#[test]
fn amd_cards_are_read_from_their_drivers_files_under_the_key_that_amd_smi_gives() {
    let node = Node::new();
    let sysfs = node.sysfs();
    let [_, second] = [1, 2].map(|card| sysfs.amd(card));
    let uuid = "11ff74a1-0000-1000-80ec-eb66ffc86f01";
    node.check("").says(
        0,
        &[
            &format!("{uuid} 692251001121 AMD Instinct MI300X OAM ok"),
            "196592 MiB 41 C 750 W x16 3 0",
        ],
    );
    for (counts, verdict) in [
        ("ue: 1\nce: 0\nde: 0", "reset"),
        ("ue: 0\nce: 0\nde: 4", "reset"),
        ("Query currently inaccessible", "inconclusive"),
    ] {
        sysfs.write(&second, &[("ras/aca_umc", counts)]);
        let json = node.check("--json").json();
        assert_eq!(
            [&json["gpus"][0]["verdict"], &json["gpus"][1]["verdict"]],
            ["ok", verdict],
            "{counts}"
        );
    }
    sysfs.write("sys/module/amdgpu", &[("initstate", "coming")]);
    node.check("").says(1, &["The driver is not loaded"]);
    sysfs.write("sys/module/amdgpu", &[("initstate", "live")]);
    sysfs.nvidia("0000:20:00.0", "nouveau");
    node.check("").says(1, &["The driver is not loaded"]);
}
