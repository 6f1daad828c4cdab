//! JSON documents that may stand among other text.

use serde_json::{Deserializer, Value};

/// Failed attempts each read far, so there is a limit to them.
const MOST_FAILURES: usize = 64;

/// Those that begin a line, and whether any did not parse.
pub fn documents(text: &str) -> (Vec<Value>, bool) {
    let (mut all, mut failures, mut rest) = (Vec::new(), 0, text.trim_start());
    while !rest.is_empty() && failures < MOST_FAILURES {
        let mut length = 0;
        if rest.starts_with('{')
            || rest
                .strip_prefix('[')
                .is_some_and(|inner| inner.trim_start().starts_with('{'))
        {
            let mut stream = Deserializer::from_str(rest).into_iter::<Value>();
            match stream.next() {
                Some(Ok(document)) => {
                    all.push(document);
                    length = stream.byte_offset();
                }
                _ => failures += 1,
            }
        }
        rest = rest[length..]
            .split_once('\n')
            .map_or("", |(_, rest)| rest.trim_start());
    }
    (all, failures > 0)
}

/// A number or a string, as text.
pub fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(String::from)
        .or_else(|| value.as_number().map(ToString::to_string))
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
