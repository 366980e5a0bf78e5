//! The arguments that several commands share.

use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::time::{Duration, SystemTime};

use clap::Args;
use tickwheel::queue::{Cursor, Due, MessageId};

use crate::time;

#[derive(Args)]
pub struct QueueName {
    /// The queue's name
    #[arg(value_name = "QUEUE")]
    pub name: String,
}

#[derive(Args)]
pub struct Paging {
    /// The most to list [default: 50 in a table, all as JSON]
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroU64>,
    /// Go on where an earlier listing stopped
    #[arg(long)]
    pub cursor: Option<Cursor>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct IdOrKey {
    /// The message's id
    id: Option<MessageId>,
    /// The message's key, in place of its id
    #[arg(long)]
    key: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Id(MessageId),
    Key(&'a str),
}

/// Completes a phrase such as "cancelled the message".
impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Key(key) => write!(f, "with the key \"{key}\""),
        }
    }
}

impl IdOrKey {
    pub fn target(&self) -> Target<'_> {
        self.id.map_or(Target::Key(self.key.as_deref().unwrap_or_default()), Target::Id)
    }
}

#[derive(Args)]
#[group(multiple = false)]
pub struct When {
    /// Due after this long, such as 90s or 1h30m
    #[arg(long, alias = "delay", value_name = "DURATION", value_parser = time::duration)]
    after: Option<Duration>,
    /// Due at this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::instant)]
    at: Option<SystemTime>,
}

impl When {
    pub fn due(&self) -> Due {
        self.at.map_or(Due::After(self.after.unwrap_or_default()), Due::At)
    }
}

#[derive(Args)]
pub struct Ages {
    /// Only those that ended within this duration, or since this time
    #[arg(long, alias = "since", value_name = "AGE", value_parser = time::past)]
    pub newer_than: Option<SystemTime>,
    /// Only those that ended longer ago, or before this time
    #[arg(long, alias = "before", value_name = "AGE", value_parser = time::past)]
    pub older_than: Option<SystemTime>,
}

impl Ages {
    pub fn contains(&self, time: SystemTime) -> bool {
        self.newer_than.is_none_or(|start| time >= start)
            && self.older_than.is_none_or(|end| time < end)
    }
}

/// Finds a value by its name in any letter case, with anything or nothing between its words.
pub fn by_name<T: Display>(text: &str, values: impl IntoIterator<Item = T>) -> Option<T> {
    let letters = |text: &str| {
        text.to_lowercase().replace(|c: char| c.is_whitespace() || "-_".contains(c), "")
    };
    values.into_iter().find(|value| letters(&value.to_string()) == letters(text))
}
