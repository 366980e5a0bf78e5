//! A queue's lists, a page at a time. That of the dead letters is in [`dead`].

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};
use tickwheel::queue::{Limit, MessageId, QueueStats};

use super::dead;
use super::parts::{
    asking, badge, button, cell, count_cell, empty, exact_moment, moment, row_id, sentence, table,
    text_cell,
};
use crate::error::{Error, Result};
use crate::store::Queue;
use crate::ui::find::{self, Live};
use crate::ui::link::Link;
use crate::ui::monitor::Watched;
use crate::ui::server::Site;
use crate::ui::words::{self, number};
use crate::{escape, limits, series, time};

pub const PAGE_LEN: usize = 25;

/// What a list is made from.
pub struct Listing<'a> {
    pub site: &'a Site,
    pub watched: &'a Watched,
    pub queue: &'a Queue,
    pub stats: QueueStats,
    pub link: &'a Link,
    list: &'a str,
}

type Maker = fn(&Listing<'_>) -> Result<Markup>;

/// A list's name in a URL, its title, and what makes it.
const LISTS: [(&str, &str, Maker); 6] = [
    ("waiting", "Waiting", waiting),
    ("leased", "Leased", leased),
    ("dead", "Dead", dead::list),
    ("finished", "Finished", finished),
    ("series", "Series", all_series),
    ("groups", "Groups", groups),
];

pub fn section(site: &Site, watched: &Watched, link: &Link) -> Result<Markup> {
    let list = link.get("list").unwrap_or("waiting");
    let (.., make) = (LISTS.iter().find(|(name, ..)| *name == list))
        .ok_or_else(|| Error::Invalid("the address has a bad `list`".into()))?;
    let stats = watched.known().reading.as_ref().map(|it| it.stats).unwrap_or_default();
    let made = site
        .monitor
        .open(watched)
        .and_then(|queue| make(&Listing { site, watched, queue, stats, link, list }));
    let content = match made {
        Err(error @ Error::Invalid(_)) => return Err(error),
        made => made.unwrap_or_else(|error| empty("No list", sentence(&words::cause(error)))),
    };
    let counts = [stats.ready + stats.held + stats.delayed, stats.leased, stats.dead];
    let start = link.without(&["after", "from", "cause"]);
    Ok(html! {
        section #list .card aria-label="Lists" {
            nav.tabs aria-label="Lists" { @for (index, (name, title, _)) in LISTS.iter().enumerate() {
                a href=(start.with("list", name).at("list")) aria-current=[(*name == list).then_some("page")] {
                    (title) @if let Some(&count) = counts.get(index).filter(|&&it| it > 0) {
                        span { (number(count)) }
                    }
                }
            } }
            (content)
        }
    })
}

impl Listing<'_> {
    /// An action that comes back to this list.
    pub fn action(&self, verb: &str) -> Link {
        Link::action(verb, &self.watched.name).with("list", self.list)
    }

    pub fn actions(&self, buttons: Markup) -> Markup {
        html! { td.do { @if self.site.allows_changes { div.actions { (buttons) } } } }
    }

    /// The cell that names a message, and leads to it.
    pub fn name(&self, id: MessageId, key: Option<&str>) -> Markup {
        name(&self.watched.name, id, key)
    }

    /// A table with its pager, or else what to say of an empty list.
    pub fn page(
        &self,
        titles: &[&str],
        rows: Markup,
        next: Option<impl Display>,
        if_empty: Markup,
    ) -> Markup {
        let is_first = self.link.get("after").or(self.link.get("from")).is_none();
        let first = self.link.without(&["after", "from"]);
        html! {
            @if !rows.0.is_empty() {
                (table(titles, rows))
            } @else if is_first && next.is_none() {
                (if_empty)
            } @else {
                (empty("Nothing is left on this page", "What was here has moved on."))
            }
            @if !is_first || next.is_some() {
                nav #pager .pager aria-label="Pages" {
                    @if !is_first { a.button href=(first.at("list")) { "First page" } }
                    @if let Some(next) = next {
                        a.button rel="next" href=(first.with("after", next).at("list")) { "Next page" }
                    }
                }
            }
        }
    }
}

pub fn name(queue: &str, id: MessageId, key: Option<&str>) -> Markup {
    html! {
        th.message scope="row" {
            a href=(Link::message(queue, id)) {
                @if let Some(key) = key { span.key { (words::start(key, 200)) } " " }
                span.id.faint[key.is_some()] { "#" (id.to_string()) }
            }
        }
    }
}

/// What tells most about a message: its last error, or else its payload.
fn gist(error: Option<&str>, payload: Option<&Vec<u8>>) -> Markup {
    match error {
        Some(_) => text_cell("Last error", "error", error),
        None => text_cell("Payload", "mono", payload),
    }
}

const GIST: &str = "Last error, or payload";

/// What can be done with a live message. `action` gives the link for a verb.
pub fn buttons(message: &Live, action: impl Fn(&str) -> Link, has_all: bool) -> Markup {
    let (state, action) = (find::state(message), |verb| action(verb).with("id", message.id()));
    html! {
        @if state != "leased" {
            @if state != "ready" { (button("Run now", &action("run"))) }
            @if has_all { (asking("Reschedule", &action("reschedule"))) }
            @if series::key(message).is_some() { (asking("Skip", &action("skip"))) }
            @if has_all || series::key(message).is_none() { (asking("Cancel", &action("cancel"))) }
        }
    }
}

