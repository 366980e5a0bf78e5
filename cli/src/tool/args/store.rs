//! The arguments that say where a store or a broker is.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;

use super::common::QueueName;
use crate::time;

pub const STORE_VARIABLE: &str = "TICKWHEEL_STORE";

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

#[derive(Args)]
#[command(override_usage = "tickwheel move [OPTIONS] <QUEUE> <--to <STORE>|--abandon>")]
pub struct Move {
    #[command(flatten)]
    pub queue: QueueName,
    /// The store to take it to; keep a password in the variable
    #[arg(long, value_name = "STORE", env = "TICKWHEEL_MOVE_TO", hide_env_values = true)]
    pub to: Option<OsString>,
    /// How long to wait for consumers to settle the messages that they hold
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    pub wait: Duration,
    /// Give up an unfinished move from or to this queue, as when the other store is gone
    #[arg(long)]
    pub abandon: bool,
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
