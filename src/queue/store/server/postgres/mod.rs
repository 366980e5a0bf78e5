//! The PostgreSQL store. All state is on the server, in the tables of `migrations/postgres`. A trip is
//! one call of `run` in `sql/`, and one commit, which the trips of several queues may share.

mod address;
mod answer;
mod bunch;
#[cfg(feature = "postgres-tls")]
mod certificate;
mod client;
mod fault;
mod figures;
mod foresight;
mod json;
mod link;
mod listener;
mod lodger;
mod password;
mod pool;
mod request;
mod rota;
mod row;
mod runtime;
mod schema;
mod session;
mod shortcut;
mod tls;
#[cfg(feature = "postgres-tls")]
mod trust;
mod url;
mod vigil;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::address::Address;
use self::client::{Client, Outing};
use self::fault::Fault;
use self::link::Link;
use self::lodger::Lodger;
pub use self::schema::POSTGRES_SCHEMA;
use self::schema::Schema;
use self::vigil::Vigil;
use super::trips;
use crate::queue::store::dispatch::{Backend, Opening, Part};
use crate::queue::store::lodging::Lodging;
use crate::queue::store::{Audience, Step};
use crate::queue::types::{QueueError, StoreErrorKind};

pub(crate) struct Postgres {
    link: Link,
    timeout: Duration,
    /// By the queue's name.
    vigils: Mutex<HashMap<String, Weak<Vigil>>>,
    /// After `advance`, calendars run ahead of the server by a lead that `foresight` does not know.
    has_advanced: AtomicBool,
}

impl Postgres {
    /// It connects when it is first used.
    pub(crate) fn new(address: Address, timeout: Duration) -> Self {
        Self {
            link: Link::new(address),
            timeout,
            vigils: Mutex::default(),
            has_advanced: false.into(),
        }
    }

    fn vigil(&self, name: &str, audience: &Audience) -> Arc<Vigil> {
        let mut vigils = self.vigils.lock();
        vigils.retain(|_, vigil| vigil.strong_count() > 0);
        vigils.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let vigil = Arc::new(Vigil::new(audience.clone()));
            vigils.insert(name.to_owned(), Arc::downgrade(&vigil));
            vigil
        })
    }

    fn prepare<'a>(&self, client: &mut Client, steps: &'a [Step]) -> Outing<'a> {
        #[cfg(feature = "test-util")]
        if steps.iter().any(|step| matches!(step, Step::Advance { .. })) {
            self.has_advanced.store(true, Relaxed);
        }
        let mut bunches = bunch::bunches(steps);
        if !self.has_advanced.load(Relaxed) {
            client.foresight.fill_in(&mut bunches);
        }
        client.prepare(bunches, self.link.pool.breaks())
    }

    fn apply_alone(&self, part: &mut Part<'_, Client>, deadline: Instant) {
        let Part { queue: client, steps, news, notices, answers, .. } = part;
        let send = |steps: &[Step], deadline| {
            let quick =
                client.shortcut(steps).map_or(Ok(None), |it| self.link.try_shortcut(&it, deadline));
            if let Some(sent) = quick? {
                return Ok(vec![client.sent(sent, news)]);
            }
            let outing = self.prepare(client, steps);
            let rows = self.link.run(&outing.trip, deadline).inspect_err(|_| client.move_on())?;
            client.answers(&outing, &mut rows.into_iter(), news, notices)
        };
        *answers = Some(trips::each(steps, deadline, self.timeout, trips::work, send));
    }

    fn apply_together(&self, parts: &mut [Part<'_, Client>], deadline: Instant) {
        let is_one_trip =
            |steps: &[Step]| trips::next_trip(steps, trips::work).len() == steps.len();
        let mut parts = Vec::from_iter(parts.iter_mut().filter(|part| is_one_trip(part.steps)));
        // All processes then lock queues in the same order.
        parts.sort_by(|a, b| a.queue.channel.cmp(&b.queue.channel));
        let outings = Vec::from_iter(parts.iter_mut().map(|it| self.prepare(it.queue, it.steps)));
        let trips = Vec::from_iter(outings.iter().map(|outing| &outing.trip));
        if trips.is_empty() {
            return;
        }
        let (done, rows) = self.link.try_together(&trips, deadline);
        let mut rows = rows.into_iter();
        for ((part, outing), _) in parts.into_iter().zip(&outings).zip(done).filter(|it| it.1) {
            let answers = part.queue.answers(outing, &mut rows, &mut part.news, &mut part.notices);
            let failed =
                |error: QueueError| part.steps.iter().map(|_| Err(error.clone())).collect();
            part.answers = Some(answers.unwrap_or_else(failed));
        }
    }

    /// If no thread can be started, receivers look each second, and each look tries again.
    fn subscribe_if_needed(
        &self,
        Part { queue: client, steps, answers, .. }: &mut Part<'_, Client>,
    ) {
        if client.subscription.is_none()
            && steps.iter().zip(answers.iter().flatten()).any(trips::may_wait)
        {
            let (id, listener) = (client.id(), self.link.listener());
            client.subscription =
                listener.map(|it| it.subscribe(&client.channel, id, &client.audience));
        }
    }
}

impl Backend for Postgres {
    type Queue = Client;

    const LANES: usize = pool::SIZE;
    const HAS_OWN_CLOCK: bool = true;

    fn reach(&self) -> Result<(), QueueError> {
        self.link.set_up(false, self.timeout).map(drop)
    }

    fn migrate(&self) -> Result<(), QueueError> {
        self.link.set_up(true, self.timeout).map(drop)
    }

    fn names(&self) -> Result<Vec<String>, QueueError> {
        match self.link.set_up(false, self.timeout)? {
            Schema::Missing => Ok(Vec::new()),
            Schema::Outdated | Schema::Ready => self.link.queue_names(self.timeout),
        }
    }

    fn open(
        &self,
        Opening { name, settings, audience, .. }: Opening<'_>,
    ) -> Result<Client, QueueError> {
        let (link, creates) = (&self.link, !settings.guest);
        let vigil = self.vigil(name, audience);
        let mut client = Client::new(name, settings, audience.clone(), vigil.clone(), self.timeout);
        let channel = match link.set_up(creates, self.timeout)? {
            Schema::Missing => None,
            Schema::Outdated => return Err(link.explain(&Fault::Outdated)),
            Schema::Ready => {
                let outing = client.prepare(vec![bunch::Bunch::Open(creates)], 0);
                let rows = link.run(&outing.trip, Instant::now() + self.timeout)?;
                client.read(&outing, &mut rows.into_iter())?.channel()
            }
        };
        let missing =
            || QueueError::store(StoreErrorKind::NotFound, format!("there is no queue {name:?}"));
        client.channel = channel.ok_or_else(missing)?;
        let (identity, address) = (link.identity(self.timeout)?, link.pool.address.clone());
        client.lodger = Some(Lodger::new(name, settings, identity, address, vigil));
        Ok(client)
    }

    fn lodging(&self, client: &Client) -> Option<Box<dyn Lodging>> {
        Some(Box::new(client.lodger.clone()?))
    }

    fn apply(&self, parts: &mut [Part<'_, Client>], deadline: Instant) {
        parts.iter_mut().filter(|part| !part.is_repeat).for_each(|part| part.queue.move_on());
        match parts {
            [part] => self.apply_alone(part, deadline),
            _ => self.apply_together(parts, deadline),
        }
        parts.iter_mut().for_each(|part| self.subscribe_if_needed(part));
    }
}
