//! Reads all that `usage` needs: the cards' power, utilisation and memory, and the engines' tokens.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use wattchdog_adapters::secrets;
use wattchdog_energy::Fault;
use wattchdog_energy::read::{self, Content, Options, metrics, tokens};
use wattchdog_energy::trace::TokenLog;
use wattchdog_energy::usage::{self, Fleet, FleetBuilder, Intake, Question, Subject};
use wattchdog_report::usage::Statement;

use super::args::{Server, moment_within};
use super::server::Session;
use super::tokens::TokenFlags;
use super::{from_files, name_of, read_file, refusal, times};
use crate::error::{Error, Result};
use crate::settings::Time;

pub const USUAL_SPAN: Duration = Duration::from_secs(7 * 86_400);
/// So many replies may wait to be parsed while the next is fetched.
const REPLIES_AHEAD: usize = 3;

pub struct Sources {
    pub files: Vec<PathBuf>,
    pub server: Server,
    pub selectors: Vec<String>,
    pub tokens: TokenFlags,
    pub options: Options,
    pub change_at: Option<String>,
}

struct Reply {
    subject: Subject,
    page: Range<i64>,
    json: Vec<u8>,
}

impl Sources {
    pub async fn statement(mut self, question: Question) -> Result<Statement> {
        self.options = question.reading(self.options);
        if self.server.prometheus.is_some() && self.server.start.is_none() {
            self.server.since.get_or_insert(Time(USUAL_SPAN));
        }
        let (origin, fleet) = match Session::open(&self.server, &self.options).await? {
            Some(session) => (session.name.clone(), self.read_server(&session).await?),
            None => self.read_files().await?,
        };
        if let Some(text) = &self.change_at
            && fleet.change_at.is_some_and(|at| at <= fleet.span.start || at >= fleet.span.end)
        {
            return Err(Error::new(format!(
                "--change-at: {text} is outside the readings, which run {}",
                times(&fleet.span)
            )));
        }
        Ok(Statement::of(origin, fleet, question, self.options.zone))
    }

    fn builder(&self, span: &Range<i64>, has_dates: bool) -> Result<FleetBuilder> {
        let moment = |text: &String| moment_within("--change-at", text, span, has_dates, &self.options);
        Ok(FleetBuilder::new(span.clone(), self.change_at.as_ref().map(moment).transpose()?))
    }

    async fn add_token_file(
        &self,
        builder: &mut FleetBuilder,
        span: &Range<i64>,
        has_dates: bool,
    ) -> Result<()> {
        let Some(log) = self.tokens.read(None, None, &self.options).await? else { return Ok(()) };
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
            return Err(Error::new(cause).help("--time-zone gives the zone of times that name none"));
        }
        builder.add_tokens(log, i64::MIN);
        Ok(())
    }

    async fn read_files(&self) -> Result<(String, Fleet)> {
        let input = from_files(&self.files, &self.options)?;
        let origin = input.origin.clone();
        let has_pages = input.formats.iter().any(|format| format == read::PAGES);
        let trace = input.into_trace()?;
        let whole = usage::span_of(&trace);
        let span = if self.server.cuts_files() {
            self.server.window(whole.clone(), &self.options)?
        } else {
            whole.clone()
        };
        let span = span.start.max(whole.start)..span.end.min(whole.end);
        let nothing =
            || Error::new(format!("{origin}: no readings are in that time; they run {}", times(&whole)));
        if span.is_empty() {
            return Err(nothing());
        }
        let mut builder = self.builder(&span, trace.has_wall_clock())?;
        if trace.span().start < whole.start || trace.span().end > whole.end {
            builder.note("Left out a few readings whose dates are far from the rest.".into());
        }
        self.add_token_file(&mut builder, &span, trace.has_wall_clock()).await?;
        builder.add_power(trace).map_err(|fault| refusal(&origin, &fault))?;
        if has_pages && self.tokens.tokens.is_none() {
            self.add_tokens_of_pages(&mut builder)?;
        }
        let fleet = builder.finish().ok_or_else(nothing)?;
        Ok((origin, fleet))
    }

    /// Exporters' and engines' pages may be saved in the same files.
    fn add_tokens_of_pages(&self, builder: &mut FleetBuilder) -> Result<()> {
        let options = self.tokens.options(None, &self.options);
        let mut all = None::<read::Log>;
        for path in self.files.iter().filter(|path| *path != "-") {
            let content = read_file(path, |source| Ok(read::read(source, &options).ok()))?;
            match (content, &mut all) {
                (Some(Content::Log(log)), _) if log.format != read::PAGES => {}
                (Some(Content::Log(log)), Some(all)) => all.append(log),
                (Some(Content::Log(log)), None) => all = Some(log),
                _ => {}
            }
        }
        match all.filter(|log| !log.is_empty()).map(|log| TokenLog::assemble(log, &options)) {
            Some(Ok(log)) => builder.add_tokens(log, i64::MIN),
            Some(Err(fault)) => builder
                .note(format!("The token counts of {} were left out: {fault}.", name_of(&self.files[0]))),
            None => {}
        }
        Ok(())
    }

    /// One thread parses while the other waits for the server.
    async fn read_server(&self, session: &Session) -> Result<Fleet> {
        let of_cards = metrics::usage_selectors(&self.selectors, &session.metrics);
        session.require_power(&of_cards)?;
        let mut selectors =
            Vec::from_iter(of_cards.iter().map(|selector| (Subject::Cards, selector.clone())));
        if self.tokens.tokens.is_none() {
            let of_tokens = tokens::output_selectors(&self.tokens.tokens_selector, &session.metrics);
            selectors.extend(of_tokens.into_iter().map(|selector| (Subject::Tokens, selector)));
        }
        let mut builder = self.builder(&session.span, true)?;
        self.add_token_file(&mut builder, &session.span, true).await?;

        let (sender, replies) = sync_channel::<Reply>(REPLIES_AHEAD);
        let card_options = self.options.clone();
        let token_options = self.tokens.options(None, &self.options);
        let parser = std::thread::spawn(move || -> std::result::Result<Option<Fleet>, Fault> {
            let mut intake = Intake::new(builder, &card_options, &token_options);
            for Reply { subject, page, json } in replies {
                intake.add(subject, &json, &page)?;
            }
            intake.finish()
        });
        fetch(session, &selectors, sender).await?;
        let parsed = parser.join().map_err(|_| Error::new("the thread that reads the replies has died"))?;
        let fleet =
            parsed.map_err(|fault| Error::new(secrets::scrub(&format!("{}: {fault}", session.name))))?;
        let mut fleet = fleet.ok_or_else(|| session.no_samples(&of_cards[0]))?;

        fleet.notes.extend(session.shortfall(&fleet.span));
        if !self.tokens.tokens_selector.is_empty() && !fleet.has_tokens() {
            fleet.notes.push("--tokens-selector matches no counter in this time.".into());
        }
        for note in &mut fleet.notes {
            *note = secrets::scrub(note);
        }
        Ok(fleet)
    }
}

/// Stops early if the parser has given up.
async fn fetch(session: &Session, selectors: &[(Subject, String)], parser: SyncSender<Reply>) -> Result<()> {
    let queries = Vec::from_iter(selectors.iter().map(|(_, selector)| selector.as_str()));
    let take = |page: &Range<i64>, replies: Vec<Vec<u8>>| {
        let mut replies = selectors.iter().zip(replies);
        replies.all(|((subject, _), json)| {
            parser.send(Reply { subject: *subject, page: page.clone(), json }).is_ok()
        })
    };
    session.fetch_together(&queries, take).await
}
