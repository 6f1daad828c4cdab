//! Setups that are allowed, and seldom meant.

use std::collections::HashMap;

use wattchdog_adapters::{Restorer, Watched, systemd};
use wattchdog_runtime::Subject;
use wattchdog_runtime::store::{Claim, Standing, Watcher};

/// Leases and budgets follow the name, so one server under two names could be restored twice at once.
pub fn of_twins(ours: &[Subject<Watched>], stored: &[Standing]) {
    let running = stored
        .iter()
        .filter(|other| other.may_restore && matches!(other.watcher, Watcher::Running(_)));
    let mut names: HashMap<&str, &str> = running.map(|other| (&*other.url, &*other.name)).collect();
    for Claim { name, url, .. } in ours
        .iter()
        .map(|subject| &subject.claim)
        .filter(|claim| claim.may_restore)
    {
        if let Some(twin) = names.insert(url, name).filter(|twin| twin != name) {
            tracing::warn!(
                "{name} and {twin} are both {url}, and each may restore it; give only one a restore command"
            );
        }
    }
}

/// What a restore command leaves running stays in our unit, with its sandbox, and is killed with it.
pub fn of_children(subjects: &[Subject<Watched>]) {
    let detaches = |command: &str| {
        command.replace("&&", "").replace(">&", "").contains('&')
            || ["nohup ", "setsid "]
                .iter()
                .any(|word| command.contains(word))
    };
    for Subject { claim, server, .. } in subjects.iter().filter(|_| systemd::is_supervised()) {
        if matches!(&server.restorer, Some(Restorer::Command(command)) if detaches(command)) {
            tracing::warn!(
                "{}: a server that its restore command starts in the background would be killed when this systemd unit stops; have `systemctl` start it",
                claim.name
            );
        }
    }
}
