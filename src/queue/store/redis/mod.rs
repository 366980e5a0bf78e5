//! The Redis store. All state is on the server, and is changed only by the script in `lua/`, which
//! runs the steps of a batch on the server's clock.

mod answer;
mod link;
mod request;
mod subscriber;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use self::link::{Link, Server};
use self::request::{Names, Part};
use self::subscriber::Subscriber;
use super::stored::{Answer, Backend, Step};
use crate::queue::rules::{Fate, Rules};
use crate::queue::signal::{News, Signals};
use crate::queue::time::{self, Now};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError, StoreErrorKind};

impl<T: Payload> QueueBuilder<T> {
    /// Connects to the queue called `name` on a Redis server, which any number of processes can share.
    /// Needs the feature `redis`.
    ///
    /// `url` is `redis://[user][:password@]host[:port][/database]` or
    /// `redis+unix:///path[?user=...&pass=...]`. The name is
    /// any text of 1 to 255 bytes. Time is the server's, so the wheel must run on the real clock.
    ///
    /// ```no_run
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::{DelayQueue, Message};
    ///
    /// let queue = DelayQueue::builder(&Wheel::new()).connect_redis("redis://localhost", "orders")?;
    /// queue.send(Message::new("close order 42".to_owned()))?;
    /// # Ok::<(), tickwheel::queue::QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the URL or the name. [`QueueError::Store`] if the server
    /// cannot be reached, refuses the password, or holds something else under that name, such as a
    /// queue of a later release. No error shows the password.
    pub fn connect_redis(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.stored(name, |builder, signals| {
            let mut redis = Redis {
                link: Link::open(Server::parse(url.as_ref())?)?,
                names: Names::new(name),
                rules: builder.rules.clone(),
                serial: 0,
                signals: signals.clone(),
                subscriber: None,
            };
            redis.run(&[])?;
            Ok(redis)
        })
    }
}

struct Redis {
    link: Link,
    names: Names,
    rules: Rules,
    /// The number of the latest request.
    serial: u64,
    signals: Arc<Signals>,
    /// Started when someone first finds nothing, so a producer has none.
    subscriber: Option<Subscriber>,
}

impl Backend for Redis {
    fn apply(&mut self, steps: &[Step], _: &mut News) -> Vec<Result<Answer, QueueError>> {
        let mut answers = Vec::with_capacity(steps.len());
        let mut outage = None;
        for parts in request::plan(steps) {
            let results = outage.clone().map_or_else(|| self.run(&parts), Err);
            let results = results.unwrap_or_else(|error| {
                outage = error.is_unreachable().then(|| error.clone());
                parts.iter().map(|_| Err(error.clone())).collect()
            });
            for (part, result) in parts.iter().zip(results) {
                part.record(result, &mut answers);
            }
        }
        if self.subscriber.is_none() && answers.iter().flatten().any(Answer::found_nothing) {
            // Without one, the re-check finds the messages, and tries this again.
            let (server, channel) = (self.link.server().clone(), self.names.channel.clone());
            self.subscriber = Subscriber::start(server, channel, self.signals.clone()).ok();
        }
        answers
    }
}

impl Redis {
    /// Runs the script until it has caught up and carried out `parts`.
    fn run(&mut self, parts: &[Part<'_>]) -> Result<Vec<Result<Answer, QueueError>>, QueueError> {
        self.serial += 1;
        let mut fates = String::new();
        loop {
            let command = request::command(&self.names, &self.rules, self.serial, &fates, parts);
            let (status, micros, values) = answer::envelope(self.link.invoke(&command)?)?;
            match status.as_str() {
                "done" if values.len() == parts.len() => {
                    let now = Now(Duration::from_micros(micros));
                    let read = |(part, value)| match value {
                        Value::ServerError(error) => Err(self.link.refusal(&error.into())),
                        value => answer::read(part, value, now),
                    };
                    return Ok(parts.iter().zip(values).map(read).collect());
                }
                "behind" => {
                    for attempt in values {
                        self.add_fate(&mut fates, answer::parse(attempt)?);
                    }
                }
                _ => return Err(wrong_version(values)),
            }
        }
    }

    /// Tells the script what follows when the lease of an attempt has lapsed.
    fn add_fate(&self, fates: &mut String, attempt: u32) {
        let _ = match self.rules.after_failure(attempt, None) {
            Fate::Retry(wait) => write!(fates, " {attempt}={}", time::ceil(wait)),
            _ => write!(fates, " {attempt}=dead"),
        };
    }
}

fn wrong_version(mut values: Vec<Value>) -> QueueError {
    match values.pop().map(answer::parse::<u32>) {
        Some(Ok(version @ 2..)) => QueueError::store(
            StoreErrorKind::NewerFormat,
            format_args!("the queue's keys have layout version {version}; this release knows 1"),
        ),
        _ => QueueError::store(
            StoreErrorKind::NotAQueue,
            "the keys under this name are not those of a queue",
        ),
    }
}
