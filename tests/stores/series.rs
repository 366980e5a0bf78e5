//! Recurring messages.

use std::time::SystemTime;

use testkit::{MILLI, Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::Missed;
use tickwheel::queue::{DeadReason, MessageState, Outcome, Overflow, QueueError, Recurrence};

use super::*;

const PERIOD: Duration = Duration::from_secs(10);

testkit::on_every_store! {
    a_series_keeps_its_rhythm_through_retries_and_ends_at_its_count
    calling_recur_again_moves_nothing
    another_schedule_replaces_the_series_but_never_overlaps_it
    the_series_goes_on_however_an_occurrence_ends
    missed_slots_are_skipped_made_up_or_start_a_new_rhythm
    a_late_occurrence_that_misses_no_slot_keeps_the_rhythm
    a_series_ends_when_its_next_slot_would_never_come
    a_long_outage_under_a_time_to_live_leaves_one_dead_letter
    a_look_during_an_outage_costs_no_occurrence
    cancelling_or_revoking_ends_a_series
    a_series_is_not_evicted_and_its_dead_letter_can_be_resent
    a_waiting_receiver_gets_each_occurrence
    an_occurrence_that_expires_before_its_retry_is_followed_on_time
    series_are_listed
    a_bad_series_is_refused
    an_early_run_spends_no_slot
    a_run_that_is_moved_to_its_own_slot_spends_it
    an_occurrence_does_not_inherit_the_last_error
    a_skip_drops_one_occurrence
}

#[cfg(feature = "cron")]
testkit::on_every_store!(a_calendar_series_follows_its_zone);

fn recur(queue: &Queue, recurrence: Recurrence) {
    queue.recur("k", "x".into(), recurrence).unwrap();
}

#[track_caller]
fn next_time(queue: &Queue) -> SystemTime {
    queue.get_key("k").unwrap().expect("the series is live").due()
}

fn a_series_keeps_its_rhythm_through_retries_and_ends_at_its_count(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([3 * SECOND])));
    let (start, mut ids) = (site.clock.system_time(), Vec::new());
    recur(&queue, Recurrence::every(PERIOD).first_after(SECOND).times(3));
    for slot in (0..3).map(|n| start + SECOND + n * PERIOD) {
        assert_eq!((next_time(&queue), counts(&queue)), (slot, [1, 0, 0, 0]));
        site.clock.advance(slot.duration_since(site.clock.system_time()).unwrap() - MILLI);
        assert_nothing(&queue);
        site.clock.advance(MILLI);
        take(&queue).with_error("busy").retry().unwrap();
        site.clock.advance(3 * SECOND);
        let second = take(&queue);
        assert_eq!((second.slot(), second.attempt(), second.key()), (Some(slot), 2, Some("k")));
        ids.push(second.id());
        second.ack().unwrap();
    }
    assert!(ids[0] < ids[1] && ids[1] < ids[2]);
    assert_eq!(counts(&queue), [0; 4]);
}

fn an_early_run_spends_no_slot(site: &Site) {
    let (queue, start) = (queue(site), site.now());
    recur(&queue, Recurrence::every(PERIOD));
    queue.reschedule_key("k", Duration::ZERO).unwrap();
    take(&queue).ack().unwrap();
    assert_eq!(next_time(&queue), start + PERIOD);

    // Moved ahead and then past its slot, it is a late run like any other.
    queue.reschedule_key("k", SECOND).unwrap();
    queue.reschedule_key("k", PERIOD + SECOND).unwrap();
    site.take_after(&queue, PERIOD + SECOND).ack().unwrap();
    assert_eq!(next_time(&queue), start + 2 * PERIOD);
}

fn a_run_that_is_moved_to_its_own_slot_spends_it(site: &Site) {
    let (queue, start) = (queue(site), site.now());
    recur(&queue, Recurrence::every(PERIOD));
    queue.reschedule_key("k", PERIOD).unwrap();
    site.take_after(&queue, PERIOD).ack().unwrap();
    assert_eq!(next_time(&queue), start + 2 * PERIOD);
}

