//! The arguments of the commands that choose dead letters.

use clap::{ArgGroup, Args};
use tickwheel::queue::{DeadReason, MessageId};

use super::common::{Ages, Paging, QueueName, by_name};

// Chooses dead letters. A letter must match every option that is given.
#[derive(Args)]
pub struct Letters {
    /// Only the dead letters with these ids
    #[arg(value_name = "ID")]
    pub ids: Vec<MessageId>,
    /// Only those with this key
    #[arg(long)]
    pub key: Option<String>,
    /// rejected, expired, over-length, out-of-attempts or undecodable
    #[arg(long, value_parser = reason, value_delimiter = ',')]
    pub reason: Vec<DeadReason>,
    /// Only those whose last error contains this
    #[arg(long, value_name = "TEXT")]
    pub error: Option<String>,
    #[command(flatten)]
    pub ages: Ages,
}

const LETTERS: [&str; 6] = ["ids", "key", "reason", "error", "newer_than", "older_than"];

#[derive(Args)]
pub struct Dead {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub letters: Letters,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
#[command(group(ArgGroup::new("choice").args(LETTERS).arg("all").multiple(true).required(true)))]
#[command(override_usage = "tickwheel resend [OPTIONS] <QUEUE> <ID...|FILTERS|--all>")]
pub struct Resend {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub letters: Letters,
    /// Every dead letter that no filter leaves out
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("choice").args(LETTERS).multiple(true).requires("dead")))]
pub struct Purge {
    #[command(flatten)]
    pub queue: QueueName,
    /// Remove dead letters, and no waiting message
    #[arg(long)]
    pub dead: bool,
    /// Leave the occurrences of series, so that no series ends
    #[arg(long, conflicts_with_all = LETTERS, conflicts_with = "dead")]
    pub keep_series: bool,
    #[command(flatten)]
    pub letters: Letters,
}

fn reason(text: &str) -> Result<DeadReason, &'static str> {
    use DeadReason::{Expired, OutOfAttempts, OverLength, Rejected, Undecodable};
    by_name(text, [Rejected, Expired, OverLength, OutOfAttempts, Undecodable])
        .ok_or("the reasons are rejected, expired, over-length, out-of-attempts and undecodable")
}
