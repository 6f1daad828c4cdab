//! Finds the records in JSON that is too large to be made into a tree, which takes 16 times its size.

use serde::de::{self, Deserializer as _, MapAccess};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use wattchdog_text::stream::LINE_LIMIT;

use super::{Fields, Visit, items};
use crate::Fault;
use crate::read::Meaning;
use crate::read::identity::is_card;

/// A value with more bytes than this is taken apart.
const LARGE: usize = 256 << 10;
/// Each level scans its text again.
const DEEPEST: usize = 8;

/// A tree of one record, which may be as large as a line.
pub fn parse(text: &str) -> Result<Value, Fault> {
    if text.len() > LINE_LIMIT {
        return Err(Fault::new(too_large()));
    }
    Ok(serde_json::from_str(text)?)
}

fn too_large() -> String {
    format!(
        "one record is larger than the limit of {} MiB",
        LINE_LIMIT >> 20
    )
}

pub fn for_each_record(
    text: &str,
    inherited: &Fields,
    depth: usize,
    visit: &mut Visit<'_>,
) -> Result<(), Fault> {
    if text.len() <= LARGE || depth == DEEPEST || !text.starts_with(['[', '{']) {
        return super::for_each_record(&parse(text)?, inherited, visit);
    }
    if text.starts_with('[') {
        return items::for_each_in(text, &mut |item| {
            for_each_record(item, inherited, depth + 1, visit)
        });
    }
    let Members { small, large } =
        serde_json::Deserializer::from_str(text).deserialize_map(Members::default())?;
    let mut fields = inherited.clone();
    super::flatten(&small, "", &mut fields, &mut Vec::new());
    fields.retain(|(name, _)| Meaning::of(name).is_none());
    super::for_each_record(&Value::Object(small), inherited, visit)?;
    for (key, member) in large {
        let mut fields = fields.clone();
        if is_card(&key) {
            fields.push(("gpu".into(), key));
        }
        let above = &text.as_bytes()[..member.as_ptr().addr() - text.as_ptr().addr()];
        for_each_record(member, &fields, depth + 1, visit)
            .map_err(|fault| fault.after(memchr::memchr_iter(b'\n', above).count()))?;
    }
    Ok(())
}

/// An object's members: the small ones parsed, and the large ones as their text.
#[derive(Default)]
struct Members<'a> {
    small: Map<String, Value>,
    large: Vec<(String, &'a str)>,
}

impl<'a> de::Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        let mut parsed_bytes = 0;
        while let Some((key, member)) = object.next_entry::<String, &RawValue>()? {
            let member = member.get();
            // Once the small ones fill a record, only lists and cards can be put aside.
            let holds_records = member.starts_with('[') || is_card(&key);
            if member.len() > LARGE
                || holds_records && parsed_bytes > LARGE && member.len() > LARGE / 64
            {
                self.large.push((key, member));
                continue;
            }
            parsed_bytes += key.len() + member.len();
            if parsed_bytes > LINE_LIMIT {
                return Err(de::Error::custom(too_large()));
            }
            self.small.insert(
                key,
                serde_json::from_str(member).map_err(de::Error::custom)?,
            );
        }
        Ok(self)
    }
}
