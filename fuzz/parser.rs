//! Fuzzes the parser that `WATTCHDOG_PARSER` names.

#![no_main]

use std::sync::LazyLock;

use wattchdog_parsers::{ALL, Parser};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let name = std::env::var("WATTCHDOG_PARSER").unwrap_or_default();
    ALL.iter()
        .find(|parser| parser.0 == name)
        .expect("WATTCHDOG_PARSER names a folder of the seeds")
        .1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER(bytes);
});
