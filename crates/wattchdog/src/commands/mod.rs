//! One function for each subcommand.

pub mod agent;
pub mod audit;
pub mod burn;
pub mod check;
pub mod compare;
pub mod cost;
pub mod demo;
mod demo_story;
pub mod fabric;
pub mod gate;
pub mod init;
mod inquiry;
mod inspect;
pub mod ledger;
mod manual;
mod orders;
pub mod plan;
pub mod record;
pub mod reliability;
pub mod remedy;
mod restore;
mod run;
pub mod store;
pub mod usage;
mod watch;

use tokio::task::LocalSet;
use wattchdog_adapters::host;

use wattchdog_app::orders::{Operator, Reason};
use wattchdog_report::Exit;
use wattchdog_report::orders::NOT_DISARMED;

use wattchdog_store::SqlStore;

use crate::args::{Cli, Command};
use crate::config::{Config, find_state};
use crate::state::State;
use wattchdog_app::error::{Error, Result};

pub fn run(Cli { global, command }: Cli) -> Result<Exit> {
    let global = &global;
    match command {
        Command::Demo(args) => match args.address() {
            Some(address) => block_on(demo::serve(address)),
            None => Ok(demo::tell(global.json)),
        },
        Command::Init(args) => block_on(init::init(args, global.json)),
        Command::Validate { file } => run::validate(global, file),
        Command::Probe(probe) => block_on(watch::probe(global, *probe)),
        Command::Watch { probe, watch } => block_on(watch::watch(global, *probe, *watch)),
        Command::Audit(args) => block_on(audit::audit(*args, global.json)),
        Command::Cost(args) => block_on(cost::cost(*args, global.json)),
        Command::Plan(args) => block_on(plan::plan(*args, global.json)),
        Command::Usage(args) => block_on(usage::usage(*args, global.json)),
        Command::Check(args) => {
            let is_for_slurm = args.slurm.is_hook();
            let result = Config::find(global.config.as_deref()).and_then(|config| {
                block_on(check::check(
                    *args,
                    State::find(global, config.as_ref().and_then(Config::state))?,
                    config,
                    global.json,
                ))
            });
            // Slurm drains a node whose prolog fails, and a mistake of ours is no node's fault.
            result.map_err(|error| {
                if is_for_slurm {
                    error.exit(Exit::Good)
                } else {
                    error
                }
            })
        }
        Command::Burn(args) => {
            let config = Config::find(global.config.as_deref())?;
            let state = State::find(global, config.as_ref().and_then(Config::state))?;
            block_on(burn::burn(*args, state, config, global.json))
        }
        Command::BurnChild { order } => burn::child(&order),
        Command::Compare(args) => compare::compare(*args, global.json),
        Command::Fabric(args) => block_on(fabric::fabric(global, *args)),
        Command::Agent(args) => block_on(agent::agent(*args, global.json)),
        Command::Record(args) => block_on(record::record(*args, global.json)),
        Command::Store(command) => {
            block_on(store::store(command, find_state(global)?, global.json))
        }
        Command::Ledger(command) => block_on(ledger::ledger(global, command)),
        Command::Gate(args) => block_on(gate::order(global, args)),
        Command::Completions { shell } => Ok(manual::completions(shell)),
        Command::Manual { folder } => manual::write(&folder),
        Command::Nvml => check::nvml(),
        Command::Remedy(args) => block_on(remedy::remedy(args)),
        Command::Reliability(args) => block_on(reliability::reliability(global, *args)),
        Command::Run => block_on(run::run(global)),
        Command::Status => block_on(inspect::status(global)),
        Command::Explain(args) => block_on(inspect::explain(global, args)),
        Command::Disarm(args) => {
            block_on(orders::disarm(global, args)).map_err(|error| error.meaning(NOT_DISARMED))
        }
        Command::Arm(args) => block_on(orders::arm(global, args)),
        Command::Forget { name } => block_on(orders::forget(global, name.0)),
        Command::Restore(args) => block_on(restore::restore(global, args)),
    }
}

fn block_on(command: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| Error::new(format!("cannot start: {error}")))?;
    let result = runtime.block_on(async { LocalSet::new().run_until(Box::pin(command)).await });
    // A name lookup that hangs must not keep us from exiting.
    runtime.shutdown_background();
    result
}

/// Opens the watcher's store for one command, and closes it however that ends.
async fn with_admin_store(
    state: &State,
    command: impl AsyncFnOnce(&SqlStore) -> Result<Exit>,
) -> Result<Exit> {
    let store = state.open_existing().await?;
    let result = command(&store).await;
    store.close().await;
    result
}

async fn unknown_subject(state: &State, store: &SqlStore, name: &str) -> Error {
    operator(state, store, None).unknown_subject(name).await
}

/// Whoever runs this command.
fn operator<'a>(state: &State, store: &'a SqlStore, reason: Option<Reason>) -> Operator<'a> {
    Operator {
        store,
        store_name: state.name(),
        by: host::operator(),
        reason,
    }
}
