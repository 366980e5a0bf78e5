//! One queue: its health, counts, charts and consumers, above one of its lists.

use std::sync::Arc;

use maud::{Markup, html};
use tickwheel::queue::{Limit, QueueStats};

use super::parts::{
    asking, badge, button, cell, count_cell, crumbs, empty, lateness, moment, sentence, table,
    text_cell, tile,
};
use super::{Page, charts, lists};
use crate::error::{Error, Result};
use crate::ui::find;
use crate::ui::forecast::{Forecast, Horizon};
use crate::ui::health::{Kind, Reading};
use crate::ui::link::Link;
use crate::ui::monitor::{PERIOD, Watched, rest};
use crate::ui::server::Site;
use crate::ui::trend::Trend;
use crate::ui::words::{self, brief, counted, number};
use crate::{escape, limits, time};

pub fn page(site: &Site, link: &Link) -> Result<Page> {
    let watched = site.monitor.queue(&link.need::<String>("name")?)?;
    let (known, name) = (watched.known(), escape::text(&watched.name));
    let problems = Vec::from_iter(known.reading.iter().flat_map(|it| it.problems(&site.rules)));
    let forecast = order_forecast(site, &watched, horizon(link)?);
    let list = lists::section(site, &watched, link)?;
    let act = |verb| Link::action(verb, &watched.name);
    let body = html! {
        (crumbs(None))
        div.heading {
            h1 { (name) }
            @if let Some(Reading { stats, time, .. }) = &known.reading {
                @if problems.is_empty() && known.failure.is_none() { (badge("healthy")) }
                @if words::ago(*time) > 5 * PERIOD { span.faint { "Counted " (moment(*time)) } }
                @if site.allows_changes {
                    div #actions .actions {
                        @if stats.paused { (button("Resume", &act("resume"))) } @else {
                            (button("Pause", &act("pause")))
                        }
                        (asking("Purge", &act("purge")))
                    }
                }
            }
        }
        ul #problems .problems {
            @if let Some(cause) = known.failure.as_ref().filter(|_| site.monitor.outage().is_none()) {
                li { (badge("unreadable")) span { (sentence(cause)) } }
            }
            @for problem in &problems {
                li {
                    (badge(&problem.kind.to_string()))
                    span {
                        (sentence(&problem.reason)) " " span.faint { (advice(problem.kind, &watched.name)) }
                    }
                }
            }
        }
        @if let Some(reading) = &known.reading {
            (tiles(reading))
            div #ahead .pair.uneven {
                (due(forecast(), link))
                (consumers(reading))
            }
            (trends(&known.trend))
        } @else if known.failure.is_none() {
            section.card { (empty("Counting", "The first count of a large backlog takes a while.")) }
        }
        (list)
    };
    Ok(Page::live(name, body))
}

fn advice(kind: Kind, name: &str) -> Markup {
    let list =
        |list, text| html! { a href=(Link::queue(name).with("list", list).at("list")) { (text) } };
    match kind {
        Kind::NoConsumer => html! { "Start the service that handles this queue." },
        Kind::Late => {
            html! { "See " (list("waiting", "what waits")) " and " (list("leased", "what is leased")) "." }
        }
        Kind::Dying => html! { "See " (list("dead", "their errors")) "." },
        Kind::Paused => html! { "Resume it to go on." },
    }
}

fn tiles(reading: &Reading) -> Markup {
    let QueueStats { ready, held, delayed, retrying, leased, dead, dead_dropped, limit, .. } =
        reading.stats;
    let handlers = reading.consumers.iter().map(|it| u64::from(it.concurrency)).sum();
    let or = |count, note: &str, otherwise: &str| match count {
        0 => otherwise.to_owned(),
        _ => format!("{} {note}", number(count)),
    };
    let capacity = match limit == Limit::new() {
        true => counted(handlers, "handler"),
        false => format!("limit: {}", limits::describe(limit)),
    };
    html! {
        dl #counts .tiles {
            (tile("Ready", number(ready), or(held, "more held by a limit or chain", "due, and not yet taken")))
            (tile("Delayed", number(delayed), or(retrying, "being retried", "not yet due")))
            (tile("Leased", number(leased), capacity))
            (tile("Dead", number(dead), or(dead_dropped, "more were dropped", "given up on")))
            (tile("Lateness", lateness(reading.lateness()), "of the oldest unfinished"))
        }
    }
}

fn horizon(link: &Link) -> Result<Option<Horizon>> {
    let named = |name| Horizon::ALL.into_iter().find(|it| time::rough(it.span()) == name);
    let unknown = || Error::Invalid("the address has a bad `ahead`".into());
    link.get("ahead").map(|name| named(name).ok_or_else(unknown)).transpose()
}

