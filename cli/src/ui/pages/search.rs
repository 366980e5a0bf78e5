//! What has a key or an id, in any queue.

use std::time::{Duration, Instant};

use maud::html;

use super::parts::{badge, cell, count_cell, crumbs, empty, moment, row_id, table, text_cell};
use super::{Page, lists};
use crate::escape;
use crate::ui::link::Link;
use crate::ui::monitor::{Monitor, PERIOD};
use crate::ui::server::Site;
use crate::ui::words::{self, counted};
use crate::ui::{find, side_by_side};

const MAX_ROWS: usize = 200;
const MAX_NAMES: usize = 20;

/// A search that takes longer goes on, and its page follows it.
const TIME_TO_WAIT: Duration = Duration::from_millis(800);

pub fn page(site: &Site, link: &Link) -> Page {
    let (monitor, text) = (site.monitor.clone(), link.get("q").unwrap_or_default().to_owned());
    let search =
        site.searches.order(text.clone(), |_| 2 * PERIOD, move || results(&monitor, &text));
    let Some(page) = search.wait(Instant::now() + TIME_TO_WAIT) else {
        let advice = "It asks every queue, and reads their dead letters.";
        return Page::live(
            "Search",
            html! { (crumbs(None)) section.card { (empty("Searching…", advice)) } },
        );
    };
    Page { is_live: page.is_live || search.is_being_made(), ..page }
}

fn results(monitor: &Monitor, text: &str) -> Page {
    let (is_listed, queues) = (monitor.is_listed(), monitor.queues());
    let results =
        side_by_side(&queues, |queue| find::search(monitor, queue, text).map_err(words::cause));
    let results = Vec::from_iter(queues.iter().map(|queue| &*queue.name).zip(results));
    let found =
        || results.iter().filter_map(|(queue, result)| Some((*queue, result.as_ref().ok()?)));
    let hits = Vec::from_iter(
        found().flat_map(|(queue, (hits, _))| hits.iter().map(move |hit| (queue, hit))),
    );
    let is_cut =
        hits.len() > MAX_ROWS || found().any(|(_, (hits, _))| hits.len() >= find::MAX_HITS);
    let is_whole = found().all(|(_, (_, is_whole))| *is_whole);
    let failures = Vec::from_iter(
        results.iter().filter_map(|(queue, result)| Some((queue, result.as_ref().err()?))),
    );
    let typed = text.trim().to_lowercase();
    let is_named = |name: &&str| !typed.is_empty() && name.to_lowercase().contains(&typed);
    let names =
        Vec::from_iter(results.iter().map(|(name, _)| *name).filter(is_named).take(MAX_NAMES));

    let rows = html! {
        @for (queue, hit) in hits.iter().take(MAX_ROWS) {
            tr id={ (row_id(queue)) "-" (hit.id.to_string()) } {
                (lists::name(queue, hit.id, hit.key.as_deref()))
                (cell("Queue", "", html! { a href=(Link::queue(queue)) { (words::start(queue, 40)) } }))
                (cell("State", "", badge(&hit.state)))
                (cell("Due or ended", "", moment(hit.time)))
                (count_cell("Attempts", hit.attempts.into()))
                (text_cell("Last error", "error", hit.error.as_ref()))
            }
        }
    };
    let body = html! {
        (crumbs(None))
        div.heading { h1 { span.faint { "Search for " } (words::start(text.trim(), 200)) } }
        ul.problems {
            @if let Some((queue, cause)) = failures.first() {
                li { (badge("unreadable")) span {
                    (counted(failures.len() as u64, "queue")) " could not be searched. " (escape::text(queue)) ": " (cause)
                } }
            }
            @if !is_whole {
                li { (badge("partial")) span { "A queue has too many dead letters to search them all." } }
            }
        }
        @if !names.is_empty() {
            section.card { div.toolbar {
                strong { "Queues of this name" }
                div.actions {
                    @for name in &names { a.button href=(Link::queue(name)) { (words::start(name, 40)) } }
                }
            } }
        }
        section #hits .card {
            @if hits.is_empty() {
                (empty("No message has this key or id", "A key must match in full, and in its case. \
                    A message that has ended is found only while its queue's history has it."))
            } @else {
                (table(&["Message", "Queue", "State", "Due or ended", "#Attempts", "Last error"], rows))
                @if is_cut { p.caption { "These are the newest. There may be more." } }
            }
        }
    };
    // A search asks every queue, so it is repeated only while it has more to learn.
    let is_live = !failures.is_empty() || !is_listed;
    Page { is_live, ..Page::live("Search", body) }
}
