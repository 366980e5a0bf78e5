//! Groups and limits. Chains are in `chains`.

use testkit::{MILLI, Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{Delivery, Limit, MAX_KEY_LEN, Outcome, Overflow, QueueError, Recurrence};

use super::*;

testkit::on_every_store! {
    a_slow_group_delays_no_other
    a_rate_holds_for_all_handles_and_costs_one_lease_each
    a_retry_counts_against_the_rate
    a_rate_outlasts_an_empty_group
    a_rate_of_zero_lets_nothing_through
    a_fast_rate_comes_in_bursts
    a_message_that_its_group_has_freed_is_the_oldest_ready
    the_whole_queue_has_a_limit_too
    all_is_held_until_the_rate_of_the_whole_queue_has_rested
    a_changed_limit_holds_at_once
    a_new_limit_for_all_reaches_each_of_many_groups
    a_lower_limit_for_all_holds_each_of_many_groups_at_once
    groups_take_turns
    groups_that_were_never_served_go_in_the_order_in_which_they_came
    a_backlog_with_no_group_starves_no_group
    a_group_that_is_open_again_loses_no_place
    a_message_does_not_overtake_those_that_wait_for_its_rate
    a_place_that_frees_in_any_way_wakes_a_receiver
    a_held_message_is_as_any_that_waits
    a_held_message_may_be_evicted_or_purged
    no_expired_message_is_delivered_or_listed_however_many_there_are
    a_series_goes_on_under_a_limit
    groups_are_listed_and_leave_only_their_limits
    a_page_that_ends_with_the_last_group_has_no_next
    names_stay_text_and_have_a_limit
}

pub fn ready(queue: &Queue) -> Vec<Delivery<String>> {
    std::iter::from_fn(|| queue.try_recv().unwrap()).collect()
}

pub fn payloads(deliveries: &[Delivery<String>]) -> Vec<&str> {
    deliveries.iter().map(|delivery| delivery.payload().as_str()).collect()
}

/// Two handles on one queue, which on a server are as two processes.
pub fn pair(site: &Site) -> [Queue; 2] {
    let (store, builder) =
        (site.store(), site.builder().lease(HOUR).retry(Backoff::ladder([HOUR])));
    let other = if site.is_on_a_server() { site.store() } else { store.clone() };
    [store, other].map(|store| builder.clone().open(&store, "q").unwrap())
}

fn fill(queue: &Queue, group: &str, count: usize) {
    let messages = (0..count).map(|n| message(format!("{group}{n}")).group(group));
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
}

fn at_once(leases: u32) -> Limit {
    Limit::new().at_once(leases)
}

/// Ready and held.
fn due(queue: &Queue) -> [u64; 2] {
    let stats = queue.stats().unwrap();
    [stats.ready, stats.held]
}

fn a_slow_group_delays_no_other(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(2)).unwrap();
    // More than one claim can set aside.
    fill(&queue, "slow", 2500);
    fill(&queue, "healthy", 1);
    queue.send(message("plain")).unwrap();
    let mut held = ready(&queue);
    held.sort_by(|a, b| a.payload().cmp(b.payload()));
    assert_eq!(payloads(&held), ["healthy0", "plain", "slow0", "slow1"]);
    assert_eq!(
        Vec::from_iter(held.iter().map(Delivery::group))[..3],
        [Some("healthy"), None, Some("slow")]
    );
    assert_eq!((due(&queue), queue.stats().unwrap().oldest_ready), ([0, 2498], None));

    held.pop().unwrap().ack().unwrap();
    let next = ready(&queue);
    assert_eq!((payloads(&next), next[0].attempt()), (vec!["slow2"], 1));
}

