//! The commands, and their help. Their arguments are in the modules below.

mod act;
mod common;
mod dead;
mod history;
mod limit;
mod look;
mod store;

use clap::{Parser, Subcommand};

pub use self::act::{Cancel, Reschedule, Send, Skip};
pub use self::common::{Paging, QueueName, Target, by_name};
pub use self::dead::{Dead, Letters, Purge, Resend};
pub use self::history::History;
pub use self::limit::{Groups, Limits};
pub use self::look::{List, Queues, Show, Stats, Watch, Which};
pub use self::store::{Move, Relay, STORE_VARIABLE, StoreOptions};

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
    /// Do not ask before destroying or moving many messages
    #[arg(long, short, global = true, display_order = 100)]
    pub yes: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the store's queues, with their counts, lateness, consumers and rates
    Queues(Queues),
    /// Count a queue's messages by state
    #[command(after_help = "Examples:\n  tickwheel stats orders --json | jq .oldest_ready\n  \
        tickwheel stats orders --full")]
    Stats(Stats),
    /// List live messages
    #[command(after_help = "Examples:\n  tickwheel list orders leased\n  \
        tickwheel list orders --json > orders.jsonl")]
    List(List),
    /// Tell a message's whole story, whether it is live, dead or finished
    #[command(after_help = "Examples:\n  tickwheel show orders --key order-42\n  \
        tickwheel show --key order-42\n  \
        tickwheel show orders 17 --raw > payload.bin")]
    Show(Show),
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  tickwheel dead orders --reason rejected --newer-than 12h")]
    Dead(Dead),
    /// List the messages that have ended, newest first, or set how long they are kept
    #[command(after_help = "Examples:\n  tickwheel history orders --keep 7d\n  \
        tickwheel history orders --ending cancelled --newer-than 12h")]
    History(History),
    /// List a queue's groups, with their backlogs and limits
    Groups(Groups),
    /// Show or set the limit for a queue, for each of its groups, or for one
    #[command(after_help = "Examples:\n  tickwheel limit callbacks\n  \
        tickwheel limit callbacks --rate '100 per minute'\n  \
        tickwheel limit callbacks --groups --at-once 2 --rate 5/s\n  \
        tickwheel limit callbacks --group merchant-7 --at-once 0\n  \
        tickwheel limit callbacks --group merchant-7 --remove\n\n\
        A part of the limit that is not given stays as it is.")]
    Limit(Limits),
    /// Follow a queue's depth, rates, lateness and consumers, and what falls due next
    #[command(after_help = "Example:\n  tickwheel watch orders --interval 5s")]
    Watch(Watch),
    /// Serve a web dashboard, and /metrics for Prometheus
    Ui(crate::ui::Ui),
    /// Say which queues are unhealthy, and exit with 1 if any is
    Check(crate::ui::Check),
    /// Send a message, or one for each JSON line of standard input
    #[command(after_help = r#"Examples:
  tickwheel send orders 'close order 42' --after 30m --key order-42
  echo '{"payload": {"order": 42}, "after": "30m"}' | tickwheel send orders

A line has payload or payload_base64, and may have key, group, chain, after or at, time_to_live and
headers. The options hold for each line that does not give its own."#)]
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
    /// Take a queue to another store, with its series, dead letters, limits and pause
    #[command(after_help = "Example:\n  \
        tickwheel --store shop.db move orders --to postgres://shop@localhost/shop --yes\n\n\
        Stop the queue's producers first, or point them at the new store. Both queues are paused until\n\
        the move is finished. If it is cut off, run it again: nothing is lost or doubled.")]
    Move(Move),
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

#[test]
fn the_definitions_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
