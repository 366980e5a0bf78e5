//! The arguments of `history`.

use std::num::NonZeroU64;
use std::time::Duration;

use clap::Args;
use tickwheel::queue::Ending;

use super::common::{Ages, Paging, QueueName, by_name};
use crate::time;

const FILTERS: [&str; 6] = ["key", "ending", "newer_than", "older_than", "limit", "cursor"];

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub queue: QueueName,
    /// Only those with this key
    #[arg(long)]
    pub key: Option<String>,
    /// acknowledged, cancelled, replaced, revoked, skipped, purged, resent or moved
    #[arg(long, value_parser = ending, value_delimiter = ',')]
    pub ending: Vec<Ending>,
    #[command(flatten)]
    pub ages: Ages,
    #[command(flatten)]
    pub paging: Paging,
    /// From now on, keep each message that ends for this long, such as 7d; or off
    #[arg(long, value_name = "DURATION", value_parser = span, conflicts_with_all = FILTERS)]
    pub keep: Option<Duration>,
    /// From now on, keep no more than this many
    #[arg(long, value_name = "N", conflicts_with_all = FILTERS)]
    pub keep_at_most: Option<NonZeroU64>,
}

fn ending(text: &str) -> Result<Ending, &'static str> {
    use Ending::{Acknowledged, Cancelled, Moved, Purged, Replaced, Resent, Revoked, Skipped};
    by_name(text, [Acknowledged, Cancelled, Replaced, Revoked, Skipped, Purged, Resent, Moved])
        .or(by_name(text, ["ack", "acked"]).and(Some(Acknowledged)))
        .or(by_name(text, ["canceled"]).and(Some(Cancelled)))
        .ok_or(
            "the endings are acknowledged, cancelled, replaced, revoked, skipped, purged, resent and \
            moved; `dead` lists the dead letters",
        )
}

fn span(text: &str) -> Result<Duration, String> {
    by_name(text, ["off", "none", "0"]).map_or_else(|| time::duration(text), |_| Ok(Duration::ZERO))
}
