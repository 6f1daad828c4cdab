//! Cost and plans, on generated fleets whose floors and slopes are known. `WATTCHDOG_SEEDS` sets how many.

mod fitting;
mod planning;
mod properties;
mod splitting;
mod tokens;

use wattchdog_energy::cost::{Machine, Measured, Tariff};
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::trace::TokenLog;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("WATTCHDOG_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn tokens(file: &str, by: Option<&str>) -> Result<TokenLog, String> {
    let options = Options {
        tokens: Some(read::tokens::Tokens {
            by: by.map(String::from),
            columns: Vec::new(),
        }),
        ..Options::default()
    };
    let log = read::read(file.as_bytes(), &options).and_then(|content| match content {
        Content::Log(log) => TokenLog::assemble(log, &options),
        Content::Totals(_) => panic!("run totals"),
    });
    log.map_err(|fault| fault.to_string())
}

fn measure([watts, counts]: &[String; 2], known: Machine) -> Measured {
    Measured::of(
        Some(&wattchdog_sim::power::read_back(watts.as_bytes())),
        &tokens(counts, None).unwrap(),
        i64::MIN..i64::MAX,
        known,
    )
    .unwrap()
}

fn tariff(per_kwh: f64, per_hour: f64) -> Tariff {
    let price = |amount| {
        Some(wattchdog_energy::money::Price {
            amount,
            currency: None,
        })
    };
    Tariff {
        per_kwh: price(per_kwh),
        per_hour: price(per_hour),
        pue: 1.3,
        grams_per_kwh: Some(400.0),
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!(
        (found - expected).abs() <= share * expected.abs(),
        "{found} is not {expected}"
    );
}
