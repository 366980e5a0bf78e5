//! A store's connections for calls. Each is made when all the others are busy.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::task::yield_now;
use tokio::time::timeout_at;

use super::address::Address;
use super::fault::Fault;
use super::runtime::Runtime;
use super::session::Session;

pub(super) const SIZE: usize = 3;

const GOODBYE_LIMIT: Duration = Duration::from_millis(250);
/// Once the server has had no room for another connection, calls wait this long for those that there are.
const THRIFT: Duration = Duration::from_secs(10);
/// A connection that has not been needed for this long gives up its place on the server.
const SPARE_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Pool {
    pub(super) address: Address,
    state: Mutex<State>,
    returned: Condvar,
    breaks: AtomicU64,
}

struct State {
    /// The last is taken first, and those that are connected are last.
    idle: Vec<Slot>,
    thrifty_until: Instant,
}

#[derive(Default)]
struct Slot {
    session: Option<Session>,
    runtime: Option<Runtime>,
    idle_since: Option<Instant>,
}

impl Slot {
    fn close(&mut self, deadline: Instant) {
        if let (Some(session), Some(runtime)) = (self.session.take(), &self.runtime) {
            let _ = runtime.run(async || timeout_at(deadline.into(), session.close()).await);
        }
    }
}

/// Gives a slot back, also after a panic.
struct Loan<'a> {
    pool: &'a Pool,
    slot: Slot,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let idle = &mut self.pool.state.lock().idle;
        let place = if self.slot.session.is_some() { idle.len() } else { 0 };
        idle.insert(place, Slot { idle_since: Some(Instant::now()), ..mem::take(&mut self.slot) });
        self.pool.returned.notify_all();
    }
}

impl Pool {
    pub(super) fn new(address: Address) -> Self {
        let idle = (0..SIZE).map(|_| Slot::default()).collect();
        let state = Mutex::new(State { idle, thrifty_until: Instant::now() });
        Self { address, state, returned: Condvar::new(), breaks: AtomicU64::new(0) }
    }

    /// How often a connection has broken. Each time, the server may have crashed and lost commits.
    pub(super) fn breaks(&self) -> u64 {
        self.breaks.load(Relaxed)
    }

    /// Tries `work` once. Getting a connection has until `reach_by`, and all of it until `end_by`.
    pub(super) fn attempt<R: Send>(
        &self,
        reach_by: Instant,
        end_by: Instant,
        work: impl AsyncFnOnce(&mut Session) -> Result<R, Fault> + Send,
    ) -> Result<R, Fault> {
        self.close_a_spare();
        let mut loan = self.lend(reach_by)?;
        let Slot { session: kept, runtime, .. } = &mut loan.slot;
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => runtime.insert(Runtime::new().map_err(Fault::Local)?),
        };
        let attempt = async || {
            let session = timeout_at(reach_by.into(), self.connected(kept.take())).await;
            // This closes the sockets of any attempts to connect that were given up.
            if !matches!(session, Ok(Ok(_))) {
                yield_now().await;
            }
            let mut session = session??;
            let result = timeout_at(end_by.into(), work(&mut session)).await?;
            if result.as_ref().is_err_and(Fault::spoils_the_session) {
                self.breaks.fetch_add(1, Relaxed);
            } else {
                *kept = Some(session);
            }
            result
        };
        let result = runtime.run(attempt).map_err(Fault::Local)?;
        if matches!(result, Err(Fault::Timeout)) {
            // The idle connections lead to the same silent host.
            self.state.lock().idle.iter_mut().for_each(|slot| slot.session = None);
            self.address.try_others_first();
        } else if result.as_ref().is_err_and(Fault::is_crowded) {
            self.state.lock().thrifty_until = Instant::now() + THRIFT;
        }
        result
    }

    fn lend(&self, deadline: Instant) -> Result<Loan<'_>, Fault> {
        let must_wait = |State { idle, thrifty_until }: &mut State| {
            let would_be_refused = idle.len() < SIZE && Instant::now() < *thrifty_until;
            idle.last().is_none_or(|next| next.session.is_none() && would_be_refused)
        };
        let mut state = self.state.lock();
        if self.returned.wait_while_until(&mut state, must_wait, deadline).timed_out() {
            return Err(Fault::Busy);
        }
        Ok(Loan { pool: self, slot: state.idle.pop().ok_or(Fault::Busy)? })
    }

    fn close_a_spare(&self) {
        let is_spare = |slot: &Slot| {
            slot.session.is_some() && slot.idle_since.is_some_and(|it| it.elapsed() > SPARE_LIFE)
        };
        let mut state = self.state.lock();
        let place =
            state.idle.split_last().and_then(|(_, others)| others.iter().position(is_spare));
        let Some(slot) = place.map(|place| state.idle.remove(place)) else { return };
        drop(state);
        Loan { pool: self, slot }.slot.close(Instant::now() + GOODBYE_LIMIT);
    }

    async fn connected(&self, session: Option<Session>) -> Result<Session, Fault> {
        if let Some(mut session) = session {
            if !session.has_ended().await {
                return Ok(session);
            }
            self.breaks.fetch_add(1, Relaxed);
        }
        // The future is large, and seldom needed.
        Box::pin(Session::start(&self.address)).await
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let deadline = Instant::now() + GOODBYE_LIMIT;
        self.state.get_mut().idle.iter_mut().for_each(|slot| slot.close(deadline));
    }
}
