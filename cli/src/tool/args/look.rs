//! The arguments of the commands that only look.

use std::num::NonZeroU64;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::common::{IdOrKey, Paging, QueueName};
use crate::time;

#[derive(Args)]
pub struct Queues {
    /// How long to measure the rates for; 0s leaves them out
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = time::duration)]
    pub interval: Duration,
}

#[derive(Args)]
pub struct Stats {
    #[command(flatten)]
    pub queue: QueueName,
    /// Also give its totals, limits, history's setting and consumers
    #[arg(long)]
    pub full: bool,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub queue: QueueName,
    /// Which messages; those that wait are ready or delayed
    #[arg(default_value = "waiting", ignore_case = true)]
    pub which: Which,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Which {
    Waiting,
    Delayed,
    Leased,
    Series,
}

#[derive(Args)]
#[command(override_usage = "tickwheel show [OPTIONS] <QUEUE> <ID|--key <KEY>>\n       \
    tickwheel show [OPTIONS] --key <KEY>")]
pub struct Show {
    /// The queue's name. Without one, the key is looked for in every queue
    pub queue: Option<String>,
    #[command(flatten)]
    pub message: IdOrKey,
    /// Print only the payload, byte for byte
    #[arg(long)]
    pub raw: bool,
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub queue: QueueName,
    /// The time between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = time::period)]
    pub interval: Duration,
    /// Stop after this many looks
    #[arg(long, value_name = "N")]
    pub count: Option<NonZeroU64>,
    /// The most delayed messages to read at each look, for their due times
    #[arg(long, value_name = "N", default_value = "10000")]
    pub ahead: usize,
}
