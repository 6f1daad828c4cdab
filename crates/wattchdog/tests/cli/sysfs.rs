//! Stand-ins for the files that the kernel keeps of cards and ports, under a machine's root.

use crate::sandbox::Sandbox;

pub struct Sysfs<'a> {
    pub sandbox: &'a Sandbox,
    pub root: &'a str,
}

impl Sysfs<'_> {
    pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
        for (file, value) in files {
            self.sandbox.write(
                &format!("{}/{folder}/{file}", self.root),
                format!("{value}\n"),
            );
        }
    }

    fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.sandbox.path(&format!("{}/{path}", self.root)))
            .unwrap();
    }

    /// An H100, and the driver that it is bound to.
    pub fn nvidia(&self, address: &str, driver: &str) {
        let folder = format!("sys/bus/pci/devices/{address}");
        self.write(
            &folder,
            &[
                ("vendor", "0x10de"),
                ("device", "0x2330"),
                ("class", "0x030200"),
            ],
        );
        self.link(
            &format!("{folder}/driver"),
            &format!("../../../bus/pci/drivers/{driver}"),
        );
    }

    pub fn virtual_function(&self, address: &str) {
        self.nvidia(address, "nvidia");
        self.link(
            &format!("sys/bus/pci/devices/{address}/physfn"),
            "../0000:11:00.0",
        );
    }

    /// An MI300X with amdgpu. Returns its folder.
    pub fn amd(&self, card: usize) -> String {
        let folder = format!("sys/bus/pci/devices/0000:1{card}:00.0");
        self.write(
            &folder,
            &[
                ("vendor", "0x1002"),
                ("device", "0x74a1"),
                ("class", "0x120000"),
                ("unique_id", &format!("11eceb66ffc86f0{card}")),
                ("serial_number", &format!("69225100112{card}")),
                ("product_name", "AMD Instinct MI300X OAM"),
                ("mem_info_vram_total", "206141652992"),
                ("current_link_width", "16"),
                ("hwmon/hwmon3/temp2_input", "41000"),
                ("hwmon/hwmon3/power1_cap", "750000000"),
                ("ras/aca_umc", "ue: 0\nce: 2\nde: 0"),
                ("ras/gfx_err_count", "ue: 0\nce: 1"),
                ("ras/features", "feature mask: 0x2000000"),
            ],
        );
        self.link(
            &format!("{folder}/driver"),
            "../../../bus/pci/drivers/amdgpu",
        );
        folder
    }

    pub fn port(&self, device: usize, is_up: bool) {
        let (state, physical) = if is_up {
            ("4: ACTIVE", "5: LinkUp")
        } else {
            ("1: DOWN", "3: Disabled")
        };
        self.write(
            &format!("sys/class/infiniband/mlx5_{device}"),
            &[
                ("hca_type", "MT4129"),
                ("sys_image_guid", &format!("0200:0003:00a1:000{device}")),
                ("ports/1/state", state),
                ("ports/1/phys_state", physical),
                ("ports/1/rate", "400 Gb/sec (4X NDR)"),
                ("ports/1/link_layer", "Ethernet"),
            ],
        );
    }
}
