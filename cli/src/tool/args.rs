//! The command line, and its help.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use tickwheel::queue::{Cursor, DeadReason, Due, MessageId};

use crate::time;

pub const STORE_VARIABLE: &str = "TICKWHEEL_STORE";

const OVERVIEW: &str = "\
Stores:
  shop.db                                      a SQLite file
  redis://user:password@host:6379/0            rediss:// for TLS, here and below
  redis+sentinel://host1,host2:26379/service/0
  redis+cluster://host1:7000,host2:7000
  postgres://user:password@host/database

Examples:
  export TICKWHEEL_STORE=redis://localhost
  tickwheel queues
  tickwheel stats orders --json
  tickwheel resend orders --newer-than 12h

Exit codes:
  0 done, 1 failed, 2 bad arguments or input, 3 not found, 4 refused";

/// Looks at tickwheel's stored queues, and acts on them
#[derive(Parser)]
#[command(name = "tickwheel", version, after_help = OVERVIEW)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON, one object a line
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Do not ask before destroying many messages
    #[arg(long, short, global = true, display_order = 100)]
    pub yes: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// A SQLite file, or a Redis or PostgreSQL URL
    #[arg(long, global = true, value_name = "STORE", env = STORE_VARIABLE, hide_env_values = true)]
    pub store: Option<OsString>,
    /// How long to try a server that does not answer [default: 5s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = time::duration)]
    pub timeout: Option<Duration>,
    /// The only authorities to trust for rediss://
    #[arg(long, global = true, value_name = "PEM", env = "TICKWHEEL_REDIS_CA")]
    #[arg(hide_env_values = true)]
    pub redis_ca: Option<OsString>,
    /// A client certificate for rediss://
    #[arg(long, global = true, value_name = "PEM", env = "TICKWHEEL_REDIS_CERT")]
    #[arg(hide_env_values = true)]
    pub redis_cert: Option<OsString>,
    /// Its private key
    #[arg(long, global = true, value_name = "PEM", env = "TICKWHEEL_REDIS_KEY")]
    #[arg(hide_env_values = true)]
    pub redis_key: Option<OsString>,
    /// Wait until this many Redis replicas have each write
    #[arg(long, global = true, value_name = "N")]
    pub redis_replicas: Option<u32>,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the store's queues, with their counts
    Queues,
    /// Count a queue's messages by state
    #[command(after_help = "Example:\n  tickwheel stats orders --json | jq .oldest_ready")]
    Stats(QueueName),
    /// List live messages
    #[command(after_help = "Examples:\n  tickwheel list orders leased\n  \
        tickwheel list orders --json > orders.jsonl")]
    List(List),
    /// Show one message or dead letter in full
    #[command(after_help = "Examples:\n  tickwheel show orders --key order-42\n  \
        tickwheel show orders 17 --raw > payload.bin")]
    Show(Show),
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  tickwheel dead orders --reason rejected --newer-than 12h")]
    Dead(Dead),
    /// Follow a queue's depth, its rates of change, and what falls due next
    #[command(after_help = "Example:\n  tickwheel watch orders --interval 5s")]
    Watch(Watch),
    /// Send a message, or one for each JSON line of standard input
    #[command(after_help = r#"Examples:
  tickwheel send orders 'close order 42' --after 30m --key order-42
  echo '{"payload": {"order": 42}, "after": "30m"}' | tickwheel send orders

