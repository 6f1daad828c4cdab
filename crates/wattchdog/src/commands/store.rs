//! `store move`.

use clap::Subcommand;
use wattchdog_adapters::{host, secrets};
use wattchdog_report::Exit;
use wattchdog_report::orders::Moved;
use wattchdog_store::{Location, MoveError, SqlStore};

use crate::console;
use crate::state::State;
use wattchdog_app::error::{Error, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Copy this SQLite store into an empty PostgreSQL database, and leave it as it is
    Move {
        /// A postgres:// URL; the password may be in PGPASSWORD
        #[arg(long, value_name = "URL")]
        to: String,
    },
}

pub async fn store(Command::Move { to }: Command, from: State, json: bool) -> Result<Exit> {
    let to = State::at(Location::parse(&to).map_err(|why| Error::new(format!("--to: {why}")))?);
    let refuse = |error: MoveError| {
        let whole = Error::new(format!(
            "{} was not moved: {}",
            from.name(),
            secrets::scrub(&error.to_string())
        ));
        match error {
            MoveError::WrongWay => {
                whole.help("give the SQLite folder with --state, and the postgres:// URL with --to")
            }
            MoveError::InUse(_) => whole.help("stop it first").exit(Exit::Bad),
            MoveError::Occupied(_) => whole
                .help("give an empty database; `ledger export` and `import` merge two ledgers")
                .exit(Exit::Bad),
            MoveError::Failed(_) => whole
                .help("both stores are as they were")
                .exit(Exit::CouldNotTell),
        }
    };
    match (&from.location, &to.location) {
        (Location::Folder(folder), Location::Postgres(_)) if SqlStore::exists_in(folder) => {}
        (Location::Folder(_), Location::Postgres(_)) => {
            return Err(Error::new(format!("there is no store at {}", from.name())));
        }
        _ => return Err(refuse(MoveError::WrongWay)),
    }
    let (source, target) = (from.open().await?, to.open().await?);
    let moved = source
        .move_to(&target, host::now(), &host::operator())
        .await;
    tokio::join!(source.close(), target.close());
    let moved = moved.map_err(refuse)?;
    Ok(console::show(
        &Moved {
            from: from.name(),
            to: to.name(),
            rows: moved.rows,
            repeat: moved.is_repeat,
        },
        json,
    ))
}
