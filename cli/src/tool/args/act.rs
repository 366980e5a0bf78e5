//! The arguments of the commands that add or change a live message.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::common::{IdOrKey, QueueName, When};
use crate::time;

#[derive(Args)]
#[command(group(ArgGroup::new("one").args(["payload", "file"])))]
pub struct Send {
    #[command(flatten)]
    pub queue: QueueName,
    /// The payload. With none, or -, JSON lines are read from standard input
    pub payload: Option<OsString>,
    /// Take one payload from this file, or with - from standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// A key, which no other live message may have
    #[arg(long, requires = "one")]
    pub key: Option<String>,
    /// The group whose limit it is under
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// The chain whose messages are delivered one at a time, in order
    #[arg(long, value_name = "NAME")]
    pub chain: Option<String>,
    #[command(flatten)]
    pub when: When,
    /// Make it a dead letter if it still waits this long after its due time
    #[arg(long, alias = "ttl", value_name = "DURATION", value_parser = time::duration)]
    pub time_to_live: Option<Duration>,
    /// A header; give it once for each
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    pub headers: Vec<(String, String)>,
    /// Take the place of a waiting message with the same key
    #[arg(long)]
    pub replace: bool,
    /// Create the queue, and a SQLite file, if there is none
    #[arg(long)]
    pub create: bool,
}

#[derive(Args)]
#[command(override_usage = "tickwheel cancel [OPTIONS] <QUEUE> <ID|--key <KEY>>")]
pub struct Cancel {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub message: IdOrKey,
    /// Remove it even if a consumer holds it, so that it is never retried
    #[arg(long, alias = "force")]
    pub revoke: bool,
}

#[derive(Args)]
#[command(override_usage = "tickwheel skip [OPTIONS] <QUEUE> <ID|--key <KEY>>")]
pub struct Skip {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub message: IdOrKey,
}

#[derive(Args)]
#[command(mut_group("When", |group| group.required(true)))]
#[command(override_usage = "tickwheel reschedule [OPTIONS] <QUEUE> <ID|--key <KEY>> \
    <--after <DURATION>|--at <TIME>>")]
pub struct Reschedule {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub message: IdOrKey,
    #[command(flatten)]
    pub when: When,
}

/// Takes `name=value`, and HTTP's `name: value`.
fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(['=', ':']).ok_or("write it as name=value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
