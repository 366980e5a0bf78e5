//! A message's story, the history, the totals and the list of consumers.

use std::{process, thread};

use testkit::{MILLI, counts, dead, drain, message, take, wait_until};
use tickwheel::queue::{
    Ending, FailedAttempt, Failure, MAX_FAILURES, Message, Overflow, Recurrence,
};

use super::groups::pair;
use super::*;

testkit::on_every_store! {
    a_message_keeps_its_failures_through_death_and_resending
    only_the_latest_failures_are_kept
    lateness_counts_from_the_first_due_time
    totals_only_rise
    each_ending_is_kept
    a_key_has_all_its_messages_oldest_first
    the_setting_is_stored_and_age_bounds_the_history
    max_history_bounds_it_too
    a_lower_max_history_holds_at_once
    a_letter_that_was_resent_before_there_was_a_history_is_not_in_it
    a_message_that_has_moved_stays_in_the_history
    each_occurrence_has_a_story_of_its_own
    running_consumers_are_known
}

fn errors(failures: &[FailedAttempt]) -> Vec<(u32, Option<&str>)> {
    failures.iter().map(|failure| (failure.attempt(), failure.error())).collect()
}

fn listed(queue: &Queue) -> Vec<(String, Ending)> {
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page = queue.list_history(after, 3).unwrap();
        all.extend(page.items.iter().map(|it| (it.payload().unwrap().clone(), it.ending())));
        let Some(next) = page.next else { return all };
        after = Some(next);
    }
}

fn a_message_keeps_its_failures_through_death_and_resending(site: &Site) {
    let queue = queue_with(site, |it| it.retry(Backoff::ladder([SECOND; 5])).history(100 * HOUR));
    let start = site.now();
    let id = queue.send(message("callback").key("k").header("to", "shop").after(SECOND)).unwrap();
    site.take_after(&queue, SECOND).with_error("503:\0'").retry().unwrap();
    site.take_after(&queue, SECOND).retry().unwrap();
    let _lapses = site.take_after(&queue, SECOND);
    site.take_after(&queue, HOUR + SECOND).postpone(SECOND).unwrap();

    let so_far = [(1, Some("503:\0'")), (2, None), (3, Some("the lease lapsed"))];
    let info = queue.get(id).unwrap().unwrap();
    assert_eq!((info.sent_at(), info.first_due()), (Some(start), Some(start + SECOND)));
    assert_eq!(errors(info.failures()), so_far);
    let times = Vec::from_iter(info.failures().iter().map(FailedAttempt::time));
    assert_eq!(times, [SECOND, 2 * SECOND, HOUR + 3 * SECOND].map(|span| start + span));
    assert!(
        info.failures().iter().all(|it| it.process().ends_with(&format!(":{}", process::id())))
    );

    let last = site.take_after(&queue, SECOND);
    assert_eq!((last.failures(), last.first_due()), (info.failures(), info.first_due()));
    last.with_error("gone").reject().unwrap();
    let letter = dead(&queue).remove(0);
    assert_eq!(errors(letter.failures()), [&so_far[..], &[(4, Some("gone"))]].concat());
    assert_eq!((letter.sent_at(), letter.first_due()), (info.sent_at(), info.first_due()));
    assert!(queue.history_of(id).unwrap().is_none());

    queue.resend_dead(id).unwrap();
    let again = take(&queue);
    assert_eq!(
        (again.resent_from(), again.failures().len(), again.sent_at()),
        (Some(id), 0, Some(site.now()))
    );
    again.ack().unwrap();
    let [old, new] = &queue.history_of_key("k").unwrap()[..] else { panic!("two have ended") };
    assert_eq!((old.id(), old.ending(), old.failures()), (id, Ending::Resent, letter.failures()));
    assert_eq!(
        (old.attempts(), old.first_due(), old.last_error()),
        (4, info.first_due(), Some("gone"))
    );
    assert_eq!(
        (new.resent_from(), new.ending(), new.ended_at()),
        (Some(id), Ending::Acknowledged, site.now())
    );
    assert_eq!((new.header("to"), new.attempts()), (Some("shop"), 1));
}

fn only_the_latest_failures_are_kept(site: &Site) {
    let queue = queue_with(site, |it| it.retry(Backoff::ladder([Duration::ZERO; 20])));
    queue.send(message("")).unwrap();
    (1..=15).for_each(|n| take(&queue).with_error(n).retry().unwrap());
    let delivery = take(&queue);
    let kept = delivery.failures().iter().map(|it| it.error().unwrap().parse::<usize>().unwrap());
    assert!(kept.eq(16 - MAX_FAILURES..16));
}

