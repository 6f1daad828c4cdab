//! `reliability`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wattchdog_adapters::host;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::losses::{self, Prices, Span, TypePrice};
use wattchdog_health::reliability::Dimension;
use wattchdog_report::Exit;

use super::with_admin_store;
use crate::config::{Config, find_state_despite_mistakes};
use crate::global::Global;
use crate::pricing::Output;

const USUAL_SPAN: Duration = Duration::from_hours(30 * 24);

#[derive(Args)]
#[command(after_help = "Without --since or --start, it looks back 30 days.")]
pub struct Arguments {
    #[command(flatten)]
    span: Span,
    /// Only this table [default: all three]
    #[arg(long, value_name = "WHAT", value_parser = dimension())]
    by: Option<Dimension>,
    #[command(flatten)]
    prices: PriceFlags,
    #[command(flatten)]
    output: Output,
}

fn dimension() -> impl TypedValueParser<Value = Dimension> {
    PossibleValuesParser::new(Dimension::ALL.map(<&str>::from))
        .try_map(|name| name.parse::<Dimension>())
}

#[derive(Args)]
pub struct PriceFlags {
    /// The hourly price of machines that were recorded without one; repeat it for each instance type [default: the profile's]
    #[arg(long, value_name = "[TYPE=]PRICE", allow_hyphen_values = true)]
    price_per_hour: Vec<TypePrice>,
}

impl PriceFlags {
    pub fn with_profiles(self, global: &Global) -> Result<Prices> {
        let signs = BTreeSet::from_iter(
            self.price_per_hour
                .iter()
                .filter_map(|given| given.price.currency),
        );
        if signs.len() > 1 {
            return Err(Error::new(
                "--price-per-hour: the prices are in different currencies",
            ));
        }
        let config = Config::find(global.config.as_deref()).unwrap_or_else(|error| {
            tracing::warn!("the profiles' prices are not used: {}", error.message());
            None
        });
        Ok(Prices {
            given: self.price_per_hour,
            profiles: config
                .map(|config| config.raw.check.profiles)
                .unwrap_or_default(),
        })
    }
}

pub async fn reliability(global: &Global, args: Arguments) -> Result<Exit> {
    args.output.check(global.json, std::iter::empty())?;
    let span = args.span.range(host::now().wall, USUAL_SPAN)?;
    let dimensions = args.by.map_or(Dimension::ALL.to_vec(), |by| vec![by]);
    let prices = args.prices.with_profiles(global)?;
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        let view = losses::reliability(store, &span, &dimensions, &prices).await?;
        if view.is_empty() {
            let error = Error::new(format!(
                "the store {} knows of no machine in that span",
                state.name()
            ));
            return Err(error
                .help(
                    "machines are counted by a gate with `enforce = true`, and by `check --slurm`",
                )
                .exit(Exit::CouldNotTell));
        }
        let csv = view.csv();
        args.output.show(view.report(), || csv, global.json)
    })
    .await
}
