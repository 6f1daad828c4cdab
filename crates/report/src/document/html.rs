//! A document as one page that loads nothing and runs nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use wattchdog_text::display::inert;

use super::{Block, Document, Table, states, svg};

impl Document {
    pub fn html(&self) -> String {
        standalone(&self.title, &blocks(&self.blocks))
    }
}

pub(crate) fn standalone(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (inert(title)) }
                style { (PreEscaped(super::STYLE)) }
            }
            body {
                header { h1 { (inert(title)) } }
                main { (body) }
                footer { "wattchdog " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

pub(crate) fn blocks(all: &[Block]) -> Markup {
    html! {
        @for block in all {
            @match block {
                Block::Answer(lines) => div.answer {
                    @for (at, line) in lines.iter().enumerate() {
                        @if at == 0 { h2 { (inert(line)) } } @else { p { (inert(line)) } }
                    }
                },
                Block::Lines(lines) => @for line in lines { p { (inert(line)) } },
                Block::Caveat(text) => p.caveat { (inert(text)) },
                Block::Heading(text) => h3 { (inert(text)) },
                Block::Facts(facts) => dl { @for (name, text) in facts { dt { (name) } dd { (inert(text)) } } },
                Block::Table(content) => (table(content)),
                Block::Chart(chart) => (svg::chart(chart)),
                Block::HeatMap(map) => (svg::heat_map(map)),
                Block::Raw(title, text) => details {
                    summary { (title) }
                    pre { @for line in text.lines() { (inert(&line.replace('\t', "  "))) "\n" } }
                },
                Block::PageOnly(inner) => (blocks(inner)),
                Block::TerminalOnly(_) => {},
                Block::Actions(actions) => ol.actions {
                    @for action in actions {
                        li {
                            h4 { span { (inert(&action.title)) } b { (inert(&action.worth)) } }
                            p { (inert(&action.fix)) }
                            p.evidence { (inert(&action.evidence)) " Device ids: " (inert(&action.devices)) "." }
                        }
                    }
                },
                Block::Bars(bars) => (states::bars(bars)),
                Block::StateMap(map) => (states::map(map)),
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        div.table tabindex="0" {
            table {
                thead { tr {
                    @for (at, name) in table.head.iter().enumerate() {
                        th.figure[at >= table.words] scope="col" { (inert(name)) }
                    }
                } }
                tbody {
                    @for row in &table.rows {
                        tr { @for (at, cell) in row.iter().enumerate() { td.figure[at >= table.words] { (inert(cell)) } } }
                    }
                }
            }
        }
    }
}
