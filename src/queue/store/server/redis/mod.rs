//! The Redis store. All state is on the server, and is changed only by the script in `lua/`, which
//! runs the steps of a batch on the server's clock.
//!
//! | Modules | Job |
//! |---|---|
//! | `request`, `script`, `answer` | Translate steps to and from the script |
//! | `link`, `replicas`, `retry` | Repeat a run until it is answered, and wait for replicas to have it |
//! | `session`, `subscriber` | The connections to the primary, for runs and for notifications |
//! | `route`, `sentinel`, `cluster`, `survey`, `takeovers` | Find out which server is the primary |
//! | `connection`, `socket`, `tls` | Talk to one server, within a deadline |

mod address;
mod answer;
mod background;
mod checkup;
mod cluster;
mod connection;
mod fault;
mod link;
mod listing;
mod node;
mod options;
mod replicas;
mod request;
mod retry;
mod route;
mod script;
mod sentinel;
mod session;
mod socket;
mod subscriber;
mod survey;
mod takeovers;
#[cfg_attr(not(feature = "redis-tls"), path = "no_tls.rs")]
mod tls;

use std::time::{Duration, Instant};

use redis::Value;

use self::background::Background;
use self::link::{Link, ScriptReply};
pub(crate) use self::listing::queue_names;
pub(crate) use self::options::{Login, Options};
use self::request::Preamble;
pub(crate) use self::route::Route;
use self::script::Names;
use super::trips::{self, Part};
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::{Backend, Request, Response};
use crate::queue::store::server::rules;
use crate::queue::store::{Lobbies, News, Step};
use crate::queue::types::{QueueError, Receipt, StoreErrorKind};

pub(crate) struct Redis {
    link: Link,
    channel: String,
    preamble: Preamble,
    client: u128,
    /// The number of the latest run.
    serial: u64,
    timeout: Duration,
    lease: Duration,
    lobbies: Lobbies,
    /// Started when someone may first have to wait, so a producer has none.
    subscriber: Option<Background>,
}

impl Redis {
    pub(crate) fn connect(
        route: Route,
        options: &Options,
        name: &str,
        settings: &Settings,
        timeout: Duration,
        lobbies: Lobbies,
    ) -> Result<Self, QueueError> {
        let (client, deadline) = (rules::client_id(), Instant::now() + timeout);
        let mut names = Names::new(name, client);
        if route.is_cluster() {
            // While a slot moves, a script may not touch a key that it has just emptied, and would
            // fail half way. Naming a key that never exists makes the server refuse the run at the
            // start instead, with `TRYAGAIN`.
            names.keys.push(names.channel.clone());
        }
        let link = Link::open(route, &names.channel, options, deadline)?;
        let (preamble, channel) = (Preamble::new(&names, settings, timeout), names.channel);
        let mut redis = Self {
            link,
            channel,
            preamble,
            client,
            serial: 0,
            timeout,
            lease: settings.lease,
            lobbies,
            subscriber: None,
        };
        let reply = redis.invoke(&[Part::Open(!settings.guest)], deadline)?;
        let (_, mut values) = answer::envelope(reply.value, 1)?;
        if settings.guest && values.pop() != Some(Value::Int(1)) {
            return Err(QueueError::store(
                StoreErrorKind::NotFound,
                format!("there is no queue {name:?}"),
            ));
        }
        Ok(redis)
    }

    fn receipt(&self) -> Receipt {
        rules::receipt(self.client, self.serial)
    }

    /// Runs the script once.
    fn invoke(&mut self, parts: &[Part<'_>], deadline: Instant) -> Result<ScriptReply, QueueError> {
        self.serial += 1;
        let command = self.preamble.command(self.serial, self.receipt(), parts);
        // A claim's leases run while it waits for replicas, and its handlers need most of that time.
        let claims = parts.iter().any(|part| matches!(part, Part::Step(Step::Claim { .. })));
        self.link.invoke(&command, deadline, claims.then(|| self.lease / 4))
    }

    /// Returns a response for each request. Sets `unconfirmed` if replicas did not confirm the writes.
    fn run(
        &mut self,
        requests: &[Request],
        unconfirmed: &mut Option<QueueError>,
        deadline: Instant,
    ) -> Result<Vec<Response>, QueueError> {
        let parts = trips::parts(requests);
        let reply = self.invoke(&parts, deadline)?;
        *unconfirmed = reply.unconfirmed;
        let (now, values) = answer::envelope(reply.value, parts.len())?;
        let mut responses = Vec::with_capacity(requests.len());
        for (part, value) in parts.into_iter().zip(values) {
            let read = match (value, &*unconfirmed) {
                (Value::ServerError(error), _) => Err(self.link.refusal(error)),
                (_, Some(error)) if needs_replicas(part) => Err(error.clone()),
                (value, _) => answer::read(part, value, now, self.receipt()),
            };
            responses.extend(read.unwrap_or_else(|error| fail(part, &error)));
        }
        Ok(responses)
    }
}

fn fail(part: Part<'_>, error: &QueueError) -> Vec<Response> {
    let count = match part {
        Part::Inserts(requests) | Part::Acks(requests) => requests.len(),
        Part::Step(_) | Part::Open(_) => 1,
    };
    (0..count).map(|_| Response::Failed(error.clone())).collect()
}

/// A claim is answered even if no replica has it. A lost lease costs only a second delivery, but a
/// failed claim would use up an attempt of a message that no handler has seen.
fn needs_replicas(part: Part<'_>) -> bool {
    !matches!(part, Part::Step(Step::Claim { .. } | Step::Get(_) | Step::List { .. } | Step::Stats))
}

impl Backend for Redis {
    fn apply(&mut self, requests: &[Request], _: &mut News, deadline: Instant) -> Vec<Response> {
        let mut unconfirmed: Option<QueueError> = None;
        let responses = trips::each(requests, deadline, self.timeout, |run, deadline| {
            match &unconfirmed {
                // The replicas have used up one timeout, and each later run would cost another.
                Some(error) => Err(error.clone()),
                None => self.run(run, &mut unconfirmed, deadline),
            }
        });
        if self.subscriber.is_none() && requests.iter().zip(&responses).any(trips::may_wait) {
            // If the thread cannot start, the receivers' re-check finds the messages and comes here again.
            let (route, channel) = (self.link.route().clone(), self.channel.clone());
            self.subscriber = subscriber::start(route, channel, self.lobbies.clone()).ok();
        }
        responses
    }
}
