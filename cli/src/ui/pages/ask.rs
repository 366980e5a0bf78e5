//! The page before an action: what it will do, and its form.

use axum::http::StatusCode;
use maud::{Markup, html};
use tickwheel::queue::{Limit, MessageId};

use super::Page;
use super::parts::{crumbs, moment, sentence};
use crate::error::{Error, Result};
use crate::store::Queue;
use crate::ui::action::{Action, not_waiting};
use crate::ui::find::{self, Live};
use crate::ui::link::Link;
use crate::ui::monitor::Watched;
use crate::ui::server::Site;
use crate::ui::words::{self, counted};
use crate::{escape, limits, series};

struct Question {
    title: String,
    text: Markup,
    /// The label of the button that goes ahead.
    verb: &'static str,
    destroys: bool,
}

/// Where an action's reader came from: a list, a message or the queue.
pub fn back(link: &Link) -> Result<Link> {
    let queue = link.need::<String>("queue")?;
    Ok(match (link.get("list"), link.read("id")?) {
        (Some(list), _) => Link::queue(&queue).with("list", list).at("list"),
        (None, Some(id)) => Link::message(&queue, id),
        (None, None) => Link::queue(&queue),
    })
}

/// `refused` is a form that was sent, and what is wrong with it.
pub fn page(site: &Site, link: &Link, refused: Option<(&Link, Error)>) -> Result<Page> {
    site.may_change()?;
    let (action, watched) =
        (Action::read(link)?, site.monitor.queue(&link.need::<String>("queue")?)?);
    let (form, error) = refused.unzip();
    let Question { title, text, verb, destroys } =
        question(&action, &watched, site.monitor.open(&watched)?, form)?;
    let status = if error.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    let body = html! {
        (crumbs(Some(&watched.name)))
        form.card.question method="post" action=(link) {
            h1 { (title) }
            (text)
            @if let Some(error) = error { p.banner role="alert" { (sentence(&words::cause(error))) } }
            input type="hidden" name="confirmed" value="yes";
            div.actions {
                button.button.primary.danger[destroys] { (verb) }
                a.button href=(back(link)?) { "Go back" }
            }
        }
    };
    Ok(Page { status, title, body, is_live: false })
}

fn live(queue: &Queue, id: MessageId) -> Result<Live> {
    queue.get(id)?.ok_or_else(|| not_waiting(id))
}

fn describe(message: &Live) -> Markup {
    html! {
        p {
            @if let Some(key) = message.key() {
                "It has the key " strong { (escape::text(key)) } ", and is due "
            }
            @else { "It is due " }
            (moment(message.due())) "."
        }
    }
}

