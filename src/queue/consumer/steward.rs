//! Feeds a crew, keeps its leases and brings the run to its end.
//!
//! A steward has no thread of its own. Its work is done in [turns](Steward::turn), on any thread.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::appetite::Appetite;
use super::attempt::Assignment;
use super::attendance::Attendance;
use super::claimer::Claimer;
use super::inbox::Inbox;
use super::ledger::Ledger;
use super::options::{Options, sweep_period};
use super::planner::Planner;
use super::trouble::Trouble;
use crate::Sleep;
use crate::queue::hub::{Hub, Shift};
use crate::queue::receive::Claim;
use crate::queue::runs::Renewer;
use crate::queue::store::lobby::real_time;
use crate::queue::supervision::{Deadline, Supervision, Switches, Term, has_rung};
use crate::queue::{Delivery, QueueError, StoreErrorKind};

/// How long the store has to confirm the verdicts that come with the end of the grace, or after it. It
/// is real time, so that a test on the manual clock need not move that.
const TIME_TO_CONFIRM: Duration = Duration::from_millis(250);

/// Those who run the handlers.
pub(super) trait Crew<T>: Send + Sync {
    /// Starts a handler for each assignment, in order, as handlers come free.
    fn start(&self, assignments: Vec<Assignment<T>>);

    /// Drops the prefetched assignments that have not begun, because the run is stopping.
    fn recall(&self);

    /// Drops the handlers that can be dropped, because the grace is over.
    fn cut_off(&self);
}

/// `'a` is `'static` if `T` is.
pub(super) struct Steward<'a, T> {
    hub: Arc<Hub<T>>,
    inbox: Arc<Inbox>,
    crew: Arc<dyn Crew<T> + 'a>,
    appetite: Appetite,
    claimer: Claimer<'a, T>,
    ledger: Ledger<T>,
    planner: Planner<'a, T>,
    trouble: Trouble<T>,
    #[cfg(feature = "metrics")]
    gauges: std::pin::Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
    attendance: Attendance<'a, T>,
    stage: Stage,
    result: Result<(), QueueError>,
    next_sweep: Option<Sleep>,
    grace: Option<Sleep>,
    time_to_confirm: Option<Sleep>,
    switches: Arc<Switches>,
    /// Its keys at the switches.
    listener: [usize; 2],
    _renewer: Option<Renewer>,
    /// Ends after the steps above are dropped, and before the hook, which may hold the last queue.
    _shift: Shift<T>,
    options: Options,
}

/// Where a steward stands after a turn. Until it is done, it is woken when it needs another.
pub(super) enum Outlook {
    Waits(Wait),
    /// The consumer is stopped or out of work, or the queue closed, and each attempt has ended.
    Done(Result<(), QueueError>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    ForStore,
    /// For a message, a verdict, a timer or a stop.
    Idle,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Working,
    /// No more messages are taken. The grace ends at this time.
    Draining(Deadline),
    PastGrace,
}

impl<'a, T: Send + Sync + 'a> Steward<'a, T> {
    pub(super) fn new(
        hub: &Arc<Hub<T>>,
        options: &Options,
        inbox: &Arc<Inbox>,
        crew: Arc<dyn Crew<T> + 'a>,
    ) -> Self {
        let switches = Arc::new(Switches([options.switch.clone(), hub.runs.stop.clone()]));
        Self {
            hub: hub.clone(),
            inbox: inbox.clone(),
            crew,
            appetite: Appetite::new(options),
            claimer: Claimer::new(hub),
            ledger: Ledger::new(hub),
            planner: Planner::new(hub),
            trouble: Trouble::new(hub, options.on_error.clone()),
            #[cfg(feature = "metrics")]
            gauges: Box::pin(super::gauges::refresh(hub.clone())),
            attendance: Attendance::new(hub, options.concurrency),
            stage: Stage::Working,
            result: Ok(()),
            next_sweep: None,
            grace: None,
            time_to_confirm: None,
            listener: switches.listen(&inbox.steward),
            switches,
            _renewer: options.perseveres.then(|| Renewer::new(&hub.runs.name)),
            _shift: Shift::begin(hub),
            options: options.clone(),
        }
    }

