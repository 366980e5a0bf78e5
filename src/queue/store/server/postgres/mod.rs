//! The PostgreSQL store. All state is on the server, in the schema of `sql/`. The requests that wait
//! together make one *run*: a call of `tickwheel.run`, which is one round trip and one commit.

mod address;
mod answer;
mod fault;
mod link;
mod listener;
mod request;
mod runtime;
mod schema;
mod tls;
#[cfg(feature = "postgres-tls")]
mod trust;

use std::time::{Duration, Instant};

pub(crate) use self::address::Address;
use self::answer::{PartialCount, Reader, RunReply};
use self::link::Link;
use self::listener::{Hearing, Listener};
use self::request::{Preamble, Turn};
use self::runtime::OnThread;
pub use self::schema::POSTGRES_SCHEMA;
use super::trips::{self, Part};
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::{Backend, Request, Response};
use crate::queue::store::server::rules;
use crate::queue::store::{Lobbies, News, Step};
use crate::queue::types::{QueueError, StoreErrorKind};

/// The longest that anyone sleeps while notifications are not known to arrive.
const DEAF_RECHECK: Duration = Duration::from_secs(1);

/// `stats` counts a large queue in several steps. If the next takes this long to come, its caller has
/// gone, and the next caller starts afresh.
const PARTIAL_COUNT_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Postgres {
    link: OnThread<Link>,
    address: Address,
    name: String,
    preamble: Preamble,
    client: u128,
    /// The number of the latest run, and of the latest that is known to have left a memo.
    serial: u64,
    last_memo: u64,
    counted: Option<(PartialCount, Instant)>,
    timeout: Duration,
    lobbies: Lobbies,
    /// Started when someone may first have to wait, so a producer has none.
    listener: Option<Listener>,
}

fn start_link(address: &Address) -> Result<OnThread<Link>, QueueError> {
    OnThread::start("tickwheel-postgres", Link::new(address.clone()), Link::close)
}

/// A client's id as a `bigint`. It takes the upper half, because receipts come from the lower.
fn short_id(client: u128) -> i64 {
    (client >> 64) as i64
}

impl Postgres {
    pub(crate) fn connect(
        address: Address,
        name: &str,
        settings: &Settings,
        timeout: Duration,
        lobbies: Lobbies,
    ) -> Result<Self, QueueError> {
        let (client, creates) = (rules::client_id(), !settings.guest);
        let mut postgres = Self {
            link: start_link(&address)?,
            address,
            name: name.to_owned(),
            preamble: Preamble::new(short_id(client), name, settings, timeout),
            client,
            serial: 0,
            last_memo: 0,
            counted: None,
            timeout,
            lobbies,
            listener: None,
        };
        if postgres.link.with(async move |link| link.open(creates, timeout).await)? {
            let deadline = Instant::now() + timeout;
            let mut reply =
                postgres.invoke(&[Part::Open(creates)], PartialCount::default(), deadline)?;
            let is_missing = reply.steps.pop().and_then(|open| open.numbers) == Some(vec![Some(0)]);
            if !is_missing {
                return Ok(postgres);
            }
        }
        Err(QueueError::store(StoreErrorKind::NotFound, format!("there is no queue {name:?}")))
    }

    pub(crate) fn names(address: &Address, timeout: Duration) -> Result<Vec<String>, QueueError> {
        start_link(address)?.with(async move |link| match link.open(false, timeout).await? {
            true => link.queue_names(timeout).await,
            false => Ok(Vec::new()),
        })
    }

    fn hearing(&self) -> Hearing {
        self.listener.as_ref().map_or(Hearing::Deaf, Listener::hearing)
    }

    fn invoke(
        &mut self,
        parts: &[Part<'_>],
        counted: PartialCount,
        deadline: Instant,
    ) -> Result<RunReply, QueueError> {
        self.serial += 1;
        let (serial, probe) = (self.serial, self.hearing() == Hearing::WantsProbe);
        let receipt = rules::receipt(self.client, serial);
        let turn = Turn { serial, last_memo: self.last_memo, receipt, probe };
        let run = self.preamble.run(turn, parts, counted.place);
        let rows = self.link.with(async move |link| link.run(&run, deadline).await)?;
        let reply = answer::run_reply(rows, parts.len())?;
        if reply.has_memo {
            self.last_memo = serial;
        }
        if let (Some(listener), true) = (&self.listener, probe) {
            listener.probe_was_sent();
        }
        Ok(reply)
    }

    fn run(
        &mut self,
        requests: &[Request],
        news: &mut News,
        deadline: Instant,
    ) -> Result<Vec<Response>, QueueError> {
        let asks = |wanted: fn(&Step) -> bool| {
            requests.iter().any(|request| matches!(request, Request::Step(step) if wanted(step)))
        };
        let counted = match self.counted.take_if(|_| asks(|step| matches!(step, Step::Stats))) {
            Some((counted, since)) if since.elapsed() < PARTIAL_COUNT_LIFE => counted,
            _ => PartialCount::default(),
        };

        let parts = trips::parts(requests);
        let reply = self.invoke(&parts, counted, deadline)?;
        // The listener ignores this client's own notifications, so its news comes with the reply.
        let resumes = asks(|step| matches!(step, Step::Pause(false)));
        answer::add_news(news, if resumes { [Some(0); 2] } else { reply.news });
        let mut reader = Reader {
            now: reply.now,
            receipt: rules::receipt(self.client, self.serial),
            recheck: if self.hearing() == Hearing::Proven { Duration::MAX } else { DEAF_RECHECK },
            counted,
            unfinished: None,
        };
        let steps = parts.into_iter().zip(reply.steps);
        let responses = steps.flat_map(|(part, step)| reader.read(part, step)).collect();
        self.counted = reader.unfinished.map(|counted| (counted, Instant::now())).or(self.counted);
        Ok(responses)
    }
}

impl Backend for Postgres {
    fn apply(&mut self, requests: &[Request], news: &mut News, deadline: Instant) -> Vec<Response> {
        let responses = trips::each(requests, deadline, self.timeout, |run, deadline| {
            self.run(run, news, deadline)
        });
        if self.listener.is_none() && requests.iter().zip(&responses).any(trips::may_wait) {
            // If no thread can be started, receivers look each second, and each look tries again.
            let (address, name) = (self.address.clone(), self.name.clone());
            let lobbies = self.lobbies.clone();
            self.listener = Listener::start(address, name, short_id(self.client), lobbies).ok();
        }
        responses
    }
}
