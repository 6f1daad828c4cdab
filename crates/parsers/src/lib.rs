//! Every parser of our own as a function of bytes, with what is done next to what it has read.
//!
//! Each says whether it took its input, and panics if the result breaks a rule. `seeds/NAME` has inputs that
//! it takes. The tests here damage those at random, and `fuzz/run` has libFuzzer do so.

use wattchdog_adapters::commands::labelled::Sorter;
use wattchdog_adapters::engines::request::Recipe;
use wattchdog_adapters::engines::{counters, reply};
use wattchdog_adapters::http::{Address, Reply};
use wattchdog_adapters::{rdma, slurm};
use wattchdog_control::agent_report::KernelLog;
use wattchdog_control::evidence::Outcome;
use wattchdog_energy::audit::Audit;
use wattchdog_energy::cost::mlperf;
use wattchdog_energy::money::Price;
use wattchdog_energy::plan::settings;
use wattchdog_energy::read::tokens::Tokens;
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::requests::RequestLog;
use wattchdog_energy::trace::{TokenLog, Trace};
use wattchdog_energy::units::{Joules, Watts};
use wattchdog_health::ledger::{Event, import};
use wattchdog_health::speed::table::{self, Columns};
use wattchdog_health::speed::{Better, Method};
use wattchdog_health::{Evidence, Id, Judge, Verdict};
use wattchdog_text::number::{self, Mark};
use wattchdog_text::{display, duration, encoding, stamp};

pub type Parser = fn(&[u8]) -> bool;

pub const ALL: [(&str, Parser); 11] = [
    ("power", power),
    ("tokens", tokens),
    ("requests", requests),
    ("runs", runs),
    ("reports", reports),
    ("ledger", ledger),
    ("speeds", speeds),
    ("metrics", metrics),
    ("replies", replies),
    ("commands", commands),
    ("values", values),
];

fn power(bytes: &[u8]) -> bool {
    let options = Options {
        interval: Some(std::time::Duration::from_secs(1)),
        ..Options::default()
    };
    let log = match read::read(bytes, &options) {
        Ok(Content::Log(log)) => log,
        other => return other.is_ok(),
    };
    let Ok(trace) = Trace::assemble(vec![(String::new(), log)], &options) else {
        return false;
    };
    assert!(trace.devices.is_empty() || Audit::of(&trace.devices).energy().0.is_finite());
    true
}

fn tokens(bytes: &[u8]) -> bool {
    let options = Options {
        tokens: Some(Tokens::default()),
        ..Options::default()
    };
    let Ok(Content::Log(log)) = read::read(bytes, &options) else {
        return false;
    };
    TokenLog::assemble(log, &options).is_ok()
}

fn requests(bytes: &[u8]) -> bool {
    RequestLog::read(bytes, &Default::default()).is_ok()
}

/// Benchmarks' results: a table of batch sizes, and MLPerf's log.
fn runs(bytes: &[u8]) -> bool {
    settings::read(bytes, None, None).is_ok()
        | mlperf::Run::read(&String::from_utf8_lossy(bytes)).is_ok()
}

fn reports(bytes: &[u8]) -> bool {
    let (text, mut evidence) = (String::from_utf8_lossy(bytes), Evidence::default());
    let kinds = wattchdog_health::read::all(&[("file", &text)], &mut evidence);
    let judgement = Judge::default().weigh(&evidence);
    assert!(!kinds[0].is_empty() || judgement.verdict == Verdict::Inconclusive);
    assert!(
        judgement
            .cards
            .iter()
            .all(|verdict| *verdict <= judgement.verdict)
    );
    KernelLog::new(0, (0..).zip(text.lines().map(String::from))).drop_harmless(&Judge::default());
    !kinds[0].is_empty()
}

fn speeds(bytes: &[u8]) -> bool {
    let columns = Columns {
        devices: vec!["gpu".into()],
        value: "time".into(),
        groups: vec!["model".into()],
        time: Some("day".into()),
        date_order: None,
    };
    let method = Method {
        better: Better::Higher,
        threshold: 0.05,
        is_in_order: true,
    };
    let Ok(table) = table::read(&String::from_utf8_lossy(bytes), &columns, method.better) else {
        return false;
    };
    let mut cards = method
        .judge(&table.cards)
        .into_iter()
        .flat_map(|peers| peers.cards);
    assert!(cards.all(|card| card.slowdown.is_none_or(f64::is_finite)));
    true
}

fn ledger(bytes: &[u8]) -> bool {
    let now = Event {
        time: "2030-01-01T00:00:00Z".parse().expect("a time"),
        ..Event::default()
    };
    encoding::decode(bytes).is_ok_and(|text| import::read(&text, &now, None).is_ok())
}

fn metrics(bytes: &[u8]) -> bool {
    let [whole, pieces] = [usize::MAX, 7].map(|size| {
        let mut scanner = counters::scanner();
        bytes.chunks(size).for_each(|chunk| scanner.feed(chunk));
        scanner.finish()
    });
    assert_eq!(whole, pieces);
    whole.is_some_and(|samples| {
        counters::asleep(&samples).is_some() | counters::read(&samples, None, false).is_some()
    })
}

fn replies(bytes: &[u8]) -> bool {
    let judge = |status| {
        let reply = Reply {
            status,
            body: bytes.into(),
            ..Reply::default()
        };
        reply::judge(Default::default(), &Recipe::default(), &reply).0
    };
    assert!(
        matches!(judge(401), Outcome::Blind(..)) && !matches!(judge(503), Outcome::Passed { .. })
    );
    matches!(judge(200), Outcome::Passed { .. })
}

/// What pdsh, `scontrol` and `rdma` print.
fn commands(bytes: &[u8]) -> bool {
    let (text, mut sorter) = (
        String::from_utf8_lossy(bytes),
        Sorter::new(&["a".into(), "b.example".into()]),
    );
    sorter.read(bytes).expect("memory can be read");
    !sorter.reports[0].text.is_empty()
        | slurm::read(&text).is_some()
        | slurm::read_cluster(&text).is_some()
        | rdma::count(&text, None).is_ok()
}

/// Flags and cells, one a line.
fn values(bytes: &[u8]) -> bool {
    let is_read = |text: &str| {
        assert!(!display::inert(text).chars().any(display::steers));
        let _ = (display::without_colours(text), display::excerpt(text, 5));
        let numbers =
            [Mark::Point, Mark::Comma].map(|mark| number::parse(text, mark).ok().flatten());
        assert!(numbers.iter().flatten().all(|(number, _)| !number.is_nan()));
        let kinds = [
            duration::parse(text).is_ok(),
            stamp::Format::default().parse(text.as_bytes()).is_ok(),
            text.parse::<Watts>().is_ok(),
            text.parse::<Joules>().is_ok(),
            text.parse::<Price>().is_ok(),
            text.parse::<Id>().is_ok(),
            Address::of_server(text).is_ok(),
        ];
        numbers.iter().any(Option::is_some) || kinds.contains(&true)
    };
    String::from_utf8_lossy(bytes)
        .lines()
        .filter(|line| is_read(line))
        .count()
        > 0
}
