//! `relay::run`, against a real broker.

#![cfg(target_os = "linux")]

#[cfg(feature = "tool")]
mod binary;
mod messages;
mod outages;
mod proxy;
mod queues;
mod site;
#[cfg(feature = "tls")]
mod tls;

use std::path::Path;

use lapin::message::Delivery;
use lapin::types::AMQPValue;
use testkit::rabbitmq::Inbox;
use tickwheel::Wheel;
use tickwheel::queue::DelayQueue;
use tickwheel_cli::relay::Envelope;

/// What runs in the relay's process: on Redis if `REDIS_URL` is set, and else on a file.
mod example {
    use std::env;
    use std::process::ExitCode;

    use tickwheel_cli::relay::{self, Settings};

    pub const REDIS_URL: &str = "TICKWHEEL_TEST_REDIS_URL";

    pub fn main() -> ExitCode {
        let result = Settings::read(|name| env::var_os(name)).and_then(|settings| {
            relay::run(&settings, |builder, name| match env::var(REDIS_URL) {
                Ok(url) => builder.connect_redis(url, name),
                Err(_) => builder.open_sqlite("relay.db", name),
            })
        });
        result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| 0.into())
    }
}

fn open_file(folder: &Path) -> DelayQueue<Envelope> {
    DelayQueue::builder(&Wheel::new()).open_sqlite(folder.join("relay.db"), "delayed").unwrap()
}

fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

/// Reads one message for each number, in any order, and fails at a repeat or a stranger.
#[track_caller]
fn receive_once(inbox: &mut Inbox<'_>, numbers: impl IntoIterator<Item = u32>) {
    let mut missing = std::collections::BTreeSet::from_iter(numbers);
    while !missing.is_empty() {
        let body = inbox.next_body();
        assert!(missing.remove(&body.parse().unwrap()), "{body} was not expected");
    }
}
