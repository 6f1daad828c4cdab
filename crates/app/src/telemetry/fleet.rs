//! Reads all that `usage` needs: the cards' power, utilisation and memory, and the engines' tokens.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use wattchdog_adapters::secrets;
use wattchdog_energy::Fault;
use wattchdog_energy::read::{self, Content, Log, Options, metrics, tokens};
use wattchdog_energy::usage::{self, Fleet, FleetBuilder, Intake, Question, Subject};

use super::args::{Server, moment_within};
use super::server::{Session, shortfall};
use super::tokens::TokenFlags;
use super::{assemble, name_of, read_file, refusal, times};
use crate::error::{Error, Result};
use crate::values::Time;

pub const USUAL_SPAN: Duration = Duration::from_secs(7 * 86_400);
/// So many replies may wait to be parsed while the next are fetched. It is about two pages, or 50 MB.
const REPLIES_AHEAD: usize = 8;

pub struct Sources {
    pub files: Vec<PathBuf>,
    pub server: Server,
    pub selectors: Vec<String>,
    pub tokens: TokenFlags,
    pub options: Options,
    pub change_at: Option<String>,
}

struct Logs {
    /// Each with the name of its file.
    powers: Vec<(String, Log)>,
    tokens: Option<Log>,
}

struct Reply {
    subject: Subject,
    page: Range<i64>,
    json: Vec<u8>,
}

impl Sources {
    /// Also gives the name of the files or the server.
    pub async fn read(mut self, question: &Question) -> Result<(String, Fleet)> {
        self.tokens.refuse_part_of_a_recording(&self.files)?;
        self.options = question.reading(self.options);
        if self.server.prometheus.is_some() && self.server.start.is_none() {
            self.server.since.get_or_insert(Time(USUAL_SPAN));
        }
        let (origin, fleet) = match Session::open(&self.server, &self.options).await? {
            Some(session) => (session.name.clone(), self.read_server(&session).await?),
            None => self.read_files().await?,
        };
        if let Some(text) = &self.change_at
            && fleet
                .change_at
                .is_some_and(|at| at <= fleet.span.start || at >= fleet.span.end)
        {
            return Err(Error::new(format!(
                "--change-at: {text} is outside the readings, which run {}",
                times(&fleet.span)
            )));
        }
        Ok((origin, fleet))
    }

    fn builder(&self, span: &Range<i64>, pace: i64, has_dates: bool) -> Result<FleetBuilder> {
        let moment =
            |text: &String| moment_within("--change-at", text, span, has_dates, &self.options);
        Ok(FleetBuilder::new(
            span.clone(),
            pace,
            self.change_at.as_ref().map(moment).transpose()?,
        ))
    }

    async fn add_token_file(
        &self,
        builder: &mut FleetBuilder,
        span: &Range<i64>,
        has_dates: bool,
    ) -> Result<()> {
        let Some(log) = self.tokens.read(None, None, &self.options).await? else {
            return Ok(());
        };
        if log.has_wall_clock != has_dates {
            return Err(Error::new(
                "only one of the power and the tokens has dates, so they cannot be lined up",
            ));
        }
        if log.span.end <= span.start || log.span.start >= span.end {
            let cause = format!(
                "the power and the tokens do not overlap in time: they run {} and {}",
                times(span),
                times(&log.span)
            );
            return Err(
                Error::new(cause).help("if a log has no time zone, set it with --time-zone")
            );
        }
        builder.add_tokens(log);
        Ok(())
    }

    /// A file of metrics may hold the engines' counters too, and is read a second time for those.
    fn read_logs(&self) -> Result<Logs> {
        let token_options = self.tokens.options(None, &self.options);
        let mut powers = Vec::new();
        let mut tokens = None::<Log>;
        for path in &self.files {
            let copy = copy_of_stream(path)?;
            let power = read_log(path, copy.as_ref(), &self.options)?;
            if power.is_of_metrics() && self.tokens.tokens.is_empty() {
                let more = read_log(path, copy.as_ref(), &token_options)?;
                match &mut tokens {
                    Some(tokens) => tokens.append(more),
                    None => tokens = Some(more),
                }
            }
            powers.push((name_of(path), power));
        }
        // An engine's page may be a file of its own.
        if powers.iter().any(|(_, log)| log.has_power()) {
            powers.retain(|(_, log)| log.has_power() || !log.is_of_metrics());
        }
        Ok(Logs { powers, tokens })
    }

