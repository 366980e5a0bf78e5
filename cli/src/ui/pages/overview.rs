//! All queues, the unhealthy first.

use std::sync::Arc;

use maud::{Markup, html};
use tickwheel::queue::QueueStats;

use super::parts::{badge, cell, count_cell, empty, lateness, row_id, table, tile, tone};
use super::{Page, charts};
use crate::escape;
use crate::ui::health::Problem;
use crate::ui::link::Link;
use crate::ui::monitor::{Known, Watched};
use crate::ui::server::Site;
use crate::ui::words::{brief, counted, number};

/// With more queues, their small charts would be most of the page's weight.
const MAX_SPARKS: usize = 100;

const TITLES: [&str; 9] = [
    "Queue",
    "#Ready",
    "#Delayed",
    "#Leased",
    "#Dead",
    "#Sent/s",
    "#Acked/s",
    "#Lateness",
    "#Consumers",
];

struct Row {
    queue: Arc<Watched>,
    known: Arc<Known>,
    problems: Vec<Problem>,
}

impl Row {
    fn is_unhealthy(&self) -> bool {
        self.known.failure.is_some() || !self.problems.is_empty()
    }
}

pub fn page(site: &Site) -> Page {
    let row = |queue: Arc<Watched>| {
        let known = queue.known();
        let problems = known.reading.iter().flat_map(|it| it.problems(&site.rules)).collect();
        Row { queue, known, problems }
    };
    let mut rows = Vec::from_iter(site.monitor.queues().into_iter().map(row));
    rows.sort_by_key(|row| (!row.is_unhealthy(), row.problems.first().map(|it| it.kind)));
    let unhealthy = rows.iter().filter(|row| row.is_unhealthy()).count();
    let uncounted =
        rows.iter().filter(|row| !row.is_unhealthy() && row.known.reading.is_none()).count();
    let all = counted(rows.len() as u64, "queue");
    let body = html! {
        div.heading {
            h1 { "Queues" }
            p.verdict {
                @if rows.is_empty() || site.monitor.outage().is_some() {
                } @else if unhealthy > 0 {
                    span.dot.bad {} (unhealthy) " of " (all) @if unhealthy == 1 { " needs" } @else { " need" } " attention"
                } @else if uncounted > 0 {
                    span.dot {} "Counting " (uncounted) " of " (all)
                } @else {
                    span.dot.good {} (all) ", all healthy"
                }
            }
        }
        @if rows.is_empty() {
            section.card { (nothing(site)) }
        } @else {
            (totals(&rows))
            section #queues .card.queues aria-label="Queues" {
                (table(&TITLES, html! { @for row in &rows { (line(row, rows.len() <= MAX_SPARKS)) } }))
            }
        }
    };
    Page::live(if unhealthy > 0 { format!("({unhealthy}) Queues") } else { "Queues".into() }, body)
}

fn nothing(site: &Site) -> Markup {
    if !site.monitor.is_listed() {
        return empty("Waiting for the store", "Its queues will show here once it answers.");
    }
    let advice = html! {
        "A queue shows here once a service opens it. To make one now, run "
        code { "tickwheel send orders hello --after 5m --create" } " on this store."
    };
    empty("This store has no queues yet", advice)
}

fn totals(rows: &[Row]) -> Markup {
    let sum = |count: fn(&QueueStats) -> u64| {
        number(
            rows.iter()
                .filter_map(|row| row.known.reading.as_ref())
                .map(|it| count(&it.stats))
                .sum(),
        )
    };
    let held = match &*sum(|it| it.held) {
        "0" => "due, and not yet taken".to_owned(),
        held => format!("{held} more held by a limit or chain"),
    };
    let rates = Vec::from_iter(rows.iter().filter_map(|row| row.known.trend.rates()));
    let rate = |which: usize| match rates.is_empty() {
        true => "–".to_owned(),
        false => brief(rates.iter().map(|rates| rates[which]).sum()),
    };
    html! {
        dl.tiles {
            (tile("Ready", sum(|it| it.ready), held))
            (tile("Delayed", sum(|it| it.delayed), "not yet due"))
            (tile("Leased", sum(|it| it.leased), "with a consumer"))
            (tile("Dead", sum(|it| it.dead), "given up on"))
            (tile("Acknowledged/s", rate(1), html! { (rate(0)) " sent, " (rate(2)) " failed" }))
        }
    }
}

fn line(Row { queue, known, problems }: &Row, has_spark: bool) -> Markup {
    let rate =
        |which: usize| known.trend.rates().map_or("–".to_owned(), |rates| brief(rates[which]));
    let class =
        |text: &str| if matches!(text, "0" | "0s" | "–") { "number zero" } else { "number" };
    let tone = match known.failure {
        Some(_) => "bad",
        None if known.reading.is_none() => "",
        None => tone(problems),
    };
    html! {
        tr id=(row_id(&queue.name)) {
            th scope="row" {
                a.name href=(Link::queue(&queue.name)) {
                    span class={ "dot " (tone) } {} (escape::text(&queue.name))
                }
                @if let Some(cause) = &known.failure { p.reason { (badge("unreadable")) " " (cause) } }
                @for problem in problems {
                    p.reason { (badge(&problem.kind.to_string())) " " (problem.reason) }
                }
            }
            @if let Some(reading) = &known.reading {
                @let (sent, acked, late) = (rate(0), rate(1), lateness(reading.lateness()));
                (count_cell("Ready", reading.stats.ready))
                (count_cell("Delayed", reading.stats.delayed))
                (count_cell("Leased", reading.stats.leased))
                (count_cell("Dead", reading.stats.dead))
                (cell("Sent/s", class(&sent), &sent))
                (cell("Acked/s", class(&acked), html! {
                    @if has_spark { (charts::spark(&known.trend)) } span.rate { (acked) }
                }))
                (cell("Lateness", class(&late), &late))
                (count_cell("Consumers", reading.consumers.len() as u64))
            } @else {
                td.faint colspan=(TITLES.len() - 1) { @if known.failure.is_none() { "Counting…" } }
            }
        }
    }
}
