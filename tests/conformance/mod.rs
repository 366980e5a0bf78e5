//! What every store must do. A test file runs it all with `mod conformance;` and one line:
//!
//! ```ignore
//! conformance::suite!(Rig::manual(|builder| builder.in_memory()));
//! conformance::suite!(#[ignore = "needs a server"] Rig::real(|builder| connect(builder)));
//! ```
//!
//! The expression is evaluated for each test, and its closure is called once, for an empty queue.

pub mod dead_letters;
pub mod leases;
pub mod limits;
pub mod managing;
#[allow(dead_code)] // It needs the manual clock.
pub mod model;
pub mod receiving;
pub mod sending;

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, SystemTime};

use tickwheel::queue::{DeadLetter, DelayQueue, Delivery, Message, QueueBuilder};
use tickwheel::{Backoff, ManualClock, Wheel};

pub type Queue = DelayQueue<String>;
pub type Builder = QueueBuilder<String>;

pub const MILLI: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// How long to wait for what must happen.
pub const LIMIT: Duration = Duration::from_secs(60);

/// A store, and the clock that it runs on.
pub struct Rig {
    pub wheel: Wheel,
    pub clock: Option<ManualClock>,
    open: Box<dyn Fn(Builder) -> Queue>,
}

#[allow(dead_code)] // Each test file uses the clock that suits its store.
impl Rig {
    pub fn manual(open: impl Fn(Builder) -> Queue + 'static) -> Self {
        let clock = ManualClock::new();
        let wheel = Wheel::builder().clock(&clock).workers(1).build().unwrap();
        Self { wheel, clock: Some(clock), open: Box::new(open) }
    }

    /// For a store that has a clock of its own.
    pub fn real(open: impl Fn(Builder) -> Queue + 'static) -> Self {
        Self { wheel: Wheel::new(), clock: None, open: Box::new(open) }
    }

    pub fn queue(&self) -> Queue {
        self.queue_with(|builder| builder)
    }

    /// Unless a test says otherwise, no lease lapses and no retry falls due.
    pub fn queue_with(&self, set: impl FnOnce(Builder) -> Builder) -> Queue {
        let long = 100_000 * HOUR;
        let builder = DelayQueue::builder(&self.wheel).lease(long).retry(Backoff::ladder([long]));
        (self.open)(set(builder))
    }

    /// A span of time. On the real clock, one unit is the slack that a test has for its own steps.
    pub fn units(&self, count: u32) -> Duration {
        count * Duration::from_millis(if self.clock.is_some() { 1000 } else { 400 })
    }

    pub fn now(&self) -> SystemTime {
        self.wheel.system_time()
    }

    pub fn pass(&self, time: Duration) {
        match &self.clock {
            Some(clock) => clock.advance(time),
            None => thread::sleep(time + 2 * MILLI),
        }
    }

    /// Lets `time` pass, and runs `check` as late before its end as this clock can promise.
    pub fn pass_checking(&self, time: Duration, check: impl FnOnce()) {
        let early = if self.clock.is_some() { time - MILLI } else { Duration::ZERO };
        self.pass(early);
        check();
        self.pass(time - early);
    }

    /// Asserts that nothing is delivered until `time` has passed, and takes what is delivered then.
    #[track_caller]
    pub fn take_after(&self, queue: &Queue, time: Duration) -> Delivery<String> {
        self.pass_checking(time, || assert_nothing(queue));
        take(queue)
    }

    /// Asserts that a reported time is `expected`: exactly, if the clock allows it.
    #[track_caller]
    pub fn assert_time(&self, time: SystemTime, expected: SystemTime) {
        let slack = if self.clock.is_some() { Duration::ZERO } else { self.units(1) };
        let error = time.duration_since(expected).unwrap_or_else(|early| early.duration());
        assert!(error <= slack, "{time:?} is not {expected:?}");
    }
}

pub fn message(text: impl ToString) -> Message<String> {
    Message::new(text.to_string())
}

#[track_caller]
pub fn take(queue: &Queue) -> Delivery<String> {
    queue.try_recv().unwrap().expect("a message is ready")
}

#[track_caller]
pub fn assert_nothing(queue: &Queue) {
    let delivery = queue.try_recv().unwrap();
    assert!(delivery.is_none(), "{delivery:?} is ready");
}

/// Acknowledges all that is ready, and returns the payloads.
pub fn drain(queue: &Queue) -> Vec<String> {
    let mut payloads = Vec::new();
    while let Some(delivery) = queue.try_recv().unwrap() {
        payloads.push(delivery.payload().clone());
        delivery.ack().unwrap();
    }
    payloads
}

/// Delayed, ready, leased and dead.
pub fn counts(queue: &Queue) -> [u64; 4] {
    let stats = queue.stats().unwrap();
    [stats.delayed, stats.ready, stats.leased, stats.dead]
}

pub fn dead(queue: &Queue) -> Vec<DeadLetter<String>> {
    queue.list_dead(None, 1000).unwrap().items
}

/// Runs `work` on a thread. The function that it returns waits for the result, up to [`LIMIT`].
pub fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> impl FnOnce() -> R {
    let (sender, result) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    move || result.recv_timeout(LIMIT).expect("the thread finishes")
}

