//! What a config's settings let us see of its servers, before any has been asked.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use wattchdog_control::sight::Sight;
use wattchdog_runtime::journal::SightWords;
use wattchdog_text::display::inert;

const MOST_NAMED: usize = 3;

#[derive(Serialize)]
pub struct SharedSight {
    #[serde(flatten)]
    words: SightWords,
    subjects: Vec<String>,
}

impl SharedSight {
    pub fn group<'a>(subjects: impl IntoIterator<Item = (&'a str, Vec<Sight>)>) -> Vec<Self> {
        let mut groups = BTreeMap::<Sight, Vec<String>>::new();
        for (name, all) in subjects {
            for sight in all {
                groups.entry(sight).or_default().push(name.to_owned());
            }
        }
        groups
            .into_iter()
            .map(|(sight, subjects)| Self {
                words: SightWords::of(sight),
                subjects,
            })
            .collect()
    }
}

impl Display for SharedSight {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let named = Vec::from_iter(
            self.subjects
                .iter()
                .take(MOST_NAMED)
                .map(|name| inert(name)),
        );
        write!(out, "{}", named.join(", "))?;
        if self.subjects.len() > named.len() {
            write!(out, " and {} more", self.subjects.len() - named.len())?;
        }
        write!(out, ": {}", self.words.sentence())
    }
}