fn lateness_counts_from_the_first_due_time(site: &Site) {
    let queue = queue(site);
    let lateness = || queue.stats().map(|it| (it.oldest_unfinished, it.retrying)).unwrap();
    queue.send(message("postponed").key("postponed").after(SECOND)).unwrap();
    queue.send(message("retried").after(2 * SECOND)).unwrap();
    assert_eq!(lateness(), (None, 0));

    let leased = site.take_after(&queue, SECOND);
    site.clock.advance(SECOND);
    assert_eq!(lateness(), (Some(SECOND), 0));
    leased.postpone(100 * HOUR).and(take(&queue).retry()).unwrap();
    site.clock.advance(SECOND);
    assert_eq!((lateness(), queue.stats().unwrap().oldest_ready), ((Some(2 * SECOND), 1), None));

    queue.cancel_key("postponed").unwrap();
    let again = site.take_after(&queue, HOUR - SECOND);
    assert_eq!(lateness(), (Some(HOUR), 1));
    again.ack().unwrap();
    assert_eq!(lateness(), (None, 0));
}

fn totals_only_rise(site: &Site) {
    let [queue, other] = pair(site);
    assert!(queue.send_batch((0..5).map(message)).iter().all(Result::is_ok));
    queue.send(message("expires").key("k").after(SECOND).time_to_live(SECOND)).unwrap();
    queue.send(message("refused").key("k")).unwrap_err();
    assert!(queue.ack_batch([take(&queue), take(&queue)]).iter().all(Result::is_ok));
    take(&other).retry().and(take(&queue).reject()).unwrap();
    let _lapses = take(&other);
    site.clock.advance(HOUR);
    queue.purge().and(queue.purge_dead()).unwrap();

    let stats = other.stats().unwrap();
    assert_eq!(
        [stats.total_sent, stats.total_acknowledged, stats.total_failed, stats.total_dead],
        [6, 2, 3, 2]
    );
    assert_eq!((counts(&queue), stats.retrying), ([0; 4], 0));
}

fn each_ending_is_kept(site: &Site) {
    let queue =
        queue_with(site, |it| it.history(HOUR).max_len(1).overflow(Overflow::DeadLetterOldest));
    let send = |text: &str| queue.send(message(text).key(text).group("g").chain("c")).unwrap();
    let acknowledged = send("acknowledged");
    drain(&queue);
    queue.cancel(send("cancelled")).unwrap();
    send("revoked");
    queue.revoke(take(&queue).id()).unwrap();
    send("skipped");
    queue.skip_key("skipped").unwrap();
    send("evicted");
    send("replaced");
    queue.replace(message("purged").key("replaced")).unwrap();
    queue.purge().unwrap();

    use Ending::*;
    let endings = [Purged, Replaced, Skipped, Revoked, Cancelled, Acknowledged];
    assert_eq!(listed(&queue), endings.map(|ending| (ending.to_string(), ending)));
    let found = queue.history_of(acknowledged).unwrap().unwrap();
    assert_eq!(
        (found.key(), found.group(), found.chain()),
        (Some("acknowledged"), Some("g"), Some("c"))
    );
}

fn a_key_has_all_its_messages_oldest_first(site: &Site) {
    let queue = queue_with(site, |it| it.history(HOUR));
    for (n, key) in ["k", "k:", "K", "k", "k\0", "k"].into_iter().enumerate() {
        queue.send(message(n).key(key)).unwrap();
        drain(&queue);
    }
    let found = queue.history_of_key("k").unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.payload().unwrap())), ["0", "3", "5"]);
    assert!(queue.history_of_key("never").unwrap().is_empty());
    assert!(queue.history_of_key(&"too long".repeat(9999)).unwrap().is_empty());
}

fn the_setting_is_stored_and_age_bounds_the_history(site: &Site) {
    let store = site.store();
    let open = |builder: Builder| builder.open(&store, "q").unwrap();
    let queue = open(site.builder());
    let end = |text: &str| {
        queue.send(message(text).key(text)).map(|id| (queue.cancel(id), id).1).unwrap()
    };
    end("unrecorded");
    drop(open(site.builder().history(HOUR)));
    assert_eq!(queue.stats().unwrap().history, Some(HOUR));

    let old = end("old");
    site.clock.advance(SECOND);
    end("new");
    site.clock.advance(HOUR - SECOND - MILLI);
    assert_eq!(listed(&queue).len(), 2);
    site.clock.advance(MILLI);
    assert_eq!(listed(&queue), [("new".into(), Ending::Cancelled)]);
    assert!(
        queue.history_of(old).unwrap().is_none() && queue.history_of_key("old").unwrap().is_empty()
    );

    drop(open(site.builder().history(Duration::ZERO)));
    end("unrecorded");
    assert_eq!((listed(&queue), queue.stats().unwrap().history), (vec![], None));
}

