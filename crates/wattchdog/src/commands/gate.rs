//! `gate`: an operator's orders. The running gate carries them out, since it alone speaks to the cluster.

use clap::{Args, Subcommand};
use wattchdog_app::orders::Reason;
use wattchdog_control::gate::Verb;
use wattchdog_report::Exit;
use wattchdog_store::OrderFlag;

use super::{operator, with_admin_store};
use crate::config::find_state_despite_mistakes;
use crate::console;
use crate::global::Global;
use wattchdog_app::error::Result;
use wattchdog_app::values::Name;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Which gate, where several share the store
    #[arg(long, global = true, value_name = "NAME")]
    gate: Option<Name>,
}

#[derive(Subcommand)]
enum Command {
    /// Test nodes again, putting the taint back on any that were admitted
    Retest(Nodes),
    /// Let nodes in whatever their tests said; a condemned card needs a pardon first
    Admit(Nodes),
    /// Keep nodes tainted, untested and safe from termination, until `gate retest` or `gate admit`
    Hold(Nodes),
    /// Reset the breaker, clear the cards that it suspended, and test the failed nodes again
    Reset {
        /// What was wrong with the test or the image
        #[arg(long, value_name = "TEXT")]
        reason: Reason,
        /// The failures were real: condemn their cards and terminate their nodes
        #[arg(long)]
        uphold: bool,
    },
}

#[derive(Args)]
struct Nodes {
    /// The nodes' names
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<Name>,
    /// Why, for the journal and the node's condition
    #[arg(long, value_name = "TEXT")]
    reason: Option<Reason>,
}

pub async fn order(global: &Global, Arguments { command, gate }: Arguments) -> Result<Exit> {
    let for_breaker = |reason| Nodes {
        nodes: Vec::new(),
        reason: Some(reason),
    };
    let (verb, Nodes { nodes, reason }) = match command {
        Command::Retest(nodes) => (Verb::Retest, nodes),
        Command::Admit(nodes) => (Verb::Admit, nodes),
        Command::Hold(nodes) => (Verb::Hold, nodes),
        Command::Reset {
            reason,
            uphold: true,
        } => (Verb::Uphold, for_breaker(reason)),
        Command::Reset {
            reason,
            uphold: false,
        } => (Verb::Reset, for_breaker(reason)),
    };
    let nodes = nodes.into_iter().map(|name| name.0).collect();
    let gate = gate.map(|name| name.0);
    let state = find_state_despite_mistakes(global)?;
    let flag = OrderFlag::raise(&state.location).await;
    with_admin_store(&state, async |store| {
        let operator = operator(&state, store, reason);
        let given = operator.order_gate(verb, nodes, gate.as_deref()).await?;
        drop(flag);
        Ok(console::show(&operator.answers(given).await?, global.json))
    })
    .await
}
