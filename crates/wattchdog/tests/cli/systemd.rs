//! What a unit's manager hears.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use crate::mock::*;
use crate::sandbox::Sandbox;

#[test]
fn it_says_that_it_is_ready_and_alive_and_keeps_the_socket_from_its_commands() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let (manager, socket) = (
        UnixDatagram::bind(sandbox.path("notify")).unwrap(),
        sandbox.path("notify"),
    );
    manager
        .set_read_timeout(Some(Duration::from_secs(90)))
        .unwrap();
    let heard = || {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length])
            .trim()
            .to_owned()
    };
    let arguments = [
        "watch",
        &mock.url,
        "--check-command",
        "env >seen",
        "--restore",
        "nohup server &",
    ];
    let mut command = sandbox.command(&arguments);
    command
        .env("NOTIFY_SOCKET", socket)
        .env("WATCHDOG_USEC", "3000000");
    let mut watcher = sandbox.spawn(command);
    assert_eq!(
        [heard(), heard(), heard()],
        ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
    );
    watcher.wait_for("probe.healthy");
    assert!(
        sandbox.read("seen").contains("WATTCHDOG_URL")
            && !sandbox.read("seen").contains("NOTIFY_SOCKET")
    );
    assert!(
        watcher
            .output()
            .contains("killed when this systemd unit stops")
    );
    watcher.signal("TERM");
    while heard() != "STOPPING=1" {}
    assert_eq!(watcher.stop(), Some(0));
}
