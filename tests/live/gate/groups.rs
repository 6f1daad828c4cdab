//! Checks of the user's own: a second one in a phase, and one for a group of nodes.

use wattchdog_sim::gate::Flaw;

use crate::pool::*;

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_group_is_admitted_only_once_its_command_passes() {
    let pool = Pool::new();
    let names = ["a", "b"].map(|short| pool.join(short, host(Flaw::None)));
    let checks = format!(
        "checks = [
            {{name = 'pair', phase = 'network', nodes = 2, command = 'sort | xargs >>pairs; test -e mended'}},
            {{name = 'again', phase = 'hardware', command = '{PDSH}'}},
        ]\nreplace = true\ndeadline = '1s'\n{WITH_COMMAND}"
    );
    let gate = pool.start(&checks);
    for name in &names {
        until_shown(&gate, name, "its group of 2 did not pass the pair check");
    }
    until(&gate, "they have failed again, past the deadline", || {
        pool.sandbox.read("pairs").lines().count() > 2
    });
    pool.sandbox.write("mended", "");
    for name in &names {
        until_admitted(&gate, name);
        until_shown(
            &gate,
            name,
            "it passed identity, hardware, again, diagnostics, pair",
        );
    }
    assert_eq!(
        pool.sandbox.read("pairs").lines().next(),
        Some(&*names.join(" "))
    );
    assert_eq!(pool.sandbox.read("terminate.log"), "");
}