fn a_rate_holds_for_all_handles_and_costs_one_lease_each(site: &Site) {
    let queues = pair(site);
    queues[0].limit_group("a", Limit::new().rate(5, SECOND)).unwrap();
    fill(&queues[1], "a", 30);
    let mut times = Vec::new();
    for step in 0..40 {
        for delivery in ready(&queues[step % 2]) {
            assert_eq!(
                (delivery.payload().clone(), delivery.attempt()),
                (format!("a{}", times.len()), 1)
            );
            times.push(step);
            delivery.ack().unwrap();
        }
        site.clock.advance(100 * MILLI);
    }
    assert_eq!(times.len(), 20);
    assert!(times.windows(6).all(|six| six[5] - six[0] >= 10), "{times:?}");

    take(&queues[0]).ack().unwrap();
    let receiver = Task::waiting(&queues[1], queues[1].recv_async());
    site.clock.advance(200 * MILLI);
    assert_eq!(receiver.finish().unwrap().payload(), "a21");
}

fn a_retry_counts_against_the_rate(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    fill(&queue, "a", 1);
    take(&queue).retry_after(Duration::ZERO).unwrap();
    assert_eq!(site.take_after(&queue, SECOND).attempt(), 2);
}

fn a_rate_outlasts_an_empty_group(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    fill(&queue, "a", 1);
    assert_eq!(drain(&queue), ["a0"]);
    assert_eq!(queue.list_groups(None, 10).unwrap().items, []);
    fill(&queue, "a", 1);
    site.take_after(&queue, SECOND).ack().unwrap();
}

fn a_rate_of_zero_lets_nothing_through(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(0, SECOND)).unwrap();
    fill(&queue, "a", 1);
    site.clock.advance(HOUR);
    assert_nothing(&queue);
    assert_eq!(due(&queue), [0, 1]);
}

fn a_fast_rate_comes_in_bursts(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(60, SECOND)).unwrap();
    fill(&queue, "a", 10);
    for _ in 0..3 {
        assert_eq!(drain(&queue).len(), 3);
        site.advance_checking(50 * MILLI, || assert_nothing(&queue));
    }
}

fn a_message_that_its_group_has_freed_is_the_oldest_ready(site: &Site) {
    let queue = queue(site);
    let oldest = || queue.stats().unwrap().oldest_ready;
    queue.limit_groups(at_once(1)).unwrap();
    fill(&queue, "a", 2);
    let mut held = ready(&queue);
    site.clock.advance(SECOND);
    assert_eq!(oldest(), None);
    held.pop().unwrap().ack().unwrap();
    assert_eq!((oldest(), due(&queue)), (Some(SECOND), [1, 0]));
}

fn the_whole_queue_has_a_limit_too(site: &Site) {
    let [queue, other] = pair(site);
    queue.limit(at_once(2)).and(queue.limit_groups(at_once(5))).unwrap();
    fill(&queue, "a", 1);
    (0..4).for_each(|n| _ = queue.send(message(n)).unwrap());
    let mut held = other.recv_batch(10).unwrap();
    assert_eq!((payloads(&held), due(&queue)), (vec!["a0", "0"], [0, 3]));

    let receiver = Task::waiting(&queue, queue.recv_async());
    held.pop().unwrap().ack().unwrap();
    receiver.finish().unwrap().ack().unwrap();

    let slowly = Limit::new().rate(1, SECOND);
    site.clock.advance(SECOND);
    queue.limit(slowly).unwrap();
    let stats = other.stats().unwrap();
    assert_eq!((stats.limit, stats.group_limit), (slowly, at_once(5)));
    assert_eq!(drain(&other), ["2"]);
    assert_eq!(site.take_after(&queue, SECOND).payload(), "3");
}

fn all_is_held_until_the_rate_of_the_whole_queue_has_rested(site: &Site) {
    let queue = queue(site);
    let look = || (due(&queue), queue.stats().unwrap().oldest_ready);
    queue.limit(Limit::new().rate(1, SECOND)).unwrap();
    (0..3).for_each(|n| _ = queue.send(message(n)).unwrap());
    assert_eq!(drain(&queue), ["0"]);
    site.advance_checking(SECOND, || assert_eq!(look(), ([0, 2], None)));
    assert_eq!(look(), ([2, 0], Some(SECOND)));
}

