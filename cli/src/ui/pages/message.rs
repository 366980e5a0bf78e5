//! One message: what has happened to it, its payload and its headers.

use std::time::SystemTime;

use axum::http::StatusCode;
use maud::{Markup, Render, html};
use tickwheel::queue::{Ending, MessageId};

use super::parts::{asking, badge, button, crumbs, empty, exact_moment};
use super::{Page, lists, payload};
use crate::error::Result;
use crate::escape;
use crate::show::Found;
use crate::ui::find::{self, of_any};
use crate::ui::link::Link;
use crate::ui::server::Site;
use crate::ui::words::{self, counted};

pub fn page(site: &Site, link: &Link) -> Result<Page> {
    let (watched, id) = (site.monitor.queue(&link.need::<String>("queue")?)?, link.need("id")?);
    let (queue, title) = (&*watched.name, format!("Message {id}"));
    let found = match find::by_id(&site.monitor, &watched, id)? {
        (Some(found), _) => found,
        (None, is_certain) => {
            let has_history =
                watched.known().reading.as_ref().is_some_and(|it| it.stats.history.is_some());
            let body = html! {
                (crumbs(Some(queue)))
                div.heading { h1 { (title) } }
                section.card { (missing(is_certain, has_history)) }
            };
            return Ok(Page { status: StatusCode::NOT_FOUND, ..Page::live(title, body) });
        }
    };
    let key = of_any!(&found, |it| it.key());
    let body = html! {
        (crumbs(Some(queue)))
        div.heading {
            h1 { @match key {
                Some(key) => { (words::start(key, 100)) " " span.faint { "#" (id.to_string()) } }
                None => (title),
            } }
            (badge(&found.state()))
            @if site.allows_changes { div #actions .actions { (actions(&found, queue, id)) } }
        }
        div #story .pair {
            div { section.card { header { h2 { "Timeline" } } (timeline(&found, queue)) } }
            div.stack {
                (payload::section(of_any!(&found, |it| it.payload()).map_or(&[], Vec::as_slice)))
                section.card { header { h2 { "Details" } } (details(&found)) }
                (headers(&found))
            }
        }
    };
    Ok(Page::live(title, body))
}

fn missing(is_certain: bool, has_history: bool) -> Markup {
    match (is_certain, has_history) {
        (false, _) => empty(
            "Not found so far",
            "It is not live, nor among the dead letters that have been read.",
        ),
        (true, true) => empty(
            "This queue has no such message",
            "It may have ended before the start of the history.",
        ),
        (true, false) => empty(
            "This queue has no such message",
            html! {
                "It may have ended. To keep those, open the queue with " code { ".history(span)" } " on its builder."
            },
        ),
    }
}

fn actions(found: &Found, queue: &str, id: MessageId) -> Markup {
    let action = |verb: &str| Link::action(verb, queue).with("id", id);
    match found {
        Found::Live(message) => lists::buttons(message, action, true),
        Found::Dead(_) => {
            html! { (button("Resend", &action("resend"))) (asking("Delete", &action("delete"))) }
        }
        Found::Finished(_) => html! {},
    }
}

fn event(tone: &str, title: impl Render, time: SystemTime, more: Markup) -> Markup {
    html! { li { span class={ "dot " (tone) } {} strong { (title) } p { (exact_moment(time)) } (more) } }
}

fn timeline(found: &Found, queue: &str) -> Markup {
    let (sent, first_due, failures, letter, last_error) = of_any!(found, |it| (
        it.sent_at(),
        it.first_due(),
        it.failures(),
        it.resent_from(),
        it.last_error()
    ));
    let error = |text: Option<&str>| {
        html! {
            @if let Some(text) = text { pre.error { code { (payload::lines(text)) } } }
        }
    };
    // An earlier release kept only the last error, and a postponement may leave one.
    let loose_error =
        error(last_error.filter(|_| failures.last().and_then(|it| it.error()) != last_error));
    let (tone, title, time) = last_event(found);
    // For a message that waits for its first attempt, the last event says it.
    let is_waiting = matches!(found, Found::Live(it) if it.leased_until().is_none());
    let first_due = first_due.filter(|&due| due < time || due == time && !is_waiting);
    let unkept = failures.first().map_or(0, |first| first.attempt().saturating_sub(1));
    html! {
        ol.timeline {
            @if let Some(sent) = sent {
                (event("", "Sent", sent, html! { @if let Some(id) = letter {
                    p { "From " a href=(Link::message(queue, id)) { "dead letter #" (id.to_string()) } }
                } }))
            }
            @if let Some(due) = first_due { (event("", "First fell due", due, html! {})) }
            @if unkept > 0 {
                li { span.dot {} span.faint { (counted(unkept.into(), "earlier attempt")) ", not kept" } }
            }
            @for failure in failures {
                (event("warn", html! {
                    "Attempt " (failure.attempt()) " failed"
                    @if !failure.process().is_empty() {
                        span.faint { " on " (escape::text(failure.process())) }
                    }
                }, failure.time(), error(failure.error())))
            }
            (event(tone, title, time, loose_error))
        }
    }
}

/// Where the message stands: a tone, the words, and their time.
fn last_event(found: &Found) -> (&'static str, String, SystemTime) {
    let attempt = of_any!(found, |it| u64::from(it.attempts()));
    match found {
        Found::Live(message) => match message.leased_until() {
            Some(end) => {
                ("info", format!("Attempt {attempt} is under way, and its lease ends"), end)
            }
            None if find::state(message) == "ready" => (
                "info",
                "Due, and waits for a consumer, its chain or a limit".into(),
                message.due(),
            ),
            None => ("ahead", format!("Attempt {} falls due", attempt + 1), message.due()),
        },
        Found::Dead(letter) => ("bad", format!("Died: {}", letter.reason()), letter.died_at()),
        Found::Finished(message) => match message.ending() {
            Ending::Acknowledged => {
                ("good", format!("Attempt {attempt} was acknowledged"), message.ended_at())
            }
            ending => ("", format!("Was {ending}"), message.ended_at()),
        },
    }
}

fn details(found: &Found) -> Markup {
    let (id, key, group, chain, slot, attempts) =
        of_any!(found, |it| (it.id(), it.key(), it.group(), it.chain(), it.slot(), it.attempts()));
    let recurrence = if let Found::Live(message) = found { message.recurrence() } else { None };
    html! {
        dl.facts {
            dt { "Id" } dd { (id.to_string()) }
            @if let Some(key) = key {
                dt { "Key" } dd {
                    a href=(Link::to("/search").with("q", key)) title="Find all with this key" {
                        (escape::text(key))
                    }
                }
            }
            dt { "Attempts" } dd { (attempts) }
            @if let Some(group) = group { dt { "Group" } dd { (escape::text(group)) } }
            @if let Some(chain) = chain { dt { "Chain" } dd { (escape::text(chain)) } }
            @if let Some(recurrence) = recurrence {
                dt { "Recurrence" } dd { (escape::text(recurrence.to_string())) }
            }
            @if let Some(slot) = slot { dt { "Slot" } dd { (exact_moment(slot)) } }
        }
    }
}

fn headers(found: &Found) -> Markup {
    let headers = of_any!(found, |it| Vec::from_iter(it.headers()));
    html! {
        section.card {
            header { h2 { "Headers" } @if headers.is_empty() { span.faint { "None" } } }
            @if !headers.is_empty() {
                dl.facts {
                    @for (name, value) in headers {
                        dt { (escape::text(name)) } dd.mono { (escape::text(value)) }
                    }
                }
            }
        }
    }
}