fn question(
    action: &Action,
    watched: &Watched,
    queue: &Queue,
    form: Option<&Link>,
) -> Result<Question> {
    let ask = |title, verb, destroys, text| Question { title, text, verb, destroys };
    let for_good = html! { p { "This cannot be undone." } };
    Ok(match *action {
        Action::Reschedule(id) => ask(
            format!("Reschedule message {id}"),
            "Reschedule",
            false,
            html! {
                (describe(&live(queue, id)?))
                label {
                    "New due time"
                    input name="when" value=[form.and_then(|form| form.get("when"))]
                        placeholder="1h30m" required autofocus
                        autocomplete="off" autocapitalize="none";
                    small { "A delay from now, such as 90s or 1h30m, or a time, such as 2030-01-31T09:00:00Z." }
                }
            },
        ),
        Action::Cancel(id) => {
            let message = live(queue, id)?;
            ask(
                format!("Cancel message {id}?"),
                "Cancel the message",
                true,
                html! {
                    (describe(&message))
                    @if series::key(&message).is_some() {
                        p { strong { "This ends its series." } " To drop one occurrence, skip it." }
                    }
                    (for_good)
                },
            )
        }
        Action::Skip(id) => ask(
            "Skip this occurrence?".into(),
            "Skip it",
            true,
            html! {
                (describe(&live(queue, id)?)) p { "It will not run. The series goes on with its next slot." }
            },
        ),
        Action::Delete(id) => ask(format!("Delete dead letter {id}?"), "Delete it", true, for_good),
        Action::Purge => {
            let stats = queue_stats(watched, queue)?;
            let waiting = counted(stats.ready + stats.held + stats.delayed, "waiting message");
            ask(
                format!("Purge {waiting}?"),
                "Purge the queue",
                true,
                html! {
                    p {
                        "This removes all that waits in " strong { (escape::text(&watched.name)) } ". Leased messages and dead letters stay."
                    }
                    @if !queue.list_series(None, 1)?.items.is_empty() {
                        p { strong { "It also ends the queue's series." } }
                    }
                    (for_good)
                },
            )
        }
        Action::ResendDead(ref cause) => {
            let (count, which) = letters(watched, queue, cause.as_deref())?;
            ask(
                format!("Resend {count}?"),
                "Resend them",
                false,
                html! { (which) p { "Each becomes a new message that is due now." } },
            )
        }
        Action::PurgeDead(ref cause) => {
            let (count, which) = letters(watched, queue, cause.as_deref())?;
            ask(format!("Delete {count}?"), "Delete them", true, html! { (which) (for_good) })
        }
        Action::Limit(ref group) => {
            let title = group
                .as_ref()
                .map_or("Limit each group".into(), |name| format!("Limit {}", escape::text(name)));
            let limit = match group {
                Some(name) => limits::find(queue, name)?
                    .filter(|it| it.has_own_limit)
                    .map_or(Limit::new(), |it| it.limit),
                None => queue_stats(watched, queue)?.group_limit,
            };
            ask(title, "Set the limit", false, limit_fields(limit, group.is_some(), form))
        }
        Action::RunNow(id) => ask(format!("Run message {id} now?"), "Run now", false, html! {}),
        Action::Resend(id) => ask(format!("Resend dead letter {id}?"), "Resend", false, html! {}),
        Action::Pause => ask("Pause the queue?".into(), "Pause", false, html! {}),
        Action::Resume => ask("Resume the queue?".into(), "Resume", false, html! {}),
    })
}

fn queue_stats(watched: &Watched, queue: &Queue) -> Result<tickwheel::queue::QueueStats> {
    Ok(watched.known().reading.as_ref().map_or_else(|| queue.stats(), |it| Ok(it.stats))?)
}

/// How many dead letters an action is for, and which.
fn letters(watched: &Watched, queue: &Queue, cause: Option<&str>) -> Result<(String, Markup)> {
    let name = escape::text(&watched.name);
    let Some(cause) = cause else {
        let count = counted(queue_stats(watched, queue)?.dead, "dead letter");
        return Ok((count, html! { p { "That is all of those in " strong { (name) } "." } }));
    };
    let census = find::census(watched, queue, find::deadline())?;
    let count = census.letters().filter(|letter| *letter.cause == *cause).count();
    let count = format!(
        "{}{}",
        if census.is_whole() { "" } else { "at least " },
        counted(count as u64, "dead letter")
    );
    Ok((
        count,
        html! {
            p { "That is all in " strong { (name) } " with this error:" }
            pre.error { code { (escape::text(cause)) } }
        },
    ))
}

fn limit_fields(limit: Limit, is_for_one: bool, form: Option<&Link>) -> Markup {
    let value =
        |name, stored: Option<String>| form.map_or(stored, |form| form.get(name).map(String::from));
    html! {
        p {
            "It counts all processes together. "
            @if is_for_one { "Leave it empty to put the group back under the limit for all groups." }
            @else { "It is for each group that has no limit of its own. Leave it empty for no limit." }
        }
        label {
            "Leased at once"
            input name="at_once" inputmode="numeric" autofocus
                value=[value("at_once", limit.max_at_once().map(|it| it.to_string()))];
            small { "With 0, none is handed out." }
        }
        label {
            "Rate"
            input name="rate" autocapitalize="none"
                value=[value("rate", limits::rate(limit).map(|it| it.to_string()))];
            small { "The most deliveries in a span of time, such as 5/s or 100 per minute." }
        }
    }
}
