//! Runs a search of the fabric with the user's command.

use futures_util::{StreamExt, stream};
use wattchdog_adapters::commands::Timed;
use wattchdog_health::fabric::{Conclusion, Outcome, Pair, Search};
use wattchdog_text::display::count;

/// `parallel` is how many pairs run at once.
pub async fn search(mut search: Search, command: &Timed, parallel: usize) -> Conclusion {
    for round in 1.. {
        let pairs = search.next_round();
        if pairs.is_empty() {
            break;
        }
        tracing::info!("round {round}: {}", count(pairs.len() as u64, "pair"));
        let run = async |pair: Pair| {
            let names = search.names(pair);
            let outcome = match command.run_together(&names).await {
                Ok(report) => Outcome::read(&names, &report.text, report.remark.as_deref()),
                Err(why) => Outcome::NotRun(why),
            };
            (pair, outcome)
        };
        let mut outcomes: Vec<_> = stream::iter(pairs)
            .map(run)
            .buffer_unordered(parallel)
            .collect()
            .await;
        outcomes.sort_by_key(|(pair, _)| *pair);
        for (pair, outcome) in outcomes {
            search.record(pair, outcome);
        }
    }
    search.conclusion()
}
