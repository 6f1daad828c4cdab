//! A stand-in GPU machine in a folder: its /proc, its kernel log and its nvidia-smi.

#![allow(
    dead_code,
    reason = "the live suite and the command-line tests each use a part"
)]

use std::io::Write;

use wattchdog_health::Phase;
use wattchdog_sim::gate::Host;

use crate::sandbox::{Running, Sandbox};

pub const TOKEN: &str = "a-shared-token-for-tests";

pub struct Machine<'a> {
    sandbox: &'a Sandbox,
    pub name: String,
}

impl<'a> Machine<'a> {
    /// Its driver is not up yet.
    pub fn new(sandbox: &'a Sandbox, name: &str) -> Self {
        let machine = Self {
            sandbox,
            name: name.into(),
        };
        machine.write("proc/meminfo", "MemTotal: 64000000 kB\n");
        machine.write("proc/cpuinfo", "processor : 0\n");
        machine.write("proc/uptime", "9000.00 1.00\n");
        machine.boot("first");
        let tool = r#"cd "${0%/*}/../.."; { echo "$1" >>calls; } 2>&-
            case $1 in
              --query-gpu=index,persistence_mode) echo '0, Enabled'; exit ;;
              -i) echo "persistence $4" >>remedies; exit ;;
              --gpu-reset) [ ! -e in-use ] || { echo 'GPU 0 is in use'; exit 255; }
                echo reset >>remedies; echo 'GPU 00000000:11:00.0 was successfully reset.'; exit ;;
              --query*) file=identity ;; -q) file=hardware ;; *) exit 6 ;; esac
            [ -e $file ] || { echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."; exit 9; }
            cat $file"#;
        sandbox.script(&format!("{name}/usr/bin/nvidia-smi"), tool);
        machine
    }

    pub fn write(&self, file: &str, text: &str) {
        self.sandbox.write(&format!("{}/{file}", self.name), text);
    }

    pub fn root(&self) -> String {
        self.sandbox.path(&self.name).display().to_string()
    }

    pub fn boot(&self, id: &str) {
        self.write("proc/sys/kernel/random/boot_id", id);
        self.write(
            "dev/kmsg",
            "6,0,0,-;Command line: password=hush\n SUBSYSTEM=none\n",
        );
    }

    pub fn equip(self, host: Host) -> Self {
        self.write("hardware", &host.prints(Phase::Hardware, false).unwrap());
        self.write("next", &host.identity());
        std::fs::rename(
            format!("{}/next", self.root()),
            format!("{}/identity", self.root()),
        )
        .unwrap();
        self
    }

    /// Its full report then has the cards' addresses, by which an Xid names one.
    pub fn with_addresses(self, host: Host) -> Self {
        self.write(
            "hardware",
            &format!(
                "{}\n{}",
                host.identity(),
                host.prints(Phase::Hardware, false).unwrap()
            ),
        );
        self
    }

    pub fn log(&self, line: &str) {
        let log = std::fs::File::options()
            .append(true)
            .open(format!("{}/dev/kmsg", self.root()));
        log.unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    /// Its one InfiniBand port is up, and has gone down so often.
    pub fn count_link_failures(&self, count: u32) {
        let port = "sys/class/infiniband/mlx5_0/ports/1";
        self.write(&format!("{port}/counters/link_downed"), &count.to_string());
        for (file, text) in [
            ("link_layer", "InfiniBand"),
            ("phys_state", "5: LinkUp"),
            ("rate", "400 Gb/sec (4X NDR)"),
            ("state", "4: ACTIVE"),
        ] {
            self.write(&format!("{port}/{file}"), text);
        }
    }

    /// Its resets and reboots, without the changes of persistence mode.
    pub fn remedies(&self) -> String {
        let all = self.sandbox.read(&format!("{}/remedies", self.name));
        Vec::from_iter(all.lines().filter(|line| !line.starts_with("persistence"))).join(" ")
    }

    /// How often its GPUs have been read.
    pub fn readings(&self) -> usize {
        self.sandbox
            .read(&format!("{}/calls", self.name))
            .lines()
            .count()
    }

    /// Its token is the shared one, unless `flags` names another.
    pub fn agent(&self, url: &str, flags: &[&str]) -> Running {
        let root = self.root();
        let mut command = self
            .sandbox
            .command(&["agent", url, "--node", &self.name, "--root", &root]);
        if !flags.contains(&"--token-file") {
            self.write("token", TOKEN);
            command.args(["--token-file", &format!("{root}/token")]);
        }
        command
            .args(flags)
            .env("PATH", format!("{root}/usr/bin:/usr/bin:/bin"));
        self.sandbox.spawn(command)
    }
}