fn a_changed_limit_holds_at_once(site: &Site) {
    let [queue, operator] = pair(site);
    operator.limit_group("a", at_once(0)).and(operator.limit_groups(at_once(4))).unwrap();
    fill(&queue, "a", 10);
    let receiver = Task::waiting(&queue, queue.recv_async());
    operator.limit_group("a", at_once(3)).unwrap();
    let mut held = vec![receiver.finish().unwrap()];
    held.extend(ready(&queue));
    assert_eq!(held.len(), 3);

    operator.limit_group("a", at_once(2)).unwrap();
    held.pop().unwrap().ack().unwrap();
    assert_nothing(&queue);
    operator.limit_group("a", Limit::new()).unwrap();
    held.extend(ready(&queue));
    assert_eq!((held.len(), due(&queue)), (4, [0, 5]));

    let receiver = Task::waiting(&queue, queue.recv_async());
    operator.limit_groups(Limit::new()).unwrap();
    held.push(receiver.finish().unwrap());
    assert_eq!(drain(&queue), ["a6", "a7", "a8", "a9"]);
}

fn a_new_limit_for_all_reaches_each_of_many_groups(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(0)).unwrap();
    let sent = queue.send_batch((0..1400).map(|n| message(n).group((n % 700).to_string())));
    assert!(sent.iter().all(Result::is_ok));
    assert_nothing(&queue);
    assert_eq!(due(&queue), [0, 1400]);

    queue.limit_groups(at_once(1)).unwrap();
    let mut held = Vec::new();
    while held.len() < 700 {
        held.extend(Task::new(queue.recv_batch_async(1000)).finish().unwrap());
    }
    assert!(held.iter().all(|delivery| delivery.payload() == delivery.group().unwrap()));
    assert_nothing(&queue);
    assert_eq!(due(&queue), [0, 700]);
}

fn a_lower_limit_for_all_holds_each_of_many_groups_at_once(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(0)).unwrap();
    assert!(
        queue
            .send_batch((0..600).map(|n| message(n).group(n.to_string())))
            .iter()
            .all(Result::is_ok)
    );
    assert_nothing(&queue);
    queue.limit_groups(at_once(1)).unwrap();
    assert_eq!(due(&queue), [600, 0]);

    queue.limit_groups(at_once(0)).unwrap();
    assert_nothing(&queue);
    assert_eq!(due(&queue), [0, 600]);
}

fn groups_take_turns(site: &Site) {
    let queue = queue(site);
    fill(&queue, "a", 50);
    fill(&queue, "b", 50);
    fill(&queue, "c", 3);
    (0..3).for_each(|n| _ = queue.send(message(format!("p{n}"))).unwrap());
    let order = drain(&queue);
    let count = |group| order[..16].iter().filter(|text| text.starts_with(group)).count();
    assert!(matches!(["a", "b", "c", "p"].map(count), [4..=6, 4..=6, 3, 3]), "{order:?}");
    let of_a = order.iter().filter(|text| text.starts_with('a')).cloned();
    assert!(of_a.eq((0..50).map(|n| format!("a{n}"))));
}

fn groups_that_were_never_served_go_in_the_order_in_which_they_came(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(0)).unwrap();
    ["z", "a", "m"].into_iter().for_each(|group| fill(&queue, group, 1));
    assert_nothing(&queue);
    queue.limit_groups(Limit::new()).unwrap();
    fill(&queue, "newcomer", 1);
    assert_eq!(drain(&queue), ["z0", "a0", "m0", "newcomer0"]);
}

fn a_backlog_with_no_group_starves_no_group(site: &Site) {
    let queue = queue(site);
    fill(&queue, "a", 3);
    (0..4).for_each(|n| _ = queue.send(message(n)).unwrap());
    assert_eq!(drain(&queue), ["a0", "0", "a1", "1", "a2", "2", "3"]);
}

fn a_group_that_is_open_again_loses_no_place(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    fill(&queue, "a", 1);
    let _keeps_the_group = take(&queue);
    site.clock.advance(SECOND);
    fill(&queue, "a", 1);
    fill(&queue, "b", 1);
    assert_eq!(drain(&queue), ["a0", "b0"]);
}

fn a_message_does_not_overtake_those_that_wait_for_its_rate(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    fill(&queue, "a", 2);
    assert_eq!(drain(&queue), ["a0"]);
    site.clock.advance(SECOND);
    queue.send(message("later").group("a")).unwrap();
    assert_eq!(due(&queue), [2, 0]);
    assert_eq!(drain(&queue), ["a1"]);
}