A line has payload or payload_base64, and may have key, after or at, time_to_live and headers.
The options hold for each line that does not give its own."#)]
    Send(Send),
    /// Remove a waiting message, and end its series if it has one
    #[command(after_help = "Example:\n  tickwheel cancel orders --key order-42")]
    Cancel(Cancel),
    /// Drop a series' waiting occurrence; the series goes on with its next slot
    #[command(after_help = "Example:\n  tickwheel skip reports --key nightly")]
    Skip(Skip),
    /// Give a waiting message a new due time
    #[command(after_help = "Examples:\n  tickwheel reschedule orders 17 --after 0s\n  \
        tickwheel reschedule orders --key order-42 --at 2030-01-31T09:00:00+01:00")]
    Reschedule(Reschedule),
    /// Turn dead letters into new messages, due now
    #[command(after_help = "Examples:\n  tickwheel resend orders 17 18\n  \
        tickwheel resend orders --reason out-of-attempts --newer-than 12h")]
    Resend(Resend),
    /// Remove every waiting message and end their series, or remove dead letters
    #[command(after_help = "Examples:\n  tickwheel purge orders\n  \
        tickwheel purge orders --keep-series\n  \
        tickwheel purge orders --dead --older-than 30d --yes")]
    Purge(Purge),
    /// Hand out no message, in any process, until `resume`
    Pause(QueueName),
    /// End a pause
    Resume(QueueName),
    /// Create PostgreSQL's schema, or bring it up to date
    #[command(
        after_help = "Examples:\n  tickwheel --store postgres://owner@localhost/shop migrate\n  \
        tickwheel migrate --print > tickwheel.sql"
    )]
    Migrate {
        /// Print the SQL, and connect to nothing
        #[arg(long)]
        print: bool,
    },
    /// Give RabbitMQ any delay: hold each message for as long as its x-delay header says
    #[command(after_help = "Examples:\n  tickwheel relay --target amq.topic\n  \
        RELAY_URL=amqps://broker tickwheel --store redis://localhost relay --target events\n\n\
        Without a store, it uses the SQLite file RELAY_FILE, or relay.db.")]
    Relay(Relay),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(tickwheel completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct QueueName {
    /// The queue's name
    #[arg(value_name = "QUEUE")]
    pub name: String,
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
#[command(override_usage = "tickwheel show [OPTIONS] <QUEUE> <ID|--key <KEY>>")]
pub struct Show {
    #[command(flatten)]
    pub queue: QueueName,
    #[command(flatten)]
    pub message: IdOrKey,
    /// Print only the payload, byte for byte
    #[arg(long)]
    pub raw: bool,
}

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
    /// Only those that died within this duration, or since this time
    #[arg(long, alias = "since", value_name = "AGE", value_parser = time::past)]
    pub newer_than: Option<SystemTime>,
    /// Only those that died longer ago, or before this time
    #[arg(long, alias = "before", value_name = "AGE", value_parser = time::past)]
    pub older_than: Option<SystemTime>,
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

// The relay reads the variables itself.
#[derive(Args)]
pub struct Relay {
    /// The exchange that gets each message when it is due [env: RELAY_TARGET]
    #[arg(long, value_name = "EXCHANGE")]
    pub target: Option<OsString>,
    /// The broker; keep a password in the variable [env: RELAY_URL]
    #[arg(long)]
    pub url: Option<OsString>,
    /// The exchange that producers publish to [default: delayed] [env: RELAY_INTAKE]
    #[arg(long, value_name = "EXCHANGE")]
    pub intake: Option<OsString>,
    /// The only authorities to trust for amqps:// [env: RELAY_CA_FILE]
    #[arg(long, value_name = "PEM")]
    pub ca_file: Option<OsString>,
    /// A client certificate for amqps:// [env: RELAY_CERT_FILE]
    #[arg(long, value_name = "PEM")]
    pub cert_file: Option<OsString>,
    /// Its private key, unless that is in the same file [env: RELAY_KEY_FILE]
    #[arg(long, value_name = "PEM")]
    pub key_file: Option<OsString>,
    /// Whether a served x-delay is negated [default: true] [env: RELAY_NEGATE_DELAY]
    #[arg(long, value_name = "BOOL")]
    pub negate_delay: Option<OsString>,
}

/// Takes a reason's name in any letter case, with anything or nothing between its words.
fn reason(text: &str) -> Result<DeadReason, &'static str> {
    use DeadReason::{Expired, OutOfAttempts, OverLength, Rejected, Undecodable};
    let letters = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
    let mut reasons = [Rejected, Expired, OverLength, OutOfAttempts, Undecodable].into_iter();
    (reasons.find(|reason| letters(&reason.to_string()) == letters(text)))
        .ok_or("the reasons are rejected, expired, over-length, out-of-attempts and undecodable")
}

/// Takes `name=value`, and HTTP's `name: value`.
fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(['=', ':']).ok_or("write it as name=value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

#[test]
fn the_definitions_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
