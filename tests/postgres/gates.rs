//! Groups and chains beside open transactions and racing processes, and what they leave in the tables.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use testkit::{assert_nothing, drain, message, take};
use tickwheel::queue::Limit;

use super::callers::start;
use super::*;

fn leftovers(session: &Session) -> String {
    session.run(
        "SELECT concat_ws(' ', (SELECT count(*) FROM tickwheel.lines), (SELECT count(*) FROM tickwheel.gates),
                (SELECT count(*) FROM tickwheel.shifts), at_chains, at_groups, held) FROM tickwheel.books",
    )
}

const NONE: &str = "0 0 0 0 0 0";

#[test]
#[ignore = "needs PostgreSQL"]
fn an_open_transaction_holds_up_neither_its_group_nor_another_chain() {
    let (_database, queue, caller) = start();
    queue.limit_groups(Limit::new().at_once(1)).unwrap();
    for text in ["first", "cancelled", "third"] {
        queue.send(message(text).key(text).group("g")).unwrap();
    }
    let first = take(&queue);
    assert_nothing(&queue);
    caller.run(
        "BEGIN; SELECT tickwheel.cancel_key('q', 'cancelled'),
                       tickwheel.send('q', 'late', group_name => 'g', chain => 'c')",
    );
    first.ack().unwrap();
    queue.send(message("fourth").group("g").chain("d")).unwrap();
    queue.limit_group("g", Limit::new().at_once(2)).unwrap();
    assert_eq!(drain(&queue), ["third", "fourth"]);
    caller.run("COMMIT");
    assert_eq!(drain(&queue), ["late"]);
    queue.limit_group("g", Limit::new()).unwrap();
    assert_eq!(leftovers(&caller), NONE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_transaction_held_back_goes_on_after_its_rollback() {
    for tie in ["group_name", "chain"] {
        let (_database, queue, caller) = start();
        queue.limit_groups(Limit::new().at_once(1)).unwrap();
        for text in ["first", "second"] {
            caller.run(&format!(
                "SELECT tickwheel.send('q', '{text}', key => '{text}', {tie} => 't')"
            ));
        }
        let first = take(&queue);
        assert_nothing(&queue);
        caller.run("BEGIN; SELECT tickwheel.cancel_key('q', 'second')");
        first.ack().unwrap();
        queue.send(message("other").group("other")).unwrap();
        assert_eq!(drain(&queue), ["other"]);
        caller.run("ROLLBACK");
        // Sooner than a receiver would look again in any case.
        assert_eq!(
            queue.recv_timeout(Duration::from_secs(8)).unwrap().unwrap().payload(),
            "second"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_chain_waits_for_the_transaction_that_cancels_its_first() {
    let database = Database::create();
    let (queue, caller) = (connect_without_recheck(&database.url), database.session());
    queue.send(message("first").key("first").chain("c")).unwrap();
    queue.send(message("second").chain("c")).unwrap();
    caller.run("BEGIN; SELECT tickwheel.cancel_key('q', 'first')");
    let receiver = sleeping_receiver(&queue, &database.session());
    caller.run("COMMIT");
    assert_eq!(receiver.finish().unwrap().payload(), "second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn many_shifts_are_taken_in_slices_and_a_late_commit_is_not_missed() {
    let (database, queue, caller) = start();
    let late = database.session();
    late.run("BEGIN; SELECT tickwheel.send('q', 'x', '1h', group_name => '0')");
    for _ in 0..3 {
        caller.run("SELECT tickwheel.send('q', 'x', '1h', group_name => (n % 3)::text) FROM generate_series(1, 900) n");
    }
    let backlogs =
        || Vec::from_iter(queue.list_groups(None, 9).unwrap().items.iter().map(|it| it.waiting));
    assert_eq!(backlogs(), [900, 900, 900]);
    late.run("COMMIT");
    assert_eq!(backlogs(), [901, 900, 900]);
    caller.run("DELETE FROM tickwheel.messages WHERE group_name = '1'");
    assert_eq!(backlogs(), [901, 900]);
    caller.run("TRUNCATE tickwheel.messages");
    assert_eq!((backlogs(), &*leftovers(&caller)), (vec![], NONE));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn racing_processes_keep_to_limits_and_order_and_leave_nothing() {
    const COUNT: usize = 600;
    let (database, queue, caller) = start();
    queue.limit_groups(Limit::new().at_once(2)).unwrap();
    let (in_hand, next) = (<[AtomicUsize; 5]>::default(), Mutex::new(HashMap::new()));
    let (handled, faults) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let check = |holds: bool, n: usize| faults.lock().unwrap().extend((!holds).then_some(n));
    let queues = [(); 3].map(|()| connect(&database.url));
    let consumers = queues.each_ref().map(|queue| queue.consumer().concurrency(6));
    let handle = |delivery: &tickwheel::queue::Delivery<String>| {
        let n: usize = delivery.payload().parse()?;
        check(in_hand[n % 5].fetch_add(1, SeqCst) < 2, n);
        thread::yield_now();
        let fails = n % 9 == 0 && delivery.attempt() == 1;
        if !fails {
            check(next.lock()?.insert(n % 23, n + 23).unwrap_or(n % 23) == n, n);
            handled.fetch_add(1, SeqCst);
        }
        in_hand[n % 5].fetch_sub(1, SeqCst);
        if fails { Err(tickwheel::queue::Failure::retry_after(MILLI, "once")) } else { Ok(()) }
    };
    thread::scope(|scope| {
        consumers.iter().for_each(|consumer| _ = scope.spawn(|| consumer.run(handle).unwrap()));
        for n in 0..COUNT {
            let (group, chain) = ((n % 5).to_string(), (n % 23).to_string());
            if n % 2 == 0 {
                queue.send(message(n).group(group).chain(chain)).unwrap();
            } else {
                caller.run(&format!(
                    "SELECT tickwheel.send('q', '{n}', group_name => '{group}', chain => '{chain}')"
                ));
            }
        }
        let start = Instant::now();
        while handled.load(SeqCst) < COUNT && start.elapsed() < LIMIT {
            thread::sleep(10 * MILLI);
        }
        consumers.iter().for_each(|consumer| consumer.stop(LIMIT));
    });
    assert_eq!((handled.into_inner(), faults.into_inner().unwrap()), (COUNT, vec![]));
    let stats = queue.stats().unwrap();
    assert_eq!(
        [stats.total_sent, stats.total_acknowledged, stats.total_failed, stats.retrying],
        [600, 600, 67, 0]
    );
    assert_eq!(leftovers(&caller), NONE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_receiver_rests_while_a_limit_is_shut_and_a_transaction_holds_a_lapsed_lease() {
    let (_database, queue, caller) = start();
    queue.limit(Limit::new().at_once(1)).unwrap();
    assert!(queue.send_batch(["first", "second"].map(message)).iter().all(Result::is_ok));
    let _first = take(&queue);
    caller.run("UPDATE tickwheel.messages SET lease_end = 1, written = DEFAULT WHERE receipt > 0");
    // As an acknowledgement does, in a transaction that outlasts the lease.
    caller.run("BEGIN; DELETE FROM tickwheel.messages WHERE receipt > 0");
    let receiver = queue.clone();
    assert!(testkit::spawn(move || receiver.try_recv().unwrap().is_none())());
    caller.run("COMMIT");
    assert_eq!(drain(&queue), ["second"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_waits_its_turn_at_gates_that_are_new_to_it() {
    type Call = fn(&Queue) -> Result<(), QueueError>;
    let calls: &[Call] = &[
        |queue| queue.try_recv().map(drop),
        #[cfg(feature = "test-util")]
        |queue| queue.advance(HOUR),
    ];
    for &call in calls {
        let (database, queue, session) = start();
        assert_nothing(&queue);
        queue.limit_groups(Limit::new().at_once(1)).unwrap();
        // As the claim of another process does.
        let other = database.session();
        other.run("SELECT pg_advisory_lock(hashtextextended(tickwheel.channel('q'), 5))");
        let result = testkit::spawn(move || call(&queue));
        let waits = format!(
            "SELECT count(*) {OURS} AND wait_event = 'advisory' AND query_start < now() - interval '0.2s'"
        );
        wait_until(|| session.run(&waits) == "1");
        drop(other);
        assert_eq!(result(), Ok(()));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_purge_takes_what_a_chain_calls_between_two_of_its_slices() {
    let (database, queue, session) = start();
    let messages = (0..2000).map(|n| message(n % 2).chain((n / 2).to_string()));
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
    // A receiver passes the first of each chain by, and parks the second.
    session.run("BEGIN; SELECT 1 FROM tickwheel.messages WHERE payload = '0' FOR UPDATE");
    assert_nothing(&queue);
    session.run("ROLLBACK");

    let stalled = stall(
        &database,
        "CREATE TRIGGER stall AFTER DELETE ON tickwheel.messages EXECUTE FUNCTION tickwheel.stall_row()",
    );
    let purger = queue.clone();
    let purged = testkit::spawn(move || purger.purge());
    wait_for_waiters(&session, "advisory", 1);
    let mut stats = Task::new(queue.stats_async());
    assert!(stats.poll().is_pending());
    drop(stalled);
    stats.finish().unwrap();
    assert_eq!((purged(), testkit::counts(&queue)), (Ok(2000), [0; 4]));
}