fn waiting(it: &Listing<'_>) -> Result<Markup> {
    // A bound keeps the sum within what a time can be.
    let from = it
        .link
        .read::<u64>("from")?
        .map(|millis| UNIX_EPOCH + Duration::from_millis(millis.min(1 << 48)));
    let page = match from {
        Some(time) => it.queue.list_from(time, PAGE_LEN)?,
        None => it.queue.list(it.link.read("after")?, PAGE_LEN)?,
    };
    let rows = html! {
        @for message in &page.items {
            tr id={ "m" (message.id().to_string()) } {
                (it.name(message.id(), message.key()))
                (cell("State", "", badge(find::state(message))))
                (cell("Due", "", moment(message.due())))
                (count_cell("Attempts", message.attempts().into()))
                (gist(message.last_error(), message.payload()))
                (it.actions(buttons(message, |verb| it.action(verb), false)))
            }
        }
    };
    let advice = html! {
        "To send a message by hand, run " code { "tickwheel send QUEUE hello --after 5m" } "."
    };
    Ok(html! {
        @if let Some(time) = from { p.toolbar { span { "From the messages due " (exact_moment(time)) } } }
        (it.page(&["Message", "State", "Due", "#Attempts", GIST, ""], rows, page.next, empty("Nothing waits", advice)))
    })
}

fn leased(it: &Listing<'_>) -> Result<Markup> {
    let page = it.queue.list_leased(it.link.read("after")?, PAGE_LEN)?;
    let rows = html! {
        @for message in &page.items {
            tr id={ "m" (message.id().to_string()) } {
                (it.name(message.id(), message.key()))
                (cell("Due", "", moment(message.due())))
                (cell("Lease ends", "", message.leased_until().map(moment).unwrap_or_default()))
                (count_cell("Attempt", message.attempts().into()))
                (gist(message.last_error(), message.payload()))
            }
        }
    };
    let if_empty =
        empty("No consumer holds a message", "A message shows here while a handler works on it.");
    Ok(it.page(&["Message", "Due", "Lease ends", "#Attempt", GIST], rows, page.next, if_empty))
}

fn finished(it: &Listing<'_>) -> Result<Markup> {
    let page = it.queue.list_history(it.link.read("after")?, PAGE_LEN)?;
    let rows = html! {
        @for message in &page.items {
            tr id={ "m" (message.id().to_string()) } {
                (it.name(message.id(), message.key()))
                (cell("Ending", "", badge(&message.ending().to_string())))
                (cell("Ended", "", moment(message.ended_at())))
                (count_cell("Attempts", message.attempts().into()))
                (gist(message.last_error(), message.payload()))
            }
        }
    };
    let if_empty = match it.stats.history {
        Some(span) => empty(
            "Nothing has finished lately",
            format!("A message that ends is kept for {}.", time::rough(span)),
        ),
        None => empty(
            "This queue keeps no history",
            html! {
                "To keep what has ended, open it with " code { ".history(span)" } " on its builder."
            },
        ),
    };
    Ok(it.page(&["Message", "Ending", "Ended", "#Attempts", GIST], rows, page.next, if_empty))
}

fn all_series(it: &Listing<'_>) -> Result<Markup> {
    let page = it.queue.list_series(it.link.read("after")?, PAGE_LEN)?;
    let rows = html! {
        @for message in &page.items {
            tr id=(row_id(message.key().unwrap_or_default())) {
                (it.name(message.id(), message.key()))
                (cell("State", "", badge(find::state(message))))
                (cell("Next due", "", moment(message.due())))
                (text_cell("Recurrence", "mono", message.recurrence().map(|it| it.to_string())))
                (it.actions(buttons(message, |verb| it.action(verb), false)))
            }
        }
    };
    let if_empty = empty(
        "No series",
        html! { "A service starts one with " code { "queue.recur(key, payload, recurrence)" } "." },
    );
    Ok(it.page(&["Series", "State", "Next due", "Recurrence", ""], rows, page.next, if_empty))
}

fn groups(it: &Listing<'_>) -> Result<Markup> {
    let page = it.queue.list_groups(it.link.read("after")?, PAGE_LEN)?;
    let rows = html! {
        @for group in &page.items {
            tr id=(row_id(&group.name)) {
                th.message scope="row" { span.key { (escape::text(&group.name)) } }
                (count_cell("Waiting", group.waiting))
                (count_cell("Leased", group.leased))
                (cell("Limit", "wide", html! {
                    span.faint[!group.has_own_limit] { (limits::describe(group.limit)) }
                    @if group.has_own_limit { " " (badge("its own")) }
                }))
                (it.actions(asking("Set limit", &it.action("limit").with("group", &group.name))))
            }
        }
    };
    let if_empty = empty(
        "No group has messages",
        html! {
            "Send with " code { ".group(name)" } ", so that one slow receiver delays no other."
        },
    );
    Ok(html! {
        @if it.site.allows_changes || it.stats.group_limit != Limit::new() {
            div.toolbar {
                span { "For each group without its own: " strong { (limits::describe(it.stats.group_limit)) } }
                @if it.site.allows_changes { (asking("Change", &it.action("limit"))) }
            }
        }
        (it.page(&["Group", "#Waiting", "#Leased", "Limit", ""], rows, page.next, if_empty))
    })
}