    async fn read_files(&self) -> Result<(String, Fleet)> {
        let origin = match &self.files[..] {
            [one] => name_of(one),
            all => format!("{} files", all.len()),
        };
        let Logs {
            powers,
            tokens: token_metrics,
        } = self.read_logs()?;
        let trace = assemble(origin.clone(), powers, &self.options)?.into_trace()?;
        let whole = usage::span_of(&trace);
        let asked = if self.server.cuts_files() {
            self.server.window(whole.clone(), &self.options)?
        } else {
            whole.clone()
        };
        let span = asked.start.max(whole.start)..asked.end.min(whole.end);
        let nothing = || {
            Error::new(format!(
                "{origin}: no readings are in that time range; they run {}",
                times(&whole)
            ))
        };
        if span.is_empty() {
            return Err(nothing());
        }
        let mut builder = self.builder(&span, usage::pace_of(&trace), trace.has_wall_clock())?;
        if trace.span().start < whole.start || trace.span().end > whole.end {
            builder.note("Left out a few readings whose dates are far from the rest.".into());
        }
        self.add_token_file(&mut builder, &span, trace.has_wall_clock())
            .await?;
        builder.add_power(trace);
        if let Some(log) = token_metrics {
            builder.add_token_metrics(
                log,
                &self.tokens.options(None, &self.options),
                false,
                i64::MIN,
            );
        }
        let mut fleet = builder.finish().ok_or_else(nothing)?;
        fleet.notes.extend(shortfall(&asked, &fleet.span));
        Ok((origin, fleet))
    }

    /// One thread parses while the other waits for the server.
    async fn read_server(&self, session: &Session) -> Result<Fleet> {
        let of_cards = metrics::usage_selectors(&self.selectors, &session.metrics);
        session.require_power(&of_cards)?;
        let mut selectors = Vec::from_iter(
            of_cards
                .iter()
                .map(|selector| (Subject::Cards, selector.clone())),
        );
        if self.tokens.tokens.is_empty() {
            let of_tokens = tokens::selectors(&self.tokens.tokens_selector, &session.metrics);
            selectors.extend(
                of_tokens
                    .into_iter()
                    .map(|selector| (Subject::Tokens, selector)),
            );
        }
        let mut builder = self.builder(&session.span, 0, true)?;
        self.add_token_file(&mut builder, &session.span, true)
            .await?;

        let (sender, replies) = sync_channel::<Reply>(REPLIES_AHEAD);
        let card_options = self.options.clone();
        let token_options = self.tokens.options(None, &self.options);
        let parser = std::thread::spawn(move || -> std::result::Result<Option<Fleet>, Fault> {
            let mut intake = Intake::new(builder, &card_options, &token_options);
            for Reply {
                subject,
                page,
                json,
            } in replies
            {
                intake.add(subject, &json, &page)?;
            }
            intake.finish()
        });
        fetch(session, &selectors, sender).await?;
        let parsed = parser
            .join()
            .map_err(|_| Error::new("the thread that reads the replies has died"))?;
        let fleet = parsed
            .map_err(|fault| Error::new(secrets::scrub(&format!("{}: {fault}", session.name))))?;
        let mut fleet = fleet.ok_or_else(|| session.no_samples(&of_cards[0]))?;

        fleet.notes.extend(shortfall(&session.span, &fleet.span));
        if !self.tokens.tokens_selector.is_empty() && !fleet.has_tokens() {
            fleet
                .notes
                .push("--tokens-selector matches no counter in this time.".into());
        }
        for note in &mut fleet.notes {
            *note = secrets::scrub(note);
        }
        Ok(fleet)
    }
}

/// Standard input or a pipe can be read only once, so it is kept in a temporary file.
fn copy_of_stream(path: &Path) -> Result<Option<File>> {
    if path != "-" && (path.is_file() || path.is_dir()) {
        return Ok(None);
    }
    read_file(path, |source| {
        let mut copy = tempfile::tempfile()?;
        std::io::copy(source, &mut copy)?;
        Ok(Some(copy))
    })
}

fn read_log(path: &Path, copy: Option<&File>, options: &Options) -> Result<Log> {
    let content = match copy {
        Some(mut copy) => {
            let content = copy
                .rewind()
                .map_err(Fault::from)
                .and_then(|()| read::read(copy, options));
            content.map_err(|fault| refusal(&name_of(path), &fault))?
        }
        None => read_file(path, |source| read::read(source, options))?,
    };
    match content {
        Content::Log(log) => Ok(log),
        Content::Totals(_) => Err(Error::new(format!(
            "{}: this has no power readings over time",
            name_of(path)
        ))),
    }
}

/// Stops early if the parser has given up.
async fn fetch(
    session: &Session,
    selectors: &[(Subject, String)],
    parser: SyncSender<Reply>,
) -> Result<()> {
    let queries = Vec::from_iter(selectors.iter().map(|(_, selector)| selector.as_str()));
    let take = |page: &Range<i64>, replies: Vec<Vec<u8>>| {
        let mut replies = selectors.iter().zip(replies);
        replies.all(|((subject, _), json)| {
            parser
                .send(Reply {
                    subject: *subject,
                    page: page.clone(),
                    json,
                })
                .is_ok()
        })
    };
    session.fetch_together(&queries, take).await
}
