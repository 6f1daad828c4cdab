//! Runs one of `burn`'s tasks in a child, which may hang or crash.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use wattchdog_burn::{Order, Update};
use wattchdog_health::burn::End;
use wattchdog_text::duration::show;

use crate::secrets::quote;

#[derive(Clone, Copy)]
pub struct Limits {
    /// A child that says nothing for this long has hung.
    pub silence: Duration,
    pub whole_task: Duration,
}

/// A child that is dropped is killed and never waited for, since a process in a hung driver cannot die. One whose
/// parent has died ends at its next update.
fn spawn(order: &Order) -> io::Result<(Child, Receiver)> {
    let (reader, writer) = io::pipe()?;
    let child = Command::new(std::env::current_exe()?)
        .arg("burn-child")
        .arg(serde_json::to_string(order)?)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .kill_on_drop(true)
        .spawn()?;
    Ok((child, Receiver::from_owned_fd(reader.into())?))
}

/// Gives the child's last update, and how its task ended.
pub async fn run(order: &Order, limits: Limits, listener: impl Fn(&Update)) -> (Update, End) {
    let mut last = Update::default();
    let end = match spawn(order) {
        Ok((child, output)) => {
            let following = follow(child, output, limits.silence, &mut last, listener);
            let end = timeout(limits.whole_task, following).await;
            end.unwrap_or_else(|_| {
                End::Hung(format!(
                    "it had not finished after {}",
                    show(limits.whole_task)
                ))
            })
        }
        Err(error) => End::Skipped(format!("the test's process could not start ({error})")),
    };
    let end = match end {
        End::Hung(how) => End::Hung(format!("{how}, in the {} stage", last.stage)),
        End::Crashed(how) => End::Crashed(format!("{how}, in the {} stage", last.stage)),
        end => end,
    };
    (last, end)
}

async fn follow(
    mut child: Child,
    output: Receiver,
    silence: Duration,
    last: &mut Update,
    listener: impl Fn(&Update),
) -> End {
    let hung = End::Hung(format!("it gave no sign for {}", show(silence)));
    let mut lines = BufReader::new(output).split(b'\n');
    let mut other_words = String::new();
    loop {
        match timeout(silence, lines.next_segment()).await {
            Ok(Ok(Some(line))) => match serde_json::from_slice(&line) {
                Ok(update) => {
                    *last = update;
                    listener(last);
                }
                Err(_) if other_words.len() < 1000 => {
                    other_words += &format!(" {}", String::from_utf8_lossy(&line))
                }
                Err(_) => {}
            },
            Ok(_) => break,
            Err(_) => return hung,
        }
    }
    // Its exit frees the card for the next task.
    match (timeout(silence, child.wait()).await, last.end.clone()) {
        (Err(_), _) => hung,
        (Ok(_), Some(end)) => end,
        (Ok(status), None) => {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            End::Crashed(quote(&format!(
                "the test's process died ({status}){other_words}"
            )))
        }
    }
}
