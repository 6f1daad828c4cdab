//! The pages that read nothing from the store: signing in, a failure, and the runbooks.

use maud::{PreEscaped, html};
use pulldown_cmark::{Event, Parser, Tag, TextMergeStream};
use wattchdog_text::display::inert;

use super::frame::{Access, Page, Viewer, sentence};

const RUNBOOKS: &str = include_str!("runbooks.md");

pub fn sign_in(viewer: &Viewer, back: &str, name: &str, failure: Option<&str>) -> Page {
    let main = html! {
        h2 { "Sign in" }
        @if viewer.access == Access::ReadOnly {
            p { "This service has no token, so it takes no orders. Set token_file in its config." }
        } @else {
            form #sign-in .order method="post" action="/sign-in" {
                p { "The token is in the file that the config's token_file names. Your name goes into the history of each order that you give." }
                @if let Some(why) = failure { p.failure role="alert" { (inert(why)) } }
                input type="hidden" name="back" value=(back);
                label { "Your name" input name="name" value=(name) autocomplete="username" maxlength="100" required autofocus; }
                label { "Token" input name="token" type="password" autocomplete="current-password" required; }
                button { "Sign in" }
            }
        }
    };
    Page::still("Sign in", main)
}

pub fn failure(title: &str, why: &str) -> Page {
    let main = html! {
        h2 { (title) }
        p role="alert" { (sentence(why)) }
        p { a href="/" { "Go to the overview" } }
    };
    Page::still(title, main)
}

/// Each heading's id is its text in lower case, as alerts link to it.
pub fn runbooks() -> Page {
    let mut events = Vec::from_iter(TextMergeStream::new(Parser::new(RUNBOOKS)));
    for place in 1..events.len() {
        if let [Event::Start(Tag::Heading { id, .. }), Event::Text(text)] =
            &mut events[place - 1..=place]
        {
            *id = Some(text.to_lowercase().into());
        }
    }
    let mut text = String::new();
    pulldown_cmark::html::push_html(&mut text, events.into_iter());
    Page::still("Runbooks", html! { article { (PreEscaped(text)) } })
}
