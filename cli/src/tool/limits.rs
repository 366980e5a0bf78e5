//! `groups` and `limit`.

use serde::Serialize;
use tickwheel::queue::{GroupInfo, Limit};

use crate::args::{Groups, Limits};
use crate::error::Result;
use crate::output::Output;
use crate::pages::{self, PAGE};
use crate::rate::Rate;
use crate::store::Queue;
use crate::table::{Table, or_dash};
use crate::terminal::note;

#[derive(Serialize)]
pub struct LimitView {
    at_once: Option<u32>,
    rate: Option<RateView>,
}

#[derive(Serialize)]
struct RateView {
    count: u32,
    /// In seconds.
    span: f64,
}

impl From<Limit> for LimitView {
    fn from(limit: Limit) -> Self {
        let rate =
            limit.max_rate().map(|(count, span)| RateView { count, span: span.as_secs_f64() });
        Self { at_once: limit.max_at_once(), rate }
    }
}

pub fn rate(limit: Limit) -> Option<Rate> {
    limit.max_rate().map(|(count, span)| Rate { count, span })
}

pub fn of_parts(at_once: Option<u32>, rate: Option<Rate>) -> Limit {
    let limit = at_once.into_iter().fold(Limit::new(), Limit::at_once);
    rate.map_or(limit, |Rate { count, span }| limit.rate(count, span))
}

/// As in `2 at once, 5/s`.
pub fn describe(limit: Limit) -> String {
    match (limit.max_at_once(), rate(limit)) {
        (Some(leases), Some(rate)) => format!("{leases} at once, {rate}"),
        (Some(leases), None) => format!("{leases} at once"),
        (None, Some(rate)) => rate.to_string(),
        (None, None) => "no limit".to_owned(),
    }
}

#[derive(Serialize)]
struct GroupView<'a> {
    name: &'a str,
    waiting: u64,
    leased: u64,
    limit: LimitView,
    has_own_limit: bool,
    /// On the last group of a listing that was cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<&'a str>,
}

pub fn list(queue: &Queue, groups: &Groups, out: &Output) -> Result<()> {
    let mut table = Table::new(&["GROUP", "WAITING", "LEASED", "AT ONCE", "RATE", "OWN LIMIT"]);
    let (mut left, mut cursor) = (pages::rows(groups.limit, out), groups.cursor.clone());
    loop {
        let page = queue.list_groups(cursor, left.min(PAGE))?;
        for &GroupInfo { ref name, waiting, leased, limit, has_own_limit, .. } in &page.items {
            left -= 1;
            if out.is_json {
                let next = page.next.as_deref().filter(|_| left == 0);
                out.json(&GroupView {
                    name,
                    waiting,
                    leased,
                    limit: limit.into(),
                    has_own_limit,
                    next,
                })?;
            } else {
                table.push([
                    name.clone(),
                    waiting.to_string(),
                    leased.to_string(),
                    or_dash(limit.max_at_once().map(|leases| leases.to_string())),
                    or_dash(rate(limit).map(|rate| rate.to_string())),
                    if has_own_limit { "yes" } else { "no" }.to_owned(),
                ]);
            }
        }
        if !out.is_json {
            table.print(out)?;
        }
        cursor = page.next;
        if cursor.is_none() || left == 0 {
            break;
        }
    }
    if let Some(name) = cursor.filter(|_| !out.is_json) {
        note(format_args!("To go on, add --cursor '{}'", name.replace('\'', r"'\''")));
    }
    Ok(())
}

/// The group, if it has messages or a limit of its own.
pub fn find(queue: &Queue, name: &str) -> Result<Option<GroupInfo>> {
    // A listing begins after a name, so this is one that comes just before.
    let mut start = name.to_owned();
    let lower = start.pop().and_then(|last| ('\0'..last).next_back());
    start.extend(lower.into_iter().flat_map(|lower| [lower, char::MAX]));
    let mut after = Some(start).filter(|start| !start.is_empty());
    loop {
        let page = queue.list_groups(after, 1)?;
        let found = page.items.into_iter().find(|group| group.name == name);
        after = page.next.filter(|last| last.as_str() < name);
        if found.is_some() || after.is_none() {
            return Ok(found);
        }
    }
}

#[derive(Clone, Copy)]
enum Scope<'a> {
    Queue,
    Groups,
    Group(&'a str),
}

/// The limit that holds for a scope.
#[derive(Serialize)]
struct ScopeView<'a> {
    scope: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(flatten)]
    limit: LimitView,
    has_own_limit: bool,
}

impl Scope<'_> {
    /// Also gives whether that was set for this very scope.
    fn limit(self, queue: &Queue) -> Result<(Limit, bool)> {
        let own = |limit| (limit, limit != Limit::new());
        Ok(match self {
            Self::Queue => own(queue.stats()?.limit),
            Self::Groups => own(queue.stats()?.group_limit),
            Self::Group(name) => match find(queue, name)? {
                Some(group) => (group.limit, group.has_own_limit),
                None => (queue.stats()?.group_limit, false),
            },
        })
    }

    fn print(self, (limit, has_own_limit): (Limit, bool), out: &Output) -> Result<()> {
        let (scope, group, title) = match self {
            Self::Queue => ("queue", None, "the whole queue".to_owned()),
            Self::Groups => ("groups", None, "each group".to_owned()),
            Self::Group(name) => ("group", Some(name), format!("the group \"{name}\"")),
        };
        if out.is_json {
            return out.json(&ScopeView { scope, group, limit: limit.into(), has_own_limit });
        }
        let origin = if group.is_some() && !has_own_limit { ", as for each group" } else { "" };
        out.line(format!("{title}: {}{origin}", describe(limit)))
    }
}

pub fn run(queue: &Queue, args: &Limits, out: &Output) -> Result<()> {
    let scope = match &args.group {
        Some(name) => Scope::Group(name),
        None if args.groups => Scope::Groups,
        None => Scope::Queue,
    };
    if !args.remove && args.at_once.is_none() && args.rate.is_none() {
        return if let Scope::Queue = scope {
            print_all(queue, out)
        } else {
            scope.print(scope.limit(queue)?, out)
        };
    }
    let old = if args.remove { Limit::new() } else { scope.limit(queue)?.0 };
    let at_once = args.at_once.map_or(old.max_at_once(), |bound| bound.0);
    let limit = of_parts(at_once, args.rate.map_or(rate(old), |bound| bound.0));
    match scope {
        Scope::Queue => queue.limit(limit)?,
        Scope::Groups => queue.limit_groups(limit)?,
        Scope::Group(name) => {
            let is_new = find(queue, name)?.is_none();
            queue.limit_group(name, limit)?;
            // A mistyped name would leave the group that was meant as it is.
            if is_new {
                note(format_args!(
                    "the group \"{name}\" has no messages now; `groups` lists those that do"
                ));
            }
        }
    }
    scope.print(scope.limit(queue)?, out)
}

fn print_all(queue: &Queue, out: &Output) -> Result<()> {
    for scope in [Scope::Queue, Scope::Groups] {
        scope.print(scope.limit(queue)?, out)?;
    }
    let mut after = None;
    loop {
        let page = queue.list_groups(after, PAGE)?;
        for group in page.items.iter().filter(|group| group.has_own_limit) {
            Scope::Group(&group.name).print((group.limit, true), out)?;
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}
