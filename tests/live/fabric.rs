//! `fabric` with a real mpirun, over real links that `tbf` slows.

use std::process::Command;

use serde_json::Value;

use crate::sandbox::Sandbox;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/live");

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn one_and_then_three_slow_nodes_among_sixteen_are_named_in_four_rounds() {
    let sandbox = Sandbox::without_state();
    let program = sandbox.path("all_reduce_perf");
    let built = Command::new("mpicc")
        .arg(format!("{HERE}/all_reduce.c"))
        .arg("-o")
        .arg(&program)
        .status();
    assert!(built.unwrap().success());
    let network = format!("{HERE}/network.sh");
    // Ranks that wait would otherwise spin, and sixteen of them share this machine's cores.
    let command = format!(
        "mpirun --allow-run-as-root -N 1 --hostfile /dev/stdin --bind-to none --mca plm_rsh_agent '{network} on' \
         --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1 --mca rtc ^hwloc {}",
        program.display()
    );
    for slow in ["11", "1 2 9"] {
        let mut fabric = Command::new(&network);
        fabric.args([
            "run",
            "16",
            slow,
            env!("CARGO_BIN_EXE_wattchdog"),
            "fabric",
            "--json",
            "--command",
            &command,
        ]);
        let output = fabric
            .args((1..=16).map(|number| format!("n{number}")))
            .env("TMPDIR", sandbox.path(""))
            .output()
            .unwrap();
        let json: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", output.stderr.escape_ascii()));
        for (node, number) in json["nodes"].as_array().unwrap().iter().zip(1..) {
            let is_slow = slow.split(' ').any(|slow| slow == format!("{number}"));
            assert_eq!(
                node["verdict"],
                if is_slow { "slow" } else { "ok" },
                "{json:#}"
            );
        }
        assert!(
            output.status.code() == Some(1) && json["rounds"].as_u64().unwrap() <= 4,
            "{json:#}"
        );
        println!("{} rounds, good pairs at {}", json["rounds"], json["usual"]);
    }
}
