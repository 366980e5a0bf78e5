//! The way to one database: its connections, and trying a trip on them again and again.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_postgres::Row;

use super::address::Address;
use super::fault::Fault;
use super::listener::Listener;
use super::lodger;
use super::pool::Pool;
use super::request::{self, Manner, Trip};
use super::schema::{self, Schema};
use super::session::Session;
use super::shortcut::{LoneSend, Sent};
use crate::queue::store::server::trips;
use crate::queue::types::{QueueError, StoreErrorKind};

/// The time that a try gets, however little is left of the store's timeout.
const SHORTEST_TRY: Duration = Duration::from_millis(250);
/// After this, a first try gives way to one on a new connection. Each later one gets longer.
const FIRST_TRY: Duration = Duration::from_secs(5);
/// The most time that a round of several queues gets. After that, each goes alone.
const SHARED_TRY: Duration = Duration::from_secs(3);
/// The most time that the server spends on a statement which other queues wait for, and how much
/// more it gets for each trip that shares it.
const SHARED_RUN: Duration = Duration::from_millis(250);
const PER_TRIP: Duration = Duration::from_millis(10);
/// For migrating the schema, or waiting while another process does.
const SETUP_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Link {
    pub(super) pool: Pool,
    /// It lasts for as long as any queue subscribes.
    listener: Mutex<Weak<Listener>>,
}

impl Link {
    pub(super) fn new(address: Address) -> Self {
        Self { pool: Pool::new(address), listener: Mutex::default() }
    }

    pub(super) fn explain(&self, fault: &Fault) -> QueueError {
        fault.explain(&self.pool.address)
    }

    /// `None` if it cannot be started.
    pub(super) fn listener(&self) -> Option<Arc<Listener>> {
        let mut known = self.listener.lock();
        let start = || Listener::start(self.pool.address.clone()).ok().map(Arc::new);
        known.upgrade().or_else(start).inspect(|listener| *known = Arc::downgrade(listener))
    }

    /// Connects, in one try so that a wrong address fails at once. Returns the schema's state at the end.
    pub(super) fn set_up(&self, migrates: bool, limit: Duration) -> Result<Schema, QueueError> {
        let prepare = async |client: &_| match schema::look(client).await? {
            Schema::Missing | Schema::Outdated if migrates => {
                schema::migrate(client).await.map(|()| Schema::Ready)
            }
            found => Ok(found),
        };
        let result = self.attempt(limit, SETUP_LIMIT, async |session| session.ask(prepare).await);
        result.map_err(|fault| self.explain(&fault))
    }

    pub(super) fn queue_names(&self, limit: Duration) -> Result<Vec<String>, QueueError> {
        let ask = async |session: &mut Session| session.ask(schema::queue_names).await;
        self.attempt(limit, Duration::ZERO, ask).map_err(|fault| self.explain(&fault))
    }

    pub(super) fn identity(&self, limit: Duration) -> Result<Vec<String>, QueueError> {
        let ask = async |session: &mut Session| session.ask(lodger::identity).await;
        self.attempt(limit, Duration::ZERO, ask).map_err(|fault| self.explain(&fault))
    }

    /// Sends the trip, and repeats it until the deadline. `run.sql` says why that is safe.
    pub(super) fn run(&self, trip: &Trip<'_>, deadline: Instant) -> Result<Vec<Row>, QueueError> {
        let (mut manner, mut failures, mut longest) = (Manner::Plain, 0, FIRST_TRY);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let fault = match self.try_once(trip, manner, left.min(longest)) {
                Ok(rows) => return Ok(rows),
                Err(fault) => fault,
            };
            if fault.is_contention() && manner == Manner::Plain {
                manner = Manner::Careful;
                continue;
            } else if !fault.may_pass() {
                return Err(self.explain(&self.diagnose(fault)));
            } else if matches!(fault, Fault::Timeout) {
                longest *= 2;
            }
            failures += 1;
            let pause = trips::pause(failures);
            if Instant::now() + pause >= deadline {
                return Err(self.explain(&fault));
            }
            thread::sleep(pause);
        }
    }

    /// `None` if the trip is still to be run, which is safe even if this has taken effect.
    pub(super) fn try_shortcut(
        &self,
        call: &LoneSend<'_>,
        deadline: Instant,
    ) -> Result<Option<Sent>, QueueError> {
        let limit = deadline.saturating_duration_since(Instant::now()).min(FIRST_TRY);
        match self.attempt(limit, Duration::ZERO, async |session| call.make(session).await) {
            Err(fault @ Fault::Timeout) if Instant::now() >= deadline => Err(self.explain(&fault)),
            result => Ok(result.ok().flatten()),
        }
    }

    fn try_once(
        &self,
        trip: &Trip<'_>,
        manner: Manner,
        limit: Duration,
    ) -> Result<Vec<Row>, Fault> {
        let client = trip.client(manner, limit.max(SHORTEST_TRY));
        let (statement, arguments) = (request::statement(1), trip.arguments(&client));
        self.attempt(limit, Duration::ZERO, async |it| it.commit(&statement, &arguments).await)
    }

    /// Tries the trips of several queues once. Returns whether each is done, and the rows of those that are.
    ///
    /// They share a commit. If one of them fails, meets a lock or is slow, that is undone and each gets a
    /// transaction of its own, so that the others need not wait for it.
    pub(super) fn try_together(
        &self,
        trips: &[&Trip<'_>],
        deadline: Instant,
    ) -> (Vec<bool>, Vec<Row>) {
        let limit =
            deadline.saturating_duration_since(Instant::now()).clamp(SHORTEST_TRY, SHARED_TRY);
        let clients = Vec::from_iter(trips.iter().map(|trip| trip.client(Manner::Shared, limit)));
        let each = Vec::from_iter(trips.iter().zip(&clients).map(|(trip, it)| trip.arguments(it)));
        let work = async |session: &mut Session| {
            let (statement, all) = (request::statement(trips.len()), each.as_flattened());
            let for_all = SHARED_RUN + PER_TRIP * trips.len() as u32;
            if let Some(Some(rows)) = session.pipeline(&statement, &[all], for_all).await?.pop() {
                return Ok((vec![true; trips.len()], rows));
            }
            let each = Vec::from_iter(each.iter().map(|arguments| &arguments[..]));
            let results = session.pipeline(&request::statement(1), &each, SHARED_RUN).await?;
            let done = results.iter().map(Option::is_some).collect();
            Ok((done, results.into_iter().flatten().flatten().collect()))
        };
        self.attempt(limit, Duration::ZERO, work).unwrap_or_default()
    }

    /// It has `limit` in all, and `extra` once it is connected.
    fn attempt<R: Send>(
        &self,
        limit: Duration,
        extra: Duration,
        work: impl AsyncFnOnce(&mut Session) -> Result<R, Fault> + Send,
    ) -> Result<R, Fault> {
        let deadline = Instant::now() + limit.max(SHORTEST_TRY);
        let result = self.pool.attempt(deadline, deadline + extra, work);
        if result.as_ref().is_err_and(Fault::is_crowded) {
            self.listener.lock().upgrade().inspect(|listener| listener.give_way());
        }
        result
    }

    /// If a trip failed because it does not fit the schema, asks whether the version is the cause.
    fn diagnose(&self, fault: Fault) -> Fault {
        if fault.kind() != StoreErrorKind::NotAQueue {
            return fault;
        }
        match self.attempt(FIRST_TRY, Duration::ZERO, async |it| it.ask(schema::look).await) {
            Err(newer @ Fault::Newer(_)) => newer,
            Ok(Schema::Outdated) => Fault::Outdated,
            _ => fault,
        }
    }
}