    /// Does what can be done now, and waits for neither the store nor the crew.
    pub(super) fn turn(&mut self, cx: &mut Context<'_>) -> Outlook {
        #[cfg(feature = "metrics")]
        if self.options.perseveres {
            _ = self.gauges.as_mut().poll(cx);
        }
        for verdict in self.inbox.take_verdicts() {
            self.ledger.end(verdict);
        }
        // A handler may call `stop` just before it returns. Looking after its verdict is taken makes sure
        // that no message is claimed in its place.
        self.heed_stop(cx);

        // All steps are submitted before any reply is polled, so that they share a round trip.
        let is_pausing = self.trouble.is_pausing(cx);
        if !is_pausing && self.tries_again() {
            self.try_again();
        }
        self.keep_leases(cx);
        self.take_messages(is_pausing, cx);
        self.ledger.poll(&mut self.trouble, cx);
        self.attendance.poll(cx);
        self.planner.add(self.ledger.successors.drain(..));
        self.planner.poll(&mut self.trouble, cx);

        // The timer of a pause that began in this turn needs a poll, and may be due already.
        if self.trouble.has_pause() && !self.trouble.is_pausing(cx) {
            cx.waker().wake_by_ref();
        }
        // The look that may end the run is still to be made.
        if self.may_be_idle() && !self.claimer.is_claiming() && !self.trouble.has_pause() {
            cx.waker().wake_by_ref();
        }
        if self.is_done(cx) {
            Outlook::Done(self.result.clone())
        } else if self.awaits_store() {
            Outlook::Waits(Wait::ForStore)
        } else {
            Outlook::Waits(Wait::Idle)
        }
    }

    fn heed_stop(&mut self, cx: &Context<'_>) {
        let wheel = &self.hub.wheel;
        let grace_ends = match self.switches.grace_ends() {
            _ if self.inbox.is_crew_gone() => Deadline::At(wheel.now()),
            Some(end) => end,
            None if self.hub.check_open().is_err() => Deadline::Never,
            None => return,
        };
        if self.stage == Stage::PastGrace {
            return;
        }
        if self.stage == Stage::Working && self.options.prefetch > 0 {
            self.crew.recall();
        }
        if self.stage != Stage::Draining(grace_ends) {
            self.stage = Stage::Draining(grace_ends);
            self.grace = grace_ends.sleep(wheel);
            // Failed errands get another try now, since the grace may end before the pause would.
            self.trouble.end_pause();
        }
        if has_rung(&mut self.grace, cx) {
            self.stage = Stage::PastGrace;
            self.crew.cut_off();
        }
    }

    /// Whether an errand that failed is tried again.
    fn tries_again(&self) -> bool {
        self.options.perseveres || self.stage == Stage::Working
    }

    fn try_again(&mut self) {
        self.ledger.try_again(self.hub.wheel.now(), &self.trouble);
        // A later claim comes across these again, but perhaps not before the queue seems idle.
        let unplanned = self.planner.take_failed();
        if self.options.ends_when_idle && self.stage == Stage::Working {
            self.planner.add(unplanned);
        }
    }

    fn keep_leases(&mut self, cx: &Context<'_>) {
        if has_rung(&mut self.next_sweep, cx) {
            let now = self.hub.wheel.now();
            self.ledger.sweep(now);
            self.plan_sweep(now, cx);
        }
    }

    fn plan_sweep(&mut self, now: Instant, cx: &Context<'_>) {
        if self.next_sweep.is_none() && self.ledger.running() > 0 && self.options.perseveres {
            let time = Deadline::after(now, sweep_period(self.hub.settings.lease));
            self.next_sweep = time.sleep(&self.hub.wheel);
            if self.next_sweep.as_mut().is_some_and(|sleep| sleep.poll_deadline(cx).is_ready()) {
                cx.waker().wake_by_ref();
            }
        }
    }

    /// The leases that a claim must leave room for. `consume` leaves out those of failed verdicts,
    /// because it must make another claim to learn of the outage.
    fn held(&self) -> usize {
        if self.options.perseveres { self.ledger.held() } else { self.ledger.running() }
    }

    /// Whether the run ends if a claim that is made now finds nothing.
    fn may_be_idle(&self) -> bool {
        self.options.ends_when_idle
            && self.stage == Stage::Working
            && self.ledger.is_empty()
            && !self.planner.awaits_store()
    }