fn an_occurrence_does_not_inherit_the_last_error(site: &Site) {
    let queue = queue(site);
    recur(&queue, Recurrence::every(PERIOD));
    site.take_after(&queue, PERIOD).with_error("busy").retry_after(Duration::ZERO).unwrap();
    take(&queue).ack().unwrap();
    assert_eq!(site.take_after(&queue, PERIOD).last_error(), None);
}

fn a_skip_drops_one_occurrence(site: &Site) {
    let (queue, start) = (queue(site), site.now());
    recur(&queue, Recurrence::every(PERIOD));
    assert_eq!(queue.skip_key("k"), Ok(Outcome::Done));
    let leased = site.take_after(&queue, 2 * PERIOD);
    assert_eq!(queue.skip_key("k"), Ok(Outcome::InFlight));
    // A dropped delivery of the last attempt leaves the next occurrence without its slot.
    leased.release().unwrap();
    let once = queue_with(site, |builder| builder.retry(Backoff::ladder([])));
    if site.is_stored() {
        drop(take(&once));
        assert_eq!(once.skip_key("k"), Ok(Outcome::Done));
        assert_eq!(next_time(&queue), start + 4 * PERIOD);
    }

    queue.send(message("x").key("single")).unwrap();
    assert_eq!(
        [(); 2].map(|()| queue.skip_key("single")),
        [Ok(Outcome::Done), Ok(Outcome::Unknown)]
    );
}

fn calling_recur_again_moves_nothing(site: &Site) {
    let (queue, start) = (queue(site), site.clock.system_time());
    let again =
        |payload: &str| queue.recur("k", payload.into(), Recurrence::every(PERIOD)).unwrap();
    let id = again("old");
    site.clock.advance(SECOND);
    assert_eq!((again("old"), next_time(&queue)), (id, start + PERIOD));
    site.clock.advance(PERIOD);
    let leased = take(&queue);
    assert_eq!((again("new"), counts(&queue)), (id, [0, 0, 1, 0]));
    leased.ack().unwrap();
    assert_eq!(next_time(&queue), start + 2 * PERIOD);
    site.clock.advance(PERIOD);
    assert_eq!(drain(&queue), ["new"]);
}

fn another_schedule_replaces_the_series_but_never_overlaps_it(site: &Site) {
    let (queue, start) = (queue(site), site.clock.system_time());
    recur(&queue, Recurrence::every(HOUR));
    recur(&queue, Recurrence::every(PERIOD).times(1));
    assert_eq!((next_time(&queue), counts(&queue)), (start + PERIOD, [1, 0, 0, 0]));

    site.clock.advance(PERIOD);
    let last_of_the_old = take(&queue);
    let new = Recurrence::every(SECOND).times(2);
    queue.recur("k", "new".into(), new.clone()).unwrap();
    site.clock.advance(5 * SECOND);
    assert_nothing(&queue);
    last_of_the_old.ack().unwrap();
    assert_eq!(queue.get_key("k").unwrap().unwrap().recurrence(), Some(new));
    let first = take(&queue);
    assert_eq!((first.payload().as_str(), first.slot()), ("new", Some(start + PERIOD + SECOND)));
    first.ack().unwrap();
    site.clock.advance(SECOND);
    assert_eq!((drain(&queue).len(), counts(&queue)), (1, [0; 4]));
}

fn the_series_goes_on_however_an_occurrence_ends(site: &Site) {
    let once = Backoff::ladder([]);
    let queue =
        queue_with(site, |builder| builder.lease(SECOND).retry(once).time_to_live(2 * SECOND));
    let start = site.clock.system_time();
    recur(&queue, Recurrence::every(PERIOD));
    site.clock.advance(PERIOD);
    take(&queue).reject().unwrap();
    site.clock.advance(PERIOD);
    drop(take(&queue));
    assert_eq!(next_time(&queue), start + 3 * PERIOD);
    site.clock.advance(PERIOD);
    let _lapses = take(&queue);
    site.clock.advance(PERIOD);
    take(&queue).release().unwrap();
    site.clock.advance(3 * SECOND);

    let next = queue.get_key("k").unwrap().unwrap();
    assert_eq!(
        (next.due(), next.state(), next.attempts()),
        (start + 5 * PERIOD, MessageState::Delayed, 0)
    );
    assert_nothing(&queue);
    let letters = dead(&queue);
    let reasons = [
        DeadReason::Rejected,
        DeadReason::OutOfAttempts,
        DeadReason::OutOfAttempts,
        DeadReason::Expired,
    ];
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| (letter.slot().unwrap(), letter.reason()))),
        Vec::from_iter((1..).map(|n| start + n * PERIOD).zip(reasons)),
    );
    site.clock.advance(7 * SECOND);
    assert_eq!(take(&queue).last_error(), None);
}

