//! The options of `ui` and `check`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::Args;

use super::health::Kind;
use crate::args::by_name;
use crate::time;

pub const TOKEN_VARIABLE: &str = "TICKWHEEL_UI_TOKEN";

const USUAL_PORT: u16 = 7070;

#[derive(Args)]
#[command(after_help = "Examples:\n  tickwheel ui --allow-changes\n  \
    TICKWHEEL_UI_TOKEN=$(cat token) tickwheel ui --listen 10.0.0.5:7070 --host queues.internal")]
pub struct Ui {
    /// An IP address and a port. Any address but loopback needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7070", value_parser = address)]
    pub listen: SocketAddr,
    /// Offer the actions, such as cancel and pause. Without this it only looks
    #[arg(long)]
    pub allow_changes: bool,
    /// Ask every visitor for this secret, as a password or a bearer token
    #[arg(long, env = TOKEN_VARIABLE, hide_env_values = true)]
    pub token: Option<String>,
    /// A host name that browsers reach it by; give it once for each
    #[arg(long = "host", value_name = "NAME", value_delimiter = ',')]
    pub hosts: Vec<String>,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  tickwheel check --max-late 5m\n  \
    tickwheel check orders callbacks --ignore paused\n\n\
    It exits with 0 if all are healthy, and with 1 if one is not or the store is away.")]
pub struct Check {
    /// The queues to check [default: all]
    #[arg(value_name = "QUEUE")]
    pub queues: Vec<String>,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Args)]
#[command(next_help_heading = "Health")]
pub struct Rules {
    /// A queue is late when a message is unfinished this long after it first fell due
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = time::duration)]
    pub max_late: Duration,
    /// A queue is dying when it has a dead letter that is younger than this
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = time::duration)]
    pub dead_within: Duration,
    /// What is no problem here: late, dying, paused or no-consumer
    #[arg(long, value_name = "PROBLEM", value_delimiter = ',', value_parser = problem)]
    pub ignore: Vec<Kind>,
}

fn problem(text: &str) -> Result<Kind, &'static str> {
    by_name(text, Kind::ALL).ok_or("the problems are late, dying, paused and no-consumer")
}

/// Either half may be left out, and a missing address is loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    let text = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    let ip_alone = || text.trim_matches(['[', ']']).parse().map(|ip| (ip, USUAL_PORT));
    let port_alone = || text.trim_start_matches(':').parse().map(|port| (loopback, port));
    (text.parse().ok())
        .or_else(|| ip_alone().ok().or(port_alone().ok()).map(SocketAddr::from))
        .ok_or("write an IP address and a port up to 65535, as in 127.0.0.1:7070")
}

#[test]
fn an_address_is_read_as_people_type_it() {
    for text in ["7070", ":7070", " LocalHost:7070 ", "http://127.0.0.1:7070/", "localhost"] {
        assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:7070");
    }
    assert_eq!(address("::1").unwrap().to_string(), "[::1]:7070");
    assert!(address("shop:7070").is_err() && address("70700").is_err());
}
