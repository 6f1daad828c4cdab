//! Prints a generated power trace, or its request log.
//!
//!     trace example | example-requests
//!     trace ROWS CARDS INTERVAL-S rfc3339|unix

use std::io::{BufWriter, Write, stdout};

use wattchdog_sim::power::{Scenario, Timer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut out = BufWriter::with_capacity(1 << 20, stdout().lock());
    let example = Scenario::example();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["example"] => {
            writeln!(
                out,
                "# Generated, not measured: cargo run -p wattchdog-sim --example trace example"
            )?;
            example.write_csv(&mut out, true)?;
        }
        ["example-requests"] => {
            writeln!(
                out,
                "# Generated, not recorded: cargo run -p wattchdog-sim --example trace example-requests"
            )?;
            out.write_all(example.request_log().as_bytes())?;
        }
        [rows, cards, interval, times @ ("rfc3339" | "unix")] => {
            let (rows, cards, interval): (f64, usize, f64) =
                (rows.parse()?, cards.parse()?, interval.parse()?);
            let working = (cards * 16).div_ceil(22);
            let timers = vec![Timer {
                cards: 0..working,
                ..Timer::every(60.78)
            }];
            // The gaps take 3% of the polls.
            let length = rows / cards as f64 * interval / 0.97;
            Scenario {
                length,
                cards,
                working,
                cards_a_host: 8,
                timers,
                ..Scenario::pinged(1, interval)
            }
            .write_csv(&mut out, times == "rfc3339")?;
        }
        _ => {
            return Err(
                "usage: trace example | example-requests | ROWS CARDS INTERVAL-S rfc3339|unix"
                    .into(),
            );
        }
    }
    Ok(out.flush()?)
}
