//! What all pages share. maud escapes every value, so text from servers, nodes and users stays text.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use wattchdog_text::display::inert;

use crate::Exit;
use crate::document::STYLE;

pub const SCRIPT: &str = include_str!("live.js");
const PLACES: [(&str, &str); 5] = [
    ("/", "Overview"),
    ("/servers", "Servers"),
    ("/fleet", "Fleet"),
    ("/gpus", "GPUs"),
    ("/energy", "Energy"),
];

/// `place` is the path in the menu. With a time, the page keeps itself current.
pub(super) fn page(title: &str, place: &str, time: Option<Timestamp>, main: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (inert(title)) " · wattchdog" }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("dashboard.css"))) }
                script src="/live.js" defer {}
            }
            body {
                nav {
                    b { "wattchdog" }
                    @for (path, name) in PLACES { a href=(path) aria-current=[(path == place).then_some("page")] { (name) } }
                    form action="/explain" { input type="search" name="name" placeholder="Server, node or GPU" aria-label="Server, node or GPU" required; }
                }
                @if time.is_some() { p #stale .caveat role="alert" hidden { "The service does not answer, so this page is out of date." } }
                main { (main) }
                footer { "wattchdog " (env!("CARGO_PKG_VERSION")) @if let Some(time) = time { " · as of " (time.strftime("%F %T UTC")) } }
            }
        }
    };
    page.into_string()
}

pub fn failure(why: &str) -> String {
    page(
        "Not done",
        "",
        None,
        &html! { h2 { "That did not work." } p role="alert" { (inert(why)) } },
    )
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub(super) fn link(name: &str) -> Markup {
    html! { a href={ "/explain?name=" (encoded(name)) } { (inert(name)) } }
}

pub(super) fn tone(exit: Exit) -> &'static str {
    match exit {
        Exit::Good => "good",
        Exit::CouldNotTell => "unsure",
        Exit::Bad | Exit::Unusable => "bad",
    }
}

/// `path` ends where the cursor goes.
pub(super) fn next(path: &str, cursor: Option<&String>) -> Markup {
    html! { @if let Some(cursor) = cursor { p { a href={ (path) "after=" (encoded(cursor)) } rel="next" { "Next page" } } } }
}

/// A form that is folded away. The token is typed in, so no other site's page can send one for the user.
pub(super) fn order(verb: &str, label: &str, meaning: &str, fields: &Markup) -> Markup {
    html! {
        details id=(verb.replace('/', "-")) {
            summary { (label) }
            form method="post" action={ "/orders/" (verb) } {
                p { (inert(meaning)) }
                (fields)
                label { "Reason" input name="reason" required maxlength="1000"; }
                label { "Your name" input name="by" autocomplete="username" maxlength="100"; }
                label { "Token" input name="token" type="password" autocomplete="current-password" required; }
                button { (label) }
            }
        }
    }
}

/// `name` is `None` for the whole fleet.
pub(super) fn arming(name: Option<&str>, is_disarmed: bool) -> Markup {
    let (named, whom) = (
        html! { @if let Some(name) = name { input type="hidden" name="name" value=(name); } },
        name.unwrap_or("the whole fleet"),
    );
    let length = html! { (named) label { "For" input name="for" value="1h" required; } };
    html! {
        (order("disarm", "Disarm", &format!("Stops probes, restores and terminations of {whom} for a while."), &length))
        @if is_disarmed { (order("arm", "Arm", &format!("Ends the stand-down of {whom}, and allows restores again."), &named)) }
    }
}