    fn take_messages(&mut self, is_pausing: bool, cx: &mut Context<'_>) {
        let (held, takes_more) = (self.held(), self.stage == Stage::Working && !is_pausing);
        let wanted = if takes_more { self.appetite.wanted(held) } else { 0 };
        let patience = if self.may_be_idle() { Duration::ZERO } else { Duration::MAX };
        if !self.claimer.is_claiming() {
            self.appetite.may_claim(held);
        }
        let claimed = self.claimer.poll(wanted, patience, cx);
        if self.claimer.was_answered() {
            self.trouble.store_answered();
        }
        let Poll::Ready(claimed) = claimed else { return };
        match claimed {
            Ok(Some((claim, asked))) => self.hand_out(claim, asked, cx),
            Ok(None) => self.wind_up(Ok(())),
            // `heed_stop` notices this in the next turn.
            Err(QueueError::Closed) => {}
            Err(error) if self.options.perseveres => self.trouble.store_failed(error),
            Err(error) => self.wind_up(Err(error)),
        }
        if self.appetite.wanted(self.held()) > 0 {
            cx.waker().wake_by_ref();
        }
    }

    fn wind_up(&mut self, result: Result<(), QueueError>) {
        self.result = result;
        if self.stage == Stage::Working {
            self.stage = Stage::Draining(Deadline::Never);
        }
    }

    fn hand_out(&mut self, mut claim: Claim<T>, asked: Instant, cx: &Context<'_>) {
        self.appetite.claimed(claim.deliveries.len());
        self.planner.add(claim.unplanned.drain(..));
        let (now, mut has_aged) = (self.hub.wheel.now(), false);
        let deliveries = mem::take(&mut claim.deliveries);
        let mut assignments = Vec::from_iter(deliveries.into_iter().map(|delivery| {
            let lease = claim.term(&delivery, asked);
            has_aged |= self.ledger.renewal_time(lease).has_come(now);
            self.assign(delivery, lease)
        }));
        // A lease that came late may not last until the next sweep.
        if has_aged && self.options.perseveres {
            self.ledger.sweep(now);
        }
        self.plan_sweep(now, cx);
        // A claim can be answered after a stop. Dropping an assignment releases its message.
        if self.switches.grace_ends().is_none() {
            assignments.retain(|it| self.stage == Stage::Working || !it.is_prefetched);
            self.crew.start(assignments);
        }
    }

    fn assign(&mut self, delivery: Delivery<T>, lease: Term) -> Assignment<T> {
        let supervision =
            Supervision::new(lease, self.switches.clone(), self.hub.time_locked_out());
        let delivery = Arc::new(delivery.supervised(supervision));
        let is_prefetched = self.ledger.running() >= self.options.concurrency;
        let key = self.ledger.begin(delivery.clone(), lease);
        Assignment::new(delivery, key, lease, is_prefetched, self.inbox.clone())
    }

    fn awaits_store(&self) -> bool {
        self.ledger.awaits_store() || self.planner.awaits_store() || self.claimer.is_claiming()
    }

    fn is_done(&mut self, cx: &Context<'_>) -> bool {
        if self.stage == Stage::Working || self.ledger.running() > 0 {
            return false;
        }
        let unconfirmed = self.ledger.unconfirmed_verdicts();
        if !self.awaits_store() && (unconfirmed == 0 || !self.tries_again()) {
            return true;
        }
        if self.stage != Stage::PastGrace {
            return false;
        }
        let gives_up = self.trouble.is_failing() || {
            let begin = || real_time(&self.hub.wheel).sleep(TIME_TO_CONFIRM);
            self.time_to_confirm.get_or_insert_with(begin).poll_deadline(cx).is_ready()
        };
        if gives_up && unconfirmed > 0 {
            let text = format!(
                "the consumer stopped before the store had confirmed {unconfirmed} of its results; \
                 those messages may come again"
            );
            self.trouble.report(&QueueError::store(StoreErrorKind::Unreachable, text));
        }
        gives_up
    }
}

impl<T> Drop for Steward<'_, T> {
    fn drop(&mut self) {
        self.switches.forget(self.listener);
    }
}