/// A future that is polled only when it has been woken, so that a lost wake-up fails the test.
pub struct Task<'a, R> {
    future: Pin<Box<dyn Future<Output = R> + Send + 'a>>,
    waker: Waker,
    woken: mpsc::Receiver<()>,
}

struct Notify(mpsc::Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl<'a, R> Task<'a, R> {
    pub fn new(future: impl Future<Output = R> + Send + 'a) -> Self {
        let (sender, woken) = mpsc::channel();
        let waker = Waker::from(Arc::new(Notify(sender)));
        waker.wake_by_ref();
        Self { future: Box::pin(future), waker, woken }
    }

    /// Starts a future that must find nothing in `queue`, and runs it until it waits.
    #[track_caller]
    pub fn waiting(queue: &Queue, future: impl Future<Output = R> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        task.assert_waits(queue);
        task
    }

    #[track_caller]
    pub fn assert_waits(&mut self, queue: &Queue) {
        while self.woken.try_iter().count() > 0 {
            assert!(self.poll().is_pending(), "the future has finished");
            // Steps are answered in order, so by the second of these the future's waker has run.
            queue.stats().and(queue.stats()).unwrap();
        }
    }

    pub fn poll(&mut self) -> Poll<R> {
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    #[track_caller]
    pub fn finish(mut self) -> R {
        loop {
            self.woken.recv_timeout(LIMIT).expect("the future is woken");
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }
}

macro_rules! suite {
    (@group $attributes:tt $rig:expr; $($group:ident: $($test:ident)*;)*) => {
        $($(conformance::suite!(@test $attributes $rig; $group $test);)*)*
    };
    (@test [$(#[$attribute:meta])*] $rig:expr; $group:ident $test:ident) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            conformance::$group::$test(&$rig);
        }
    };
    (#[$attribute:meta] $rig:expr) => {
        conformance::suite!(@all [#[$attribute]] $rig);
    };
    (@all $attributes:tt $rig:expr) => {
        conformance::suite!(@group $attributes $rig;
            sending:
                a_short_delay_overtakes_a_long_one
                no_delay_is_ready_at_once
                long_delays_are_on_time
                the_largest_durations_mean_never
                a_fraction_of_a_millisecond_rounds_up
                order_is_by_due_time_then_by_sending
                levels_are_numbered_from_one
                a_duplicate_key_is_kept_out_while_the_first_is_live
                replace_takes_the_place_of_a_waiting_message
                any_text_is_a_key_or_a_payload
                a_batch_gets_a_result_for_each_message
                many_that_share_a_due_time_come_once_and_in_order;
            receiving:
                a_receiver_waits_on_until_a_message_comes
                a_blocked_thread_is_woken_on_time
                rescheduling_to_now_wakes_a_receiver
                a_retry_or_a_lapse_wakes_a_receiver
                a_timeout_ends_the_wait_and_not_the_queue
                a_batch_holds_what_is_due_up_to_its_size
                a_dropped_receive_loses_nothing
                a_stalled_receiver_holds_up_no_other
                the_async_forms_do_the_same
                closing_ends_receivers_and_lets_consumers_finish
                deliveries_and_watches_do_not_keep_a_queue_open
                many_producers_and_consumers_share_the_messages
                consume_acknowledges_or_retries
                consume_leases_no_more_than_its_concurrency;
            leases:
                a_ladder_of_equal_steps_gives_every_attempt
                retry_after_chooses_the_wait_but_gains_no_attempt
                a_dropped_delivery_is_a_failed_attempt
                a_lease_starts_on_delivery
                a_lapsed_lease_is_a_failed_attempt_at_its_end
                a_receipt_of_an_earlier_attempt_changes_nothing
                a_receipt_from_before_a_resend_changes_nothing
                extend_lengthens_a_lease_and_never_shortens_it
                thousands_of_leases_can_lapse_at_once
                a_long_error_is_cut_between_characters;
            limits:
                an_expired_message_stays_a_dead_letter
                the_smaller_time_to_live_wins_wherever_the_message_stands
                time_to_live_counts_from_the_due_time
                a_message_expires_between_attempts_but_not_during_one
                thousands_can_expire_at_once
                a_full_queue_refuses_and_counts_every_live_message
                a_full_queue_can_dead_letter_the_oldest;
            managing:
                cancel_tells_removed_in_flight_and_unknown_apart
                an_id_survives_as_text_and_a_made_up_one_finds_nothing
                reschedule_moves_a_waiting_message_either_way
                get_follows_a_message_through_its_states
                list_pages_through_what_waits_in_the_order_of_delivery
                large_payloads_are_all_listed_however_short_the_pages
                purge_removes_only_what_waits;
            dead_letters:
                a_dead_letter_keeps_its_story
                dead_letters_are_listed_in_order_of_death_and_removed
                a_resent_letter_starts_afresh
                a_letter_that_cannot_be_resent_stays
                a_resend_into_a_full_queue_swaps_places_with_the_oldest
                the_oldest_letters_are_dropped_and_counted
                a_watch_sees_each_letter_once
                a_watch_alone_notices_an_expiry_and_a_last_lapse;
        );
    };
    ($rig:expr) => {
        conformance::suite!(@all [] $rig);
    };
}

pub(crate) use suite;