fn missed_slots_are_skipped_made_up_or_start_a_new_rhythm(site: &Site) {
    let queue = queue(site);
    for (missed, runs, next) in
        [(Missed::Skip, 1, 40), (Missed::Burst, 3, 40), (Missed::Delay, 1, 45)]
    {
        let start = site.clock.system_time();
        recur(&queue, Recurrence::every(PERIOD).missed(missed));
        site.clock.advance(35 * SECOND);
        assert_eq!(
            (drain(&queue).len(), next_time(&queue)),
            (runs, start + next * SECOND),
            "{missed:?}"
        );
    }
}

fn a_late_occurrence_that_misses_no_slot_keeps_the_rhythm(site: &Site) {
    let (queue, start) = (queue(site), site.clock.system_time());
    recur(&queue, Recurrence::every(PERIOD).missed(Missed::Delay));
    site.clock.advance(2 * PERIOD - MILLI);
    take(&queue).ack().unwrap();
    assert_eq!(next_time(&queue), start + 2 * PERIOD);
}

fn a_series_ends_when_its_next_slot_would_never_come(site: &Site) {
    let queue = queue(site);
    recur(&queue, Recurrence::every(Duration::MAX).first_after(Duration::ZERO));
    take(&queue).ack().unwrap();
    assert_eq!(counts(&queue), [0; 4]);
}

fn a_long_outage_under_a_time_to_live_leaves_one_dead_letter(site: &Site) {
    let (queue, start) =
        (queue_with(site, |builder| builder.time_to_live(SECOND)), site.clock.system_time());
    recur(&queue, Recurrence::every(PERIOD));
    site.clock.advance(HOUR);
    assert_eq!((take(&queue).slot(), dead(&queue).len()), (Some(start + HOUR), 1));
}

fn a_look_during_an_outage_costs_no_occurrence(site: &Site) {
    let (queue, start) =
        (queue_with(site, |builder| builder.time_to_live(SECOND)), site.clock.system_time());
    recur(&queue, Recurrence::every(PERIOD).times(2));
    site.clock.advance(PERIOD + 2 * SECOND);
    assert_eq!(queue.stats().unwrap().dead, 1);
    site.clock.advance(HOUR - PERIOD - 2 * SECOND);
    assert_eq!((take(&queue).slot(), dead(&queue).len()), (Some(start + HOUR), 1));
}

fn cancelling_or_revoking_ends_a_series(site: &Site) {
    let queue = queue(site);
    recur(&queue, Recurrence::every(PERIOD));
    assert_eq!(queue.cancel_key("k"), Ok(Outcome::Done));
    recur(&queue, Recurrence::every(PERIOD).first_after(Duration::ZERO));
    let leased = take(&queue);
    assert_eq!((queue.cancel_key("k"), queue.revoke_key("k")), (Ok(Outcome::InFlight), Ok(true)));
    assert_eq!(leased.ack(), Err(QueueError::LeaseLost));
    recur(&queue, Recurrence::every(PERIOD));
    assert_eq!(queue.purge(), Ok(1));
    assert_eq!((counts(&queue), queue.list_series(None, 10).unwrap().items.len()), ([0; 4], 0));
}

fn a_series_is_not_evicted_and_its_dead_letter_can_be_resent(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(2).overflow(Overflow::DeadLetterOldest));
    let start = site.clock.system_time();
    recur(&queue, Recurrence::every(PERIOD).first_after(Duration::ZERO));
    take(&queue).reject().unwrap();
    queue.send(message("evicted")).unwrap();
    queue.resend_dead(dead(&queue)[0].id()).unwrap().unwrap();

    let resent = take(&queue);
    assert_eq!((resent.payload().as_str(), resent.key(), resent.slot()), ("x", None, Some(start)));
    assert_eq!(*queue.send(message("y")).unwrap_err().reason(), QueueError::Full);
    resent.ack().unwrap();
    assert_eq!((next_time(&queue), counts(&queue)), (start + PERIOD, [1, 0, 0, 1]));
}

