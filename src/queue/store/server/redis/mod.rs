//! The Redis store. All state is on the server, and is changed only by the script in `lua/`, which
//! runs the steps of a batch on the server's clock.
//!
//! | Modules | Job |
//! |---|---|
//! | `request`, `script`, `answer` | Translate steps to and from the script |
//! | `link`, `replicas`, `retry` | Repeat a trip until it is answered, and wait for replicas to have it |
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
use super::trips::{self, Bundle};
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::apart::Backend;
use crate::queue::store::server::rules;
use crate::queue::store::{Audience as Lobbies, News, Step};
use crate::queue::types::{QueueError, Receipt, StoreErrorKind};

pub(crate) struct Redis {
    link: Link,
    channel: String,
    preamble: Preamble,
    client: u128,
    /// The number of the latest trip.
    serial: u64,
    /// The number of the latest trip whose reply came.
    answered: u64,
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
            // fail half way. Naming a key that never exists makes the server refuse the trip at the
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
            answered: 0,
            timeout,
            lease: settings.lease,
            lobbies,
            subscriber: None,
        };
        let reply = redis.invoke(&[Bundle::Open(!settings.guest)], deadline)?;
        let (_, mut values) = answer::envelope(reply.value, 1)?;
        redis.answered = redis.serial;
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
    fn invoke(
        &mut self,
        bundles: &[Bundle<'_>],
        deadline: Instant,
    ) -> Result<ScriptReply, QueueError> {
        self.serial += 1;
        let command = self.preamble.command(self.serial, self.answered, self.receipt(), bundles);
        // A claim's leases run while it waits for replicas, and its handlers need most of that time.
        let claims =
            bundles.iter().any(|bundle| matches!(bundle, Bundle::Step(Step::Claim { .. })));
        self.link.invoke(&command, deadline, claims.then(|| self.lease / 4))
    }

    /// Returns an answer for each step. Sets `unconfirmed` if replicas did not confirm the writes.
    fn run(
        &mut self,
        steps: &[Step],
        unconfirmed: &mut Option<QueueError>,
        deadline: Instant,
    ) -> Result<Vec<Answered>, QueueError> {
        let bundles = trips::bundles(steps);
        let reply = self.invoke(&bundles, deadline)?;
        *unconfirmed = reply.unconfirmed;
        let (now, values) = answer::envelope(reply.value, bundles.len())?;
        self.answered = self.serial;
        let mut answers = Vec::with_capacity(steps.len());
        for (bundle, value) in bundles.into_iter().zip(values) {
            let read = match (value, &*unconfirmed) {
                (Value::ServerError(error), _) => Err(self.link.refusal(error)),
                (_, Some(error)) if needs_replicas(bundle) => Err(error.clone()),
                (value, _) => answer::read(bundle, value, now, self.receipt()),
            };
            answers.extend(read.unwrap_or_else(|error| fail(bundle, &error)));
        }
        Ok(answers)
    }
}

fn fail(bundle: Bundle<'_>, error: &QueueError) -> Vec<Answered> {
    let count = match bundle {
        Bundle::Inserts(steps) | Bundle::Acks(steps) => steps.len(),
        Bundle::Step(_) | Bundle::Open(_) => 1,
    };
    (0..count).map(|_| Err(error.clone())).collect()
}

/// A claim is answered even if no replica has it. A lost lease costs only a second delivery, but a
/// failed claim would use up an attempt of a message that no handler has seen.
fn needs_replicas(bundle: Bundle<'_>) -> bool {
    !matches!(
        bundle,
        Bundle::Step(Step::Claim { .. } | Step::Get(_) | Step::List { .. } | Step::Stats)
    )
}

impl Backend for Redis {
    fn apply(&mut self, steps: &[Step], _: &mut News, deadline: Instant) -> Vec<Answered> {
        let mut unconfirmed: Option<QueueError> = None;
        let answers = trips::each(steps, deadline, self.timeout, request::work, |run, deadline| {
            match &unconfirmed {
                // The replicas have used up one timeout, and each later trip would cost another.
                Some(error) => Err(error.clone()),
                None => self.run(run, &mut unconfirmed, deadline),
            }
        });
        if self.subscriber.is_none() && steps.iter().zip(&answers).any(trips::may_wait) {
            // If the thread cannot start, the receivers' re-check finds the messages and comes here again.
            let (route, channel) = (self.link.route().clone(), self.channel.clone());
            self.subscriber = subscriber::start(route, channel, self.lobbies.clone()).ok();
        }
        answers
    }
}
