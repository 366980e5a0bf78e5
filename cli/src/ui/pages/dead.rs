//! A queue's dead letters: summed up by error, and listed from the newest.

use std::time::UNIX_EPOCH;

use maud::{Markup, html};
use tickwheel::queue::MessageId;

use super::lists::{Listing, PAGE_LEN};
use super::parts::{asking, button, cell, count_cell, empty, moment, row_id, text_cell};
use crate::error::{Error, Result};
use crate::ui::census::{Cause, Census, Letter};
use crate::ui::find;
use crate::ui::words::{counted, number};

const MAX_CAUSES: usize = 8;

/// What the list is sorted by. It stays good when the letter has gone.
fn place(letter: &Letter) -> (u128, MessageId) {
    (letter.died.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(), letter.id)
}

pub fn list(it: &Listing<'_>) -> Result<Markup> {
    let read = |text: &str| {
        text.split_once('_').and_then(|(time, id)| time.parse().ok().zip(id.parse().ok()))
    };
    let bad = || Error::Invalid("the address has a bad `after`".into());
    let after = it.link.get("after").map(|text| read(text).ok_or_else(bad)).transpose()?;
    let (census, cause) =
        (find::census(it.watched, it.queue, find::deadline())?, it.link.get("cause"));

    let letters =
        census.letters().filter(|letter| cause.is_none_or(|cause| *letter.cause == *cause));
    let mut letters =
        Vec::from_iter(letters.filter(|letter| after.is_none_or(|after| place(letter) < after)));
    letters.sort_by_key(|letter| (letter.died, letter.id));
    let shown = Vec::from_iter(letters.iter().rev().take(PAGE_LEN));
    let next = shown.last().filter(|_| letters.len() > PAGE_LEN).map(|last| place(last));
    let rows = html! {
        @for letter in shown {
            tr id={ "m" (letter.id.to_string()) } {
                (it.name(letter.id, letter.key.as_deref()))
                (cell("Died", "", moment(letter.died)))
                (cell("Reason", "", letter.reason.to_string()))
                (count_cell("Attempts", letter.attempts.into()))
                (text_cell("Error", "error", Some(&*letter.cause)))
                (it.actions(button("Resend", &it.action("resend").with("id", letter.id))))
            }
        }
    };
    let titles = ["Message", "Died", "Reason", "#Attempts", "Error", ""];
    let if_empty = match cause {
        Some(_) => empty("None has this error", "They have been resent or deleted."),
        None => empty(
            "No dead letters",
            "A message that is rejected, expires or runs out of attempts is kept here.",
        ),
    };
    Ok(html! {
        @if census.len() > 0 { (summary(it, &census, cause)) }
        (it.page(&titles, rows, next.map(|(time, id)| format!("{time}_{id}")), if_empty))
    })
}

fn summary(it: &Listing<'_>, census: &Census, chosen: Option<&str>) -> Markup {
    let (causes, all) = (census.causes(), it.link.without(&["after", "cause"]));
    let others = causes.iter().skip(MAX_CAUSES).map(|cause| cause.count).sum();
    let action =
        |verb| chosen.iter().fold(it.action(verb), |link, cause| link.with("cause", cause));
    let which = if chosen.is_some() { "these" } else { "all" };
    html! {
        div #summary {
            div.toolbar {
                span {
                    strong { "By error" }
                    @if chosen.is_some() { " · " a href=(all.at("list")) { "Show all" } }
                    @if !census.is_whole() {
                        " · Of the oldest " (number(census.len() as u64)) @if !census.is_full() {
                            " so far. Reading on…"
                        }
                    }
                }
                @if it.site.allows_changes {
                    div.actions {
                        (asking(&format!("Resend {which}"), &action("resend-dead")))
                        (asking(&format!("Delete {which}"), &action("purge-dead")))
                    }
                }
            }
            ul.causes {
                @for Cause { text, count, newest } in causes.iter().take(MAX_CAUSES) {
                    li id=(row_id(text)) {
                        a href=(all.with("cause", text).at("list")) aria-current=[(chosen == Some(text)).then_some("true")] {
                            strong { (number(*count)) }
                            progress value=(count) max=(census.len()) aria-hidden="true" {}
                            span.cause { (&**text) }
                            span.faint { "last " (moment(*newest)) }
                        }
                    }
                }
                @if others > 0 {
                    li.faint {
                        (number(others)) " more, with " (counted((causes.len() - MAX_CAUSES) as u64, "other error"))
                    }
                }
            }
        }
    }
}
