//! Prices, in whatever currency the user thinks in.

use std::fmt;
use std::str::FromStr;

use wattchdog_text::number::{self, Mark};

use wattchdog_text::display::figure;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Price {
    pub amount: f64,
    /// The sign that it was given with, if any.
    pub currency: Option<char>,
}

const SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

impl Price {
    /// Another amount of the same currency.
    pub fn show(&self, amount: f64) -> String {
        let digits = match amount.abs() {
            0.0 => 1,
            size if !(1.0..100.0).contains(&size) => 3,
            size => 3 + i32::from(size >= 10.0),
        };
        let mut text = figure(amount.abs(), digits);
        while text.ends_with('0') && text.find('.').is_some_and(|point| text.len() > point + 3) {
            text.pop();
        }
        format!(
            "{}{}{text}",
            if amount < 0.0 { "-" } else { "" },
            String::from_iter(self.currency)
        )
    }
}

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let currency = text.chars().find(|sign| SIGNS.contains(sign));
        match number::parse(&text.replacen(SIGNS, "", 1), Mark::LikelyPoint) {
            Ok(Some((amount, ""))) if amount < 0.0 => Err("a price cannot be negative".into()),
            Ok(Some((amount, ""))) if amount < 1e15 => Ok(Self {
                amount: amount.abs(),
                currency,
            }),
            Err(error @ number::NumberError::Ambiguous) => Err(format!("this {error}")),
            _ => Err("a price is a number, like 0.12 or €0.30".into()),
        }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.show(self.amount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_keeps_its_currency_and_is_never_guessed_at() {
        let price: Price = "0,30 €".parse().unwrap();
        let shown = [0.3, 0.0258, 1.5, 12.345, 5700.2, -2.0].map(|amount| price.show(amount));
        assert_eq!(
            shown,
            ["€0.30", "€0.0258", "€1.50", "€12.35", "€5,700", "-€2.00"]
        );
        for text in ["-0.1", "12 cents", "1,200", "inf", "NaN", ""] {
            assert!(text.parse::<Price>().is_err(), "{text}");
        }
    }
}
