//! The Redis store. All state is on the server, and is changed only by the script in `lua/`, which
//! runs the steps of a batch on the server's clock.

mod answer;
mod link;
mod request;
mod script;
mod subscriber;

use std::time::{Duration, Instant};

use redis::{Commands, Value};

use self::link::Link;
pub(crate) use self::link::Server;
use self::request::{Part, Preamble};
use self::script::Names;
use self::subscriber::Subscriber;
use super::stored::{Backend, Request, Response};
use super::{Answer, Lobbies, News, Pile, Step, server};
use crate::queue::rules::Settings;
use crate::queue::types::time::Now;
use crate::queue::types::{QueueError, Receipt, StoreErrorKind};

pub(crate) struct Redis {
    link: Link,
    channel: String,
    preamble: Preamble,
    client: u128,
    /// The number of the latest run.
    serial: u64,
    timeout: Duration,
    lobbies: Lobbies,
    /// Started when someone may first have to wait, so a producer has none.
    subscriber: Option<Subscriber>,
}

impl Redis {
    pub(crate) fn connect(
        server: Server,
        name: &str,
        settings: &Settings,
        timeout: Duration,
        lobbies: Lobbies,
    ) -> Result<Self, QueueError> {
        let (link, client) = (Link::open(server)?, server::client_id());
        let names = Names::new(name, client);
        let (preamble, channel) = (Preamble::new(&names, settings, timeout), names.channel);
        let mut redis =
            Self { link, channel, preamble, client, serial: 0, timeout, lobbies, subscriber: None };
        let (_, mut values) =
            redis.invoke(&[Part::Open(!settings.guest)], Instant::now() + timeout)?;
        if settings.guest && values.pop() != Some(Value::Int(1)) {
            return Err(QueueError::store(
                StoreErrorKind::NotFound,
                format!("there is no queue {name:?}"),
            ));
        }
        Ok(redis)
    }

    pub(crate) fn names(server: &Server) -> Result<Vec<String>, QueueError> {
        let scan = || -> redis::RedisResult<Vec<Vec<u8>>> {
            let pattern = redis::ScanOptions::default().with_pattern(script::META_PATTERN);
            server.connect()?.scan_options(pattern.with_count(1000))?.collect()
        };
        let keys = scan().map_err(|error| server.explain(&error))?;
        let names = keys.iter().filter_map(|key| script::queue_of(std::str::from_utf8(key).ok()?));
        Ok(std::collections::BTreeSet::from_iter(names).into_iter().collect())
    }

    fn receipt(&self) -> Receipt {
        server::receipt(self.client, self.serial)
    }

    /// Runs the script once. Returns the server's time, and a value or an error for each part.
    fn invoke(
        &mut self,
        parts: &[Part<'_>],
        deadline: Instant,
    ) -> Result<(Now, Vec<Value>), QueueError> {
        self.serial += 1;
        let command = self.preamble.command(self.serial, self.receipt(), parts);
        answer::envelope(self.link.invoke(&command, deadline)?, parts.len())
    }

    fn run(
        &mut self,
        requests: &[Request],
        deadline: Instant,
    ) -> Result<Vec<Response>, QueueError> {
        let parts = request::parts(requests);
        let (now, values) = self.invoke(&parts, deadline)?;
        let mut responses = Vec::with_capacity(requests.len());
        for (part, value) in parts.into_iter().zip(values) {
            let read = match value {
                Value::ServerError(error) => Err(self.link.refusal(&error.into())),
                value => answer::read(part, value, now, self.receipt()),
            };
            responses.extend(read.unwrap_or_else(|error| match part {
                Part::Inserts(requests) | Part::Acks(requests) => fail(requests, &error),
                Part::Step(_) | Part::Open(_) => vec![Response::Failed(error)],
            }));
        }
        Ok(responses)
    }
}

fn fail(requests: &[Request], error: &QueueError) -> Vec<Response> {
    requests.iter().map(|_| Response::Failed(error.clone())).collect()
}

/// Whether a caller may now wait for news.
fn may_wait((request, response): (&Request, &Response)) -> bool {
    let waits =
        matches!(request, Request::Step(Step::Claim { .. } | Step::List { pile: Pile::Dead, .. }));
    waits
        && matches!(response, Response::Answered(Answer::Found(look)) if !look.next.wait.is_zero())
}

impl Backend for Redis {
    fn apply(
        &mut self,
        requests: &[Request],
        _: &mut News,
        mut deadline: Instant,
    ) -> Vec<Response> {
        let (mut responses, mut left) = (Vec::with_capacity(requests.len()), requests);
        while !left.is_empty() {
            let (run, later) = request::next_run(left);
            match self.run(run, deadline) {
                Ok(more) => responses.extend(more),
                Err(error) if error.is_unreachable() => {
                    responses.extend(fail(left, &error));
                    break;
                }
                Err(error) => responses.extend(fail(run, &error)),
            }
            (left, deadline) = (later, Instant::now() + self.timeout);
        }
        if self.subscriber.is_none() && requests.iter().zip(&responses).any(may_wait) {
            // Without one, the re-check finds the messages, and tries this again.
            let (server, channel) = (self.link.server().clone(), self.channel.clone());
            self.subscriber = Subscriber::start(server, channel, self.lobbies.clone()).ok();
        }
        responses
    }
}
