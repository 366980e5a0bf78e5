//! Small pieces that several pages have.

use std::time::{Duration, SystemTime};

use maud::{Markup, Render, html};

use crate::ui::health::{Kind, Problem};
use crate::ui::link::Link;
use crate::ui::words;
use crate::{escape, time};

/// An error's text, with a capital and a full stop. One that starts with a name keeps its case.
pub fn sentence(text: &str) -> String {
    let is_word =
        text.split(' ').next().is_some_and(|it| it.bytes().all(|b| b.is_ascii_lowercase()));
    let (first, rest) = text.split_at(usize::from(is_word).min(text.len()));
    format!("{}{rest}{}", first.to_uppercase(), if text.ends_with(['.', '?']) { "" } else { "." })
}

/// As in `in 3m`, with the exact time for a tooltip.
pub fn moment(at: SystemTime) -> Markup {
    let (exact, relative) = (time::rfc3339(at), time::relative(at));
    html! { time datetime=(exact) title=(exact) { @if relative.contains("ms") { "now" } @else { (relative) } } }
}

pub fn exact_moment(at: SystemTime) -> Markup {
    html! {
        (moment(at)) " " span.faint.whole { (time::to_the_second(at).replace('T', " ").replace('Z', " UTC")) }
    }
}

pub fn lateness(late: Duration) -> String {
    if late.as_secs() == 0 { "0s".to_owned() } else { time::rough(late) }
}

/// A cell of a table, which on a phone has its column's title above it.
pub fn cell(title: &str, class: &str, content: impl Render) -> Markup {
    html! { td class=(class) data-title=(title) { (content) } }
}

pub fn count_cell(title: &str, count: u64) -> Markup {
    cell(title, if count == 0 { "number zero" } else { "number" }, words::number(count))
}

/// A cell for the start of a user's text.
pub fn text_cell(title: &str, class: &str, text: Option<impl AsRef<[u8]>>) -> Markup {
    match text.map(|text| words::start(text, 200)) {
        Some(text) => {
            html! { td class={ "text " (class) } data-title=(title) { span title=(text) { (text) } } }
        }
        None => html! { td.none {} },
    }
}

/// A title that starts with `#` is of a column of numbers, and an empty one is of the actions.
pub fn table(titles: &[&str], rows: Markup) -> Markup {
    html! {
        div.rows { table {
            thead { tr { @for title in titles {
                th.number[title.starts_with('#')] scope="col" {
                    @if title.is_empty() { span.unseen { "Actions" } } @else { (title.trim_start_matches('#')) }
                }
            } } }
            tbody { (rows) }
        } }
    }
}

/// An element's id for a row that has only a name.
pub fn row_id(name: &str) -> String {
    use std::hash::{DefaultHasher, Hash, Hasher};

    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    format!("row-{:x}", hasher.finish())
}

pub fn badge(state: &str) -> Markup {
    let tone = match state {
        "healthy" | "acknowledged" => "good",
        "ready" | "leased" => "info",
        "retrying" | "late" | "paused" => "warn",
        "dead" | "dying" | "no consumer" | "unreadable" => "bad",
        _ => "plain",
    };
    html! { span class={ "badge " (tone) } { (state) } }
}

pub fn tone(problems: &[Problem]) -> &'static str {
    match problems.iter().any(|it| matches!(it.kind, Kind::NoConsumer | Kind::Dying)) {
        true => "bad",
        false if problems.is_empty() => "good",
        false => "warn",
    }
}

pub fn tile(title: &str, value: impl Render, note: impl Render) -> Markup {
    html! { div.tile { dt { (title) } dd { strong { (value) } span { (note) } } } }
}

pub fn empty(title: &str, advice: impl Render) -> Markup {
    html! { div.empty { h3 { (title) } p { (advice) } } }
}

pub fn crumbs(queue: Option<&str>) -> Markup {
    html! {
        nav.crumbs aria-label="Breadcrumb" {
            a href="/" { "Queues" }
            @if let Some(name) = queue { a href=(Link::queue(name)) { (escape::text(name)) } }
        }
    }
}

/// An action that runs at once.
pub fn button(label: &str, action: &Link) -> Markup {
    html! { form method="post" action=(action) { button.button { (label) } } }
}

/// An action that asks first.
pub fn asking(label: &str, action: &Link) -> Markup {
    let destroys = matches!(action.get("do"), Some("cancel" | "delete" | "purge" | "purge-dead"));
    html! { a.button.danger[destroys] href=(action) { (label) "…" } }
}
