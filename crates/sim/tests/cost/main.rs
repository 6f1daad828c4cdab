//! Cost and plans, on generated fleets whose floors and slopes are known. `WATTCHDOG_SEEDS` sets how many.

mod fitting;
mod planning;
mod properties;
mod tokens;

use wattchdog_energy::cost::{Machine, Measured, Tariff};
use wattchdog_energy::read::{self, Content, Log, Options};
use wattchdog_energy::trace::{TokenLog, Trace};

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("WATTCHDOG_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn log(file: &str, options: &Options) -> Result<Log, wattchdog_energy::Fault> {
    let Content::Log(log) = read::read(file.as_bytes(), options)? else { panic!("run totals") };
    Ok(log)
}

fn power(file: &str) -> Trace {
    Trace::assemble(vec![("power".into(), log(file, &Options::default()).unwrap())], &Options::default())
        .unwrap()
}

fn tokens(file: &str, by: Option<&str>) -> Result<TokenLog, String> {
    let options = Options {
        tokens: Some(read::tokens::Tokens { by: by.map(String::from), column: None }),
        ..Options::default()
    };
    log(file, &options).and_then(|log| TokenLog::assemble(log, &options)).map_err(|fault| fault.to_string())
}

fn measure([watts, counts]: &[String; 2], known: Machine) -> Measured {
    Measured::of(Some(&power(watts)), &tokens(counts, None).unwrap(), i64::MIN..i64::MAX, known).unwrap()
}

fn tariff(per_kwh: f64, per_hour: f64) -> Tariff {
    let price = |amount| Some(wattchdog_energy::money::Price { amount, currency: None });
    Tariff { per_kwh: price(per_kwh), per_hour: price(per_hour), pue: 1.3, grams_per_kwh: Some(400.0) }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected.abs(), "{found} is not {expected}");
}
