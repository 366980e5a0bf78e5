//! The arguments of `groups` and `limit`.

use std::num::NonZeroU64;

use clap::Args;

use super::common::{QueueName, by_name};
use crate::rate::{self, Rate};

#[derive(Args)]
pub struct Groups {
    #[command(flatten)]
    pub queue: QueueName,
    /// The most to list [default: 50 in a table, all as JSON]
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroU64>,
    /// Go on after the group with this name
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub cursor: Option<String>,
}

/// A part of a limit. `None` is no bound.
#[derive(Clone, Copy)]
pub struct Bound<T>(pub Option<T>);

#[derive(Args)]
pub struct Limits {
    #[command(flatten)]
    pub queue: QueueName,
    /// The limit for each group that has none of its own, in place of the whole queue's
    #[arg(long, conflicts_with = "group")]
    pub groups: bool,
    /// The limit for this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// The most leases at a time, or none. With 0, no message is handed out
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| bound(text, rate::count))]
    pub at_once: Option<Bound<u32>>,
    /// The most deliveries in a span of time, such as 5/s or '100 per minute'; or none
    #[arg(long, value_parser = |text: &str| bound(text, str::parse::<Rate>))]
    pub rate: Option<Bound<Rate>>,
    /// Remove the limit. A group goes back under the one for all groups
    #[arg(long, conflicts_with_all = ["at_once", "rate"])]
    pub remove: bool,
}

fn bound<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Bound<T>, String> {
    match by_name(text, ["none", "off", "unlimited"]) {
        Some(_) => Ok(Bound(None)),
        None => parse(text).map(|value| Bound(Some(value))),
    }
}
