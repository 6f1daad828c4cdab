//! What `cost` answers.

pub(crate) mod charts;
mod evidence;
pub(crate) mod figures;
mod groups;
mod json;
mod story;

use wattchdog_energy::cost::{Bill, Comparison, Machine, Measured, Split, Tariff};
use wattchdog_energy::read::Scope;
use wattchdog_energy::units::Seconds;

use crate::{Report, spreadsheet};
use figures::Figures;

pub struct Estimate {
    /// The files, the folder or the server. `None` for figures.
    pub origin: Option<String>,
    /// What the watts are of.
    pub scope: Scope,
    pub machine: Machine,
    pub tariff: Tariff,
    pub bill: Bill,
    /// The same machine at other loads, in rising order.
    pub curve: Vec<Bill>,
    pub basis: Basis,
    pub notes: Vec<String>,
}

pub enum Basis {
    Figures,
    Mlperf(Mlperf),
    Measured(Box<Fleet>),
}

pub struct Mlperf {
    pub scenario: Option<String>,
    pub readings: usize,
    pub window: Seconds,
    pub is_floor_from_ranging: bool,
}

pub struct Fleet {
    pub measured: Measured,
    /// With the label that it is by.
    pub split: Option<(String, Split)>,
    pub comparison: Option<Comparison>,
}

impl Estimate {
    pub fn report(&self) -> Report<impl serde::Serialize + use<>> {
        Report {
            json: json::Cost::of(self),
            document: story::tell(self),
        }
    }

    pub fn csv(&self) -> String {
        let mut rows = vec![("result", String::new(), Figures::of(&self.bill))];
        if let Some(Fleet {
            split, comparison, ..
        }) = self.fleet()
        {
            let periods = comparison.iter().flat_map(|comparison| {
                [("before", &comparison.before), ("after", &comparison.after)]
            });
            rows.extend(periods.map(|(name, bill)| ("period", name.into(), Figures::of(bill))));
            let groups = split.iter().flat_map(|(_, split)| &split.groups);
            rows.extend(groups.map(|group| {
                (
                    "group",
                    group.payer.name().into(),
                    Figures::of_group(group, &self.bill),
                )
            }));
        }
        rows.extend(
            self.curve
                .iter()
                .map(|bill| ("curve", String::new(), Figures::of(bill))),
        );
        spreadsheet::write(rows)
    }

    fn fleet(&self) -> Option<&Fleet> {
        if let Basis::Measured(fleet) = &self.basis {
            Some(fleet)
        } else {
            None
        }
    }
}