fn max_history_bounds_it_too(site: &Site) {
    let queue = queue_with(site, |it| it.history(HOUR).max_history(5));
    for round in 0..3 {
        assert!(
            queue.send_batch((0..40).map(|n| message(40 * round + n))).iter().all(Result::is_ok)
        );
        assert!(queue.ack_batch(queue.recv_batch(40).unwrap()).iter().all(Result::is_ok));
    }
    let kept = listed(&queue).into_iter().map(|(text, _)| text);
    assert_eq!(Vec::from_iter(kept), ["119", "118", "117", "116", "115"]);
}

fn a_lower_max_history_holds_at_once(site: &Site) {
    let store = site.store();
    let open = |most| -> Queue {
        site.builder().history(HOUR).max_history(most).open(&store, "q").unwrap()
    };
    let queue = open(10);
    (0..5).for_each(|n| _ = queue.cancel(queue.send(message(n)).unwrap()));
    drop(open(2));
    assert_eq!(Vec::from_iter(listed(&queue).into_iter().map(|(text, _)| text)), ["4", "3"]);
}

fn a_letter_that_was_resent_before_there_was_a_history_is_not_in_it(site: &Site) {
    let store = site.store();
    let queue: Queue = site.builder().open(&store, "q").unwrap();
    let id = queue.send(message("x")).unwrap();
    take(&queue).reject().and(queue.resend_dead(id)).unwrap();
    drop(site.builder::<String>().history(HOUR).open(&store, "q").unwrap());
    assert_eq!(listed(&queue), []);
}

fn a_message_that_has_moved_stays_in_the_history(site: &Site) {
    let store = site.store();
    let [source, target] = ["source", "target"]
        .map(|name| site.builder::<Vec<u8>>().history(HOUR).open(&store, name).unwrap());
    let id = source.send(Message::new(vec![1]).after(HOUR)).unwrap();
    source.move_to(&target, Duration::ZERO, |_| {}).unwrap();
    assert_eq!(source.history_of(id).unwrap().unwrap().ending(), Ending::Moved);
}

fn each_occurrence_has_a_story_of_its_own(site: &Site) {
    let queue = queue_with(site, |it| it.history(100 * HOUR));
    queue.recur("sweep", "sweep".into(), Recurrence::every(HOUR)).unwrap();
    drain(&queue);
    site.take_after(&queue, HOUR).retry_after(SECOND).unwrap();
    site.take_after(&queue, SECOND).ack().unwrap();
    let next = site.take_after(&queue, HOUR - SECOND);
    assert_eq!((next.failures().len(), next.first_due()), (0, Some(site.now())));
    let last = queue.history_of_key("sweep").unwrap().pop().unwrap();
    assert_eq!((last.failures().len(), last.slot()), (1, Some(site.now() - HOUR)));
}

fn running_consumers_are_known(site: &Site) {
    let [queue, operator] = pair(site);
    let consumer = queue.consumer().concurrency(3);
    assert_eq!(operator.consumers().unwrap(), []);
    let seen = thread::scope(|scope| {
        scope.spawn(|| consumer.run(|_| Ok::<(), Failure>(())).unwrap());
        wait_until(|| !operator.consumers().unwrap().is_empty());
        let seen = operator.consumers().unwrap();
        // Its roll call goes by the real clock, so by the store's it falls silent.
        site.clock.advance(HOUR);
        let later = operator.consumers().unwrap();
        consumer.stop(HOUR);
        assert!(later.iter().all(|it| it.last_seen == site.now()));
        seen
    });
    assert_eq!((seen.len(), seen[0].concurrency, seen[0].last_seen), (1, 3, site.now() - HOUR));
    assert!(seen[0].process.ends_with(&format!(":{}", process::id())));

    let consumer = queue.consumer();
    thread::scope(|scope| {
        scope.spawn(|| consumer.run(|_| Ok::<(), Failure>(())).unwrap());
        wait_until(|| !operator.consumers().unwrap().is_empty());
        consumer.stop(HOUR);
    });
    wait_until(|| operator.consumers().unwrap().is_empty());
}
