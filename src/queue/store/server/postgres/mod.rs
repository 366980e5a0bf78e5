//! The PostgreSQL store. All state is on the server, in the tables of `migrations/postgres`. A trip is
//! one call of `run` in `sql/`, and one commit.

mod address;
mod answer;
#[cfg(feature = "postgres-tls")]
mod certificate;
mod fault;
mod link;
mod listener;
mod password;
mod request;
mod rota;
mod runtime;
mod schema;
mod tls;
#[cfg(feature = "postgres-tls")]
mod trust;
mod url;

use std::time::{Duration, Instant};

pub(crate) use self::address::Address;
use self::answer::{PartialCount, Reader, TripReply};
use self::fault::Fault;
use self::link::Link;
use self::listener::{Hearing, Listener};
use self::request::{Preamble, Serials};
use self::runtime::OnThread;
pub use self::schema::POSTGRES_SCHEMA;
use self::schema::Schema;
use super::trips::{self, Bundle};
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::apart::Backend;
use crate::queue::store::server::rules;
use crate::queue::store::{Audience as Lobbies, News, Step};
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
    /// The number of the latest trip, and of the latest that is known to have left a memo.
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
        let is_there =
            match postgres.link.with(async move |link| link.open(creates, timeout).await)? {
                Schema::Missing => false,
                Schema::Outdated => return Err(Fault::Outdated.explain(&postgres.address)),
                Schema::Ready => {
                    let (open, deadline) = ([Bundle::Open(creates)], Instant::now() + timeout);
                    postgres.invoke(&open, PartialCount::default(), deadline)?.finds_the_queue()
                }
            };
        let missing =
            || QueueError::store(StoreErrorKind::NotFound, format!("there is no queue {name:?}"));
        is_there.then_some(postgres).ok_or_else(missing)
    }

    pub(crate) fn migrate(address: &Address, timeout: Duration) -> Result<(), QueueError> {
        start_link(address)?.with(async move |link| link.open(true, timeout).await.map(drop))
    }

    pub(crate) fn names(address: &Address, timeout: Duration) -> Result<Vec<String>, QueueError> {
        start_link(address)?.with(async move |link| match link.open(false, timeout).await? {
            Schema::Missing => Ok(Vec::new()),
            Schema::Outdated | Schema::Ready => link.queue_names(timeout).await,
        })
    }

    fn hearing(&self) -> Hearing {
        self.listener.as_ref().map_or(Hearing::Deaf, Listener::hearing)
    }

    fn invoke(
        &mut self,
        bundles: &[Bundle<'_>],
        counted: PartialCount,
        deadline: Instant,
    ) -> Result<TripReply, QueueError> {
        self.serial += 1;
        let (serial, probe) = (self.serial, self.hearing() == Hearing::WantsProbe);
        let receipt = rules::receipt(self.client, serial);
        let serials = Serials { serial, last_memo: self.last_memo, receipt, probe };
        let run = self.preamble.run(serials, bundles, counted.place);
        let rows = self.link.with(async move |link| link.run(&run, deadline).await)?;
        let reply = answer::trip_reply(rows, bundles.len())?;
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
        steps: &[Step],
        news: &mut News,
        deadline: Instant,
    ) -> Result<Vec<Answered>, QueueError> {
        let asks = |wanted: fn(&Step) -> bool| steps.iter().any(wanted);
        let counted = match self.counted.take_if(|_| asks(|step| matches!(step, Step::Stats))) {
            Some((counted, since)) if since.elapsed() < PARTIAL_COUNT_LIFE => counted,
            _ => PartialCount::default(),
        };

        let bundles = trips::bundles(steps);
        let reply = self.invoke(&bundles, counted, deadline)?;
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
        let replies = bundles.into_iter().zip(reply.bundles);
        let answers = replies.flat_map(|(bundle, reply)| reader.read(bundle, reply)).collect();
        self.counted = reader.unfinished.map(|counted| (counted, Instant::now())).or(self.counted);
        Ok(answers)
    }
}

impl Backend for Postgres {
    fn apply(&mut self, steps: &[Step], news: &mut News, deadline: Instant) -> Vec<Answered> {
        let answers = trips::each(steps, deadline, self.timeout, trips::work, |run, deadline| {
            self.run(run, news, deadline)
        });
        if self.listener.is_none() && steps.iter().zip(&answers).any(trips::may_wait) {
            // If no thread can be started, receivers look each second, and each look tries again.
            let (address, name) = (self.address.clone(), self.name.clone());
            let lobbies = self.lobbies.clone();
            self.listener = Listener::start(address, name, short_id(self.client), lobbies).ok();
        }
        answers
    }
}
