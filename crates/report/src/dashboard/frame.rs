//! What all pages share. maud escapes every value, so text from servers, nodes and users stays text.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use wattchdog_text::display::inert;

use crate::Exit;
use crate::document::STYLE;

pub const SCRIPT: &str = include_str!("live.js");
const OPENING_WORDS: [&str; 12] = [
    "a", "an", "in", "it", "its", "no", "not", "nothing", "restores", "the", "there", "this",
];
const PLACES: [(&str, &str); 8] = [
    ("/", "Overview"),
    ("/servers", "Servers"),
    ("/fleet", "Fleet"),
    ("/gpus", "GPUs"),
    ("/repairs", "Repairs"),
    ("/reliability", "Reliability"),
    ("/usage", "Usage"),
    ("/energy", "Energy"),
];

#[derive(Clone, PartialEq)]
pub enum Access {
    /// With the name that was given.
    SignedIn(String),
    SignedOut,
    /// The config has no token, so nobody can give orders.
    ReadOnly,
}

/// Who asks for a page, and at which address.
#[derive(Clone)]
pub struct Viewer {
    pub access: Access,
    /// With its query.
    pub path: String,
    /// What the viewer's last order did.
    pub confirmation: Option<String>,
    /// Differs for each rendering, so that a form that is sent twice acts once.
    pub nonce: String,
}

pub struct Page {
    pub(super) title: String,
    /// With a time, the page keeps itself current.
    pub(super) time: Option<Timestamp>,
    pub(super) main: Markup,
}

impl Viewer {
    pub(super) fn sign_in_link(&self) -> String {
        format!("/sign-in?back={}", encoded(&self.path))
    }

    /// This page's address, with one parameter of its query set.
    pub(super) fn with(&self, name: &str, value: &str) -> String {
        let (path, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let is_kept = |pair: &&str| !pair.is_empty() && pair.split('=').next() != Some(name);
        let kept = String::from_iter(
            query
                .split('&')
                .filter(is_kept)
                .map(|pair| format!("{pair}&")),
        );
        format!("{path}?{kept}{name}={}", encoded(value))
    }

    fn account(&self) -> Markup {
        html! {
            @match &self.access {
                Access::SignedIn(name) => form.account method="post" action="/sign-out" {
                    span { (inert(name)) } button.quiet { "Sign out" }
                },
                Access::SignedOut => a.account href=(self.sign_in_link()) { "Sign in" },
                Access::ReadOnly => span.account.soft title="Orders need a token_file in the config" { "Read only" },
            }
        }
    }

    /// Links to the pages before and after this one. The first is number 1.
    pub(super) fn pager(&self, number: u32, has_more: bool, labels: [&str; 2]) -> Markup {
        html! {
            @if number > 1 || has_more {
                p.pager {
                    @if number > 1 { a href=(self.with("page", &(number - 1).to_string())) rel="prev" { "← " (labels[0]) } }
                    span.soft { "Page " (number) }
                    @if has_more { a href=(self.with("page", &(number + 1).to_string())) rel="next" { (labels[1]) " →" } }
                }
            }
        }
    }

    pub(super) fn spans(&self, spans: &[&str], chosen: &str) -> Markup {
        html! {
            p.choices aria-label="Span" {
                @for span in spans { a href=(self.with("span", span)) aria-current=[(*span == chosen).then_some("true")] { (span) } }
            }
        }
    }
}

impl Page {
    pub(super) fn live(title: &str, time: Timestamp, main: Markup) -> Self {
        Self {
            title: title.into(),
            time: Some(time),
            main,
        }
    }

    pub(super) fn still(title: &str, main: Markup) -> Self {
        Self {
            title: title.into(),
            time: None,
            main,
        }
    }

    pub fn html(&self, viewer: &Viewer) -> String {
        let place = viewer.path.split('?').next();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (inert(&self.title)) " · wattchdog" }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(STYLE)) (PreEscaped(include_str!("console.css"))) }
                    script src="/live.js" defer {}
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    header {
                        a.brand href="/" { "wattchdog" }
                        form role="search" action="/search" {
                            input type="search" name="q" placeholder="Find a server, node or GPU" aria-label="Find a server, node or GPU" required;
                        }
                        (viewer.account())
                        nav { @for (path, name) in PLACES { a href=(path) aria-current=[(Some(path) == place).then_some("page")] { (name) } } }
                    }
                    @if self.time.is_some() { p #stale role="alert" hidden {} }
                    @if let Some(text) = &viewer.confirmation { p #done role="status" { (sentence(text)) } }
                    main #content { (self.main) }
                    footer {
                        "wattchdog " (env!("CARGO_PKG_VERSION"))
                        @if let Some(time) = self.time { " · as of " time { (time.strftime("%F %T UTC")) } }
                        " · " a href="/runbooks" { "Runbooks" }
                    }
                }
            }
        };
        page.into_string()
    }
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub(super) fn story_path(name: &str) -> String {
    format!("/explain?name={}", encoded(name))
}

pub(super) fn link(name: &str) -> Markup {
    html! { a href=(story_path(name)) { (inert(name)) } }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Bad,
    Unsure,
    /// It is on its way, with nobody's help.
    Busy,
    Good,
    /// Nothing is expected of it.
    Off,
}

impl Tone {
    pub fn of(exit: Exit) -> Self {
        match exit {
            Exit::Good => Self::Good,
            Exit::CouldNotTell => Self::Unsure,
            Exit::Bad | Exit::Unusable => Self::Bad,
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Unsure => "unsure",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Off => "off",
        }
    }

    pub fn badge(self, text: &str) -> Markup {
        html! { span class={ "badge " (self.class()) } { (inert(text)) } }
    }
}

pub(super) fn moment(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%-d %b %R UTC")) } }
}

/// A message as a sentence of its own, with what it has in backticks as code. A name at its start keeps its case.
pub(super) fn sentence(text: &str) -> Markup {
    let mut text = inert(text);
    if OPENING_WORDS.contains(&text.split(' ').next().unwrap_or_default()) {
        text[..1].make_ascii_uppercase();
    }
    if !text.ends_with(['.', '!', '?', '…']) {
        text.push('.');
    }
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}