fn a_waiting_receiver_gets_each_occurrence(site: &Site) {
    let queue = queue(site);
    recur(&queue, Recurrence::every(PERIOD));
    for _ in 0..3 {
        let receiver = Task::waiting(&queue, queue.recv_async());
        site.clock.advance(PERIOD);
        Task::new(receiver.finish().unwrap().ack_async()).finish().unwrap();
        assert_eq!(counts(&queue), [1, 0, 0, 0]);
    }
}

/// It all takes less time than a receiver on a server sleeps at most.
fn an_occurrence_that_expires_before_its_retry_is_followed_on_time(site: &Site) {
    let period = Duration::from_secs(3);
    let queue = site.open(site.builder().lease(HOUR).time_to_live(period / 3));
    recur(&queue, Recurrence::every(period).first_after(Duration::ZERO));
    let mut held = take(&queue);
    for handling in [0, 2, 0].map(Duration::from_secs) {
        site.clock.advance(handling);
        let mut receiver = Task::waiting(&queue, queue.recv_async());
        held.retry_after(HOUR).unwrap();
        receiver.assert_waits(&queue);
        site.clock.advance(period - handling);
        held = receiver.finish().unwrap();
        assert_eq!(held.slot(), Some(site.now()));
    }
}

fn series_are_listed(site: &Site) {
    let queue = queue(site);
    queue.send(message("single").after(HOUR)).unwrap();
    let fancy = Recurrence::every(Duration::from_micros(1500))
        .first_after(Duration::ZERO)
        .times(9)
        .missed(Missed::Delay);
    let all =
        [("a", Recurrence::every(Duration::MAX)), ("b", fancy), ("c", Recurrence::every(HOUR))];
    for (key, recurrence) in all.clone() {
        queue.recur(key, key.into(), recurrence).unwrap();
    }
    let _leased = take(&queue);
    let first = queue.list_series(None, 2).unwrap();
    let second = queue.list_series(first.next, 2).unwrap();
    let listed = first
        .items
        .iter()
        .chain(&second.items)
        .map(|it| (it.key().unwrap(), it.recurrence().unwrap()));
    assert_eq!((Vec::from_iter(listed), second.next), (all.into(), None));
}

fn a_bad_series_is_refused(site: &Site) {
    let queue = queue(site);
    let refusal = |key, recurrence| queue.recur(key, "x".into(), recurrence).unwrap_err();
    assert!(refusal("k", Recurrence::every(Duration::ZERO)).to_string().contains("period"));
    assert!(refusal("k", Recurrence::every(PERIOD).times(0)).to_string().contains("at least one"));
    assert_eq!(refusal("", Recurrence::every(PERIOD)), QueueError::InvalidKey(0));
    let single = queue.send(message("single").key("k")).unwrap();
    assert_eq!(refusal("k", Recurrence::every(PERIOD)), QueueError::Duplicate(single));
}

#[cfg(feature = "cron")]
fn a_calendar_series_follows_its_zone(site: &Site) {
    // 2027-03-27 at 00:00 UTC, the day before Berlin's clocks skip from 02:00 to 03:00.
    let midnight = SystemTime::UNIX_EPOCH + Duration::from_secs(1_806_105_600);
    site.clock.set_system_time(midnight);
    let queue = queue(site);
    let cron = "30 2 * * *".parse::<tickwheel::Cron>().unwrap().in_zone("Europe/Berlin").unwrap();
    recur(&queue, Recurrence::cron(cron));
    for slot in [90, 25 * 60, 48 * 60 + 30].map(|minutes| midnight + minutes * 60 * SECOND) {
        assert_eq!(next_time(&queue), slot);
        site.clock.advance(slot.duration_since(site.clock.system_time()).unwrap());
        let delivery = take(&queue);
        assert_eq!((delivery.slot(), delivery.ack()), (Some(slot), Ok(())));
    }
}