fn a_place_that_frees_in_any_way_wakes_a_receiver(site: &Site) {
    let [queue, other] = pair(site);
    queue.limit_groups(at_once(1)).unwrap();
    let ways: [&dyn Fn(Delivery<String>) -> Option<Delivery<String>>; 6] = [
        &|held| held.ack().map(|()| None).unwrap(),
        &|held| held.reject().map(|()| None).unwrap(),
        &|held| held.retry_after(100 * HOUR).map(|()| None).unwrap(),
        &|held| held.postpone(100 * HOUR).map(|()| None).unwrap(),
        &|held| other.revoke(held.id()).map(|_| Some(held)).unwrap(),
        &|held| {
            site.clock.advance(HOUR);
            Some(held)
        },
    ];
    for (n, free) in ways.into_iter().enumerate() {
        fill(&queue, &n.to_string(), 2);
        let held = take(&other);
        let receiver = Task::waiting(&queue, queue.recv_async());
        let _kept = free(held);
        let next = receiver.finish().unwrap();
        assert_eq!(*next.payload(), format!("{n}1"));
        next.ack().unwrap();
    }
}

fn a_held_message_is_as_any_that_waits(site: &Site) {
    let queue = queue(site);
    queue.limit_group("a", at_once(0)).unwrap();
    let held = |key: &str| message(key).key(key).group("a");
    for key in ["cancelled", "moved", "replaced", "stays"] {
        queue.send(held(key)).unwrap();
    }
    queue.send(held("expires").time_to_live(SECOND)).unwrap();
    queue.send(message("later").after(3 * HOUR)).unwrap();
    let start = site.now();
    assert_nothing(&queue);
    assert_eq!(due(&queue), [0, 5]);

    let (mut listed, mut after) = (Vec::new(), None);
    for _ in 0..3 {
        let page = queue.list(after, 2).unwrap();
        listed.extend(page.items.iter().map(|info| info.payload().unwrap().clone()));
        after = page.next;
    }
    assert_eq!(listed, ["cancelled", "moved", "replaced", "stays", "expires", "later"]);
    let info = queue.get_key("stays").unwrap().unwrap();
    assert_eq!((info.due(), info.attempts(), info.group()), (start, 0, Some("a")));

    assert_eq!(queue.cancel_key("cancelled"), Ok(Outcome::Done));
    assert_eq!(queue.reschedule_key("moved", HOUR), Ok(Outcome::Done));
    queue.replace(message("free").key("replaced")).unwrap();
    site.clock.advance(SECOND);
    assert_eq!(drain(&queue), ["free"]);
    assert_eq!((counts(&queue), due(&queue)), ([2, 0, 0, 1], [0, 1]));
    assert_eq!(queue.stats().unwrap().oldest_unfinished, Some(SECOND));
    assert_eq!(dead(&queue)[0].group(), Some("a"));

    queue.limit_group("a", Limit::new()).unwrap();
    assert_eq!(drain(&queue), ["stays"]);
    assert_eq!(site.take_after(&queue, HOUR - SECOND).payload(), "moved");
}

fn a_held_message_may_be_evicted_or_purged(site: &Site) {
    let queue = queue_with(site, |it| it.max_len(3).overflow(Overflow::DeadLetterOldest));
    queue.limit_groups(at_once(0)).unwrap();
    fill(&queue, "a", 3);
    assert_nothing(&queue);
    queue.send(message("later").after(HOUR)).unwrap();
    assert_eq!(dead(&queue)[0].payload().unwrap(), "a0");
    assert_eq!(queue.purge(), Ok(3));
    assert_eq!((counts(&queue), due(&queue)), ([0, 0, 0, 1], [0, 0]));
    assert_eq!(queue.list_groups(None, 10).unwrap().items, []);
}

