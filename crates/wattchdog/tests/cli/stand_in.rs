//! Builds the stand-in driver of `crates/burn/stand-in`, which runs the kernels on the CPU.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// The folder with its libraries, which goes into `LD_LIBRARY_PATH`.
pub static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
    std::fs::create_dir_all(&folder).unwrap();
    let built = folder.join(format!("built-{}", std::process::id()));
    let mut compiler = Command::new("cc");
    compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../burn/stand-in"));
    compiler.args(["-O2", "-shared", "-fPIC", "-I.", "stand-in.c", "-lm", "-o"]);
    assert!(compiler.arg(&built).status().unwrap().success());
    // This name is tried first, so a real driver on this machine is not found.
    std::fs::rename(built, folder.join("libcuda.so")).unwrap();
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        let _ = std::os::unix::fs::symlink("libcuda.so", folder.join(name));
    }
    folder
});