type Outlook = std::result::Result<Forecast, String>;

/// Starts on the chart of due times, and returns a way to wait for it.
fn order_forecast(
    site: &Site,
    watched: &Arc<Watched>,
    horizon: Option<Horizon>,
) -> impl FnOnce() -> Option<Outlook> {
    let (monitor, own, deadline) = (site.monitor.clone(), watched.clone(), find::deadline());
    let delayed = watched.known().reading.as_ref().map(|it| it.stats.delayed);
    let order = site.monitor.open(watched).map_err(words::cause).map(|_| {
        let read = move |delayed| -> Result<_> {
            Ok(Forecast::read(monitor.open(&own)?, delayed, horizon)?)
        };
        delayed.map(|delayed| {
            site.forecasts.order(
                (watched.name.clone(), horizon),
                |cost| PERIOD.max(2 * rest(cost)),
                move || read(delayed).map_err(words::cause),
            )
        })
    });
    move || order.map_or_else(|cause| Some(Err(cause)), |order| order?.wait(deadline))
}

fn due(forecast: Option<Outlook>, link: &Link) -> Markup {
    let shown = forecast.iter().flatten().map(|it| it.horizon).next();
    html! {
        section #due .card {
            header {
                h2 { "Falls due" }
                nav.choices aria-label="How far ahead" { @for horizon in Horizon::ALL {
                    @let name = time::rough(horizon.span());
                    a href=(link.with("ahead", &name)) aria-current=[(Some(horizon) == shown).then_some("true")] {
                        (name)
                    }
                } }
            }
            @match &forecast {
                None => (empty("Reading", "The chart will show in a moment.")),
                Some(Err(cause)) => (empty("No chart", sentence(cause))),
                Some(Ok(it)) if it.later == 0 && it.unread.is_none() && it.bars.iter().all(|bar| bar.count == 0) => {
                    (empty("Nothing is delayed", "What waits for its delay or a retry will show here."))
                }
                Some(Ok(it)) => { (charts::due(it, &link.without(&["list", "after", "cause"]))) (caption(it)) }
            }
        }
    }
}

fn caption(forecast: &Forecast) -> Markup {
    let Forecast { horizon, bars, later, is_estimate, unplaced, unread } = forecast;
    let within = bars.iter().map(|bar| bar.count).sum();
    let amount = |count: u64| {
        if *is_estimate { format!("about {}", brief(count as f64)) } else { number(count) }
    };
    html! {
        p.caption {
            @if let Some(time) = unread {
                "The payloads are large, so the chart leaves out all that is due " (moment(*time)) " or later. "
            } @else {
                "In the chart: " strong { (amount(within)) } ". "
                @if *later > 0 { "Later: " strong { (amount(*later)) } ". " }
            }
            "A bar is " (time::rough(horizon.bar())) ", and leads to its messages. "
            @if bars.iter().any(|bar| bar.is_estimate) {
                "Pale bars are estimates, from their first messages. "
            }
            @if *unplaced > 0 {
                "Another " (brief(*unplaced as f64)) " are in bursts that those samples missed."
            }
        }
    }
}

fn trends(trend: &Trend) -> Markup {
    let rates = trend.rates();
    html! {
        div #trends .pair {
            section.card {
                header {
                    h2 { "Messages per second" }
                    ul.legend { @for (which, (name, class)) in charts::RATES.into_iter().enumerate() {
                        li {
                            span class={ "dot " (class) } {} (name) @if let Some(rates) = rates {
                                strong { (brief(rates[which])) }
                            }
                        }
                    } }
                }
                (charts::rates(trend))
            }
            section.card {
                header { h2 { "Lateness" } span.faint { "Since the dashboard started" } }
                (charts::lateness(trend))
            }
        }
    }
}

fn consumers(reading: &Reading) -> Markup {
    let rows = html! {
        @for consumer in &reading.consumers {
            tr {
                (text_cell("Process", "process", Some(&consumer.process)))
                (count_cell("Handlers", consumer.concurrency.into()))
                (cell("Last seen", "number", moment(consumer.last_seen)))
            }
        }
    };
    let advice = html! {
        "Start a service that runs a " code { "Consumer" } " on this queue. "
        "One that calls " code { "recv" } " itself is not listed."
    };
    html! {
        section #consumers .card {
            header { h2 { "Consumers" } }
            @if reading.consumers.is_empty() {
                (empty("No consumer is running", advice))
            } @else {
                (table(&["Process", "#Handlers", "#Last seen"], rows))
            }
        }
    }
}
