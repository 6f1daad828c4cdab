//! Notes, warnings and debug lines, from `tracing` to standard error.

use std::fmt;
use std::io::{self, Write};
use std::sync::{PoisonError, RwLock};

use clap::ValueEnum;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::NonBlocking;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields};
use tracing_subscriber::fmt::{FmtContext, FormattedFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use wattchdog_adapters::{host, secrets};
use wattchdog_text::display::inert;

/// While there is one, a full pipe delays no loop.
static QUEUE: RwLock<Option<NonBlocking>> = RwLock::new(None);

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

pub fn start(level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries' events are left out, since they may quote a request with its credentials.
    let ours = Targets::new().with_target("wattchdog", level);
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Line)
        .log_internal_errors(false)
        .with_writer(writer);
    let subscriber = tracing_subscriber::registry().with(ours).with(lines);
    tracing::subscriber::set_global_default(subscriber).expect("it is set once");
}

/// With `None`, lines are written directly again.
pub fn set_queue(queue: Option<NonBlocking>) {
    *QUEUE.write().unwrap_or_else(PoisonError::into_inner) = queue;
}

fn writer() -> Box<dyn Write> {
    match &*QUEUE.read().unwrap_or_else(PoisonError::into_inner) {
        Some(queue) => Box::new(queue.clone()),
        None => Box::new(io::stderr()),
    }
}

/// One line with no secret and no control character. A debug line also has its time and its spans.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: format::Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = match *event.metadata().level() {
            Level::ERROR => "error: ".into(),
            Level::WARN => "warning: ".into(),
            Level::INFO => String::new(),
            _ => {
                let mut head = format!("{:.3} debug: ", host::now().wall);
                for span in context
                    .event_scope()
                    .into_iter()
                    .flat_map(|scope| scope.from_root())
                {
                    let extensions = span.extensions();
                    let fields = extensions
                        .get::<FormattedFields<N>>()
                        .map_or("", |fields| fields.as_str());
                    head += &format!("{}{{{fields}}}: ", span.name());
                }
                head
            }
        };
        context.format_fields(format::Writer::new(&mut line), event)?;
        writeln!(out, "{}", inert(&secrets::scrub(&line)))
    }
}