fn no_expired_message_is_delivered_or_listed_however_many_there_are(site: &Site) {
    let queue = queue(site);
    let let_expire = || {
        let doomed = (0..100).map(|n| message(n).group("a").time_to_live(SECOND));
        assert!(queue.send_batch(doomed).iter().all(Result::is_ok));
        site.clock.advance(SECOND);
    };
    let_expire();
    assert_nothing(&queue);
    let_expire();
    assert_eq!(queue.list_groups(None, 10).unwrap().items, []);
}

fn a_series_goes_on_under_a_limit(site: &Site) {
    let queue = queue_with(site, |it| it.lease(SECOND).retry(Backoff::ladder([])));
    queue.limit(at_once(1)).unwrap();
    queue.recur("k", "sweep".into(), Recurrence::every(HOUR)).unwrap();
    let _lapses = site.take_after(&queue, HOUR);
    assert_eq!(site.take_after(&queue, HOUR).slot(), Some(site.now()));
}

fn groups_are_listed_and_leave_only_their_limits(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(1)).and(queue.limit_group("c", at_once(7))).unwrap();
    fill(&queue, "b", 3);
    queue.send(message("later").group("B").after(HOUR)).unwrap();
    let held = take(&queue);
    let listed = || {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page = queue.list_groups(after, 2).unwrap();
            all.extend(
                page.items
                    .into_iter()
                    .map(|it| (it.name, it.waiting, it.leased, it.limit, it.has_own_limit)),
            );
            let Some(next) = page.next else { return all };
            after = Some(next);
        }
    };
    let own = ("c".to_owned(), 0, 0, at_once(7), true);
    assert_eq!(
        listed(),
        [("B".into(), 1, 0, at_once(1), false), ("b".into(), 2, 1, at_once(1), false), own.clone()]
    );

    held.ack().unwrap();
    site.clock.advance(HOUR);
    assert_eq!((drain(&queue).len(), listed()), (3, vec![own]));
    queue.limit_group("c", Limit::new()).unwrap();
    assert_eq!(listed(), []);
}

fn a_page_that_ends_with_the_last_group_has_no_next(site: &Site) {
    let queue = queue(site);
    ["a", "b"].into_iter().for_each(|group| fill(&queue, group, 1));
    let next = |limit| queue.list_groups(None, limit).unwrap().next;
    assert_eq!([next(1), next(2)], [Some("a".to_owned()), None]);
}

fn names_stay_text_and_have_a_limit(site: &Site) {
    let queue = queue(site);
    queue.limit_groups(at_once(1)).unwrap();
    let longest = "x".repeat(MAX_KEY_LEN);
    let mut names =
        ["a", "a ", "A", "a:", "a\0b", "{a}", "'; --", "商户", "*", "1", "1.0", &longest];
    for name in names.iter().chain(&names) {
        queue.send(message(name).group(*name).chain(*name)).unwrap();
    }
    let held = ready(&queue);
    assert_eq!(held.len(), names.len());
    assert!(held.iter().all(|it| [it.group(), it.chain()] == [Some(it.payload().as_str()); 2]));
    names.sort_unstable();
    assert_eq!(
        Vec::from_iter(queue.list_groups(None, 99).unwrap().items.iter().map(|it| &it.name)),
        names
    );

    let is_refused = |error: QueueError| matches!(error, QueueError::InvalidArgument(_));
    for name in [String::new(), longest.clone() + "x"] {
        assert!(is_refused(queue.send(message("").group(&name)).unwrap_err().into()));
        assert!(is_refused(queue.send(message("").chain(&name)).unwrap_err().into()));
        assert!(is_refused(queue.limit_group(&name, at_once(1)).unwrap_err()));
    }
    assert!(is_refused(queue.limit(Limit::new().rate(1, Duration::ZERO)).unwrap_err()));
    let widest = at_once(u32::MAX).rate(u32::MAX, Duration::MAX);
    queue.limit(widest).unwrap();
    assert_eq!(queue.stats().unwrap().limit, widest);
    let fastest = at_once(u32::MAX).rate(u32::MAX, MILLI);
    queue.limit(fastest).and(queue.limit_groups(widest)).unwrap();
    queue.send(message("passes").group("new")).unwrap();
    assert_eq!(drain(&queue), ["passes"]);
}
