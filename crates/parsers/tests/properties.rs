//! No input makes a parser panic, run on, or take much memory. The tests run in turn, since they share one
//! count of memory.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use fastrand::Rng;
use peak_alloc::PeakAlloc;
use wattchdog_parsers::{ALL, Parser};

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;
static TURN: Mutex<()> = Mutex::new(());

const MIB: usize = 1 << 20;
const PIECES: [&[u8]; 22] = [
    b"0",
    b"9",
    b"-",
    b",",
    b";",
    b".",
    b":",
    b" ",
    b"\n",
    b"\r",
    b"\"",
    b"{",
    b"]",
    b"<",
    b"\\",
    b"\0",
    b"\xff",
    "\u{130}é".as_bytes(),
    b"e308",
    b"NaN",
    b"9223372036854775807",
    b"18446744073709551616",
];

fn seeds(name: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("seeds")
        .join(name);
    let mut paths = Vec::from_iter(
        folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    paths
        .iter()
        .map(|path| std::fs::read(path).unwrap())
        .collect()
}

fn damage(bytes: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..12));
    let (end, new) = match random.u8(..6) {
        0 => (end, Vec::new()),
        1 => (bytes.len(), Vec::new()),
        2 => (start, bytes[start..end].repeat(random.usize(..50))),
        3 => (start, other[random.usize(..other.len())..].to_vec()),
        kind => (
            if kind == 4 { start } else { end },
            random.choice(PIECES).unwrap().to_vec(),
        ),
    };
    bytes.splice(start..end, new);
}

/// Whether it was taken.
#[track_caller]
fn parse_within(memory: usize, name: &str, parser: Parser, bytes: &[u8]) -> bool {
    let (before, ()) = (MEMORY.current_usage(), MEMORY.reset_peak_usage());
    let shown = bytes[..bytes.len().min(2000)].escape_ascii();
    let is_taken =
        std::panic::catch_unwind(|| parser(bytes)).unwrap_or_else(|_| panic!("{name}: {shown}"));
    let used = MEMORY.peak_usage().saturating_sub(before);
    assert!(used < memory, "{name} took {} MiB: {shown}", used / MIB);
    is_taken
}

#[test]
fn damaged_files_are_taken_or_refused_in_little_memory() {
    let _turn = TURN.lock();
    for (name, parser) in ALL {
        let (seeds, mut random, mut taken) = (seeds(name), Rng::with_seed(1), 0);
        seeds
            .iter()
            .for_each(|seed| assert!(parser(seed), "{name}: {}", seed.escape_ascii()));
        for _ in 0..1500 {
            let [mut bytes, other] = [(); 2].map(|()| random.choice(&seeds).unwrap().clone());
            (0..random.usize(1..4)).for_each(|_| damage(&mut bytes, &other, &mut random));
            taken += usize::from(parse_within(128 * MIB, name, parser, &bytes));
        }
        assert!((50..1500).contains(&taken), "{name} took {taken}");
    }
}

#[test]
fn deep_nesting_is_refused_without_filling_the_stack() {
    let _turn = TURN.lock();
    let deep = [
        "[".repeat(100_000),
        r#"{"a":"#.repeat(100_000),
        format!("[{}", r#"{"gpus":["#.repeat(100_000)),
    ];
    for (name, parser) in ALL {
        deep.iter().for_each(|text| {
            assert!(
                !parse_within(64 * MIB, name, parser, text.as_bytes()),
                "{name}"
            )
        });
        let xml = format!(
            "<nvidia_smi_log><gpu id=\"a\">{}{}</gpu></nvidia_smi_log>",
            "<a>".repeat(100_000),
            "</a>".repeat(100_000)
        );
        parse_within(64 * MIB, name, parser, xml.as_bytes());
    }
}

#[test]
fn the_limits_hold_for_what_a_gzip_unpacks_to() {
    let _turn = TURN.lock();
    let packed = |bytes: &[u8]| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    };
    // Ten gigabytes without a line end, after a good start.
    let endless = packed(&[b'7'; MIB]).repeat(10_000);
    for (name, parser) in &ALL[..4] {
        assert!(parser(&packed(&seeds(name)[0])), "{name}");
        assert!(!parse_within(
            128 * MIB,
            name,
            *parser,
            &[packed(&seeds(name)[0]), endless.clone()].concat()
        ));
    }
}

#[test]
fn a_json_list_is_not_held_as_a_tree() {
    let _turn = TURN.lock();
    let record = |second| {
        format!(
            r#"{{"time":{},"gpu":0,"power":30,"path":"/v1"}}"#,
            1_772_409_600 + second
        )
    };
    let list = format!("[{}]", Vec::from_iter((0..200_000).map(record)).join(","));
    let read: Parser = |bytes| wattchdog_energy::read::read(bytes, &Default::default()).is_ok();
    let requests: Parser =
        |bytes| wattchdog_energy::requests::RequestLog::read(bytes, &Default::default()).is_ok();
    assert!(parse_within(list.len(), "power", read, list.as_bytes()));
    assert!(parse_within(
        list.len(),
        "requests",
        requests,
        list.as_bytes()
    ));
    assert!(parse_within(
        3 * list.len(),
        "wrapped",
        read,
        format!("{{\"data\":{list}}}").as_bytes()
    ));
}

#[test]
fn too_many_series_are_refused() {
    let _turn = TURN.lock();
    let rows = String::from_iter((0..510_000).map(|device| format!("1772409600,{device},20\n")));
    let read = wattchdog_energy::read::read(
        format!("timestamp,device,watts\n{rows}").as_bytes(),
        &Default::default(),
    );
    let said = read.err().map(|fault| fault.to_string());
    assert!(
        said.as_ref().is_some_and(|said| said.contains("series")),
        "{said:?}"
    );
}
