//! `tickwheel.send` and `tickwheel.cancel_key`, in a caller's own transaction.

use testkit::{assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{
    DeadReason, MAX_KEY_LEN, MAX_PAYLOAD_LEN, MessageId, Outcome, Overflow, POSTGRES_SCHEMA,
    Recurrence,
};

use super::*;

pub fn start() -> (Database, Queue, Session) {
    let database = Database::create();
    let (queue, session) = (connect(&database.url), database.session());
    (database, queue, session)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_sends_and_cancels_and_a_rollback_undoes_both() {
    let (_database, queue, caller) = start();
    caller.run("BEGIN; SELECT tickwheel.send('q', 'undone', '0', 'k'); ROLLBACK");
    assert_eq!(counts(&queue), [0; 4]);

    let id =
        caller.run("SELECT tickwheel.send('q', 'it''s 订单', interval '30 minutes', '订单-42')");
    let sent = queue.get_key("订单-42").unwrap().unwrap();
    assert_eq!((sent.id(), &**sent.payload().unwrap()), (id.parse().unwrap(), "it's 订单"));
    let wait = sent.due().duration_since(std::time::SystemTime::now()).unwrap();
    assert!((HOUR / 2 - LIMIT..=HOUR / 2 + MILLI).contains(&wait), "{wait:?}");

    let cancel = "SELECT tickwheel.cancel_key('q', '订单-42')";
    assert_eq!(caller.run(&format!("BEGIN; {cancel}; ROLLBACK")), "done");
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
    assert_eq!(caller.run("SELECT tickwheel.cancel_key('other', '订单-42')"), "unknown");
    assert_eq!([caller.run(cancel), caller.run(cancel)], ["done", "unknown"]);
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_taken_key_aborts_no_transaction() {
    let (_database, queue, caller) = start();
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        caller.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 'the snapshot is taken'"));
        queue.send(message("first").key(level)).unwrap();
        assert_eq!(
            caller.run(&format!("SELECT tickwheel.send('q', 'second', '0', '{level}')")),
            ""
        );
        caller.run("SELECT tickwheel.send('q', 'other', '-1 day', 'free'); COMMIT");
        assert_eq!(drain(&queue), ["first", "other"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn serializable_transactions_that_each_meet_a_taken_key_both_commit() {
    let (database, queue, first) = start();
    let callers = [(first, "a"), (database.session(), "b")];
    for (caller, name) in &callers {
        queue.send(message("holder").key(*name).after(HOUR)).unwrap();
        caller.run(&format!("SELECT tickwheel.send('q', 'x', '0', '{name}-over', '0')"));
    }
    callers.iter().for_each(|(caller, _)| drop(caller.run("BEGIN ISOLATION LEVEL SERIALIZABLE")));
    for (suffix, is_free) in [("", false), ("-over", true), ("-new", true)] {
        for (caller, name) in &callers {
            let id = caller.run(&format!("SELECT tickwheel.send('q', 'x', '0', '{name}{suffix}')"));
            assert_eq!(!id.is_empty(), is_free);
        }
    }
    // Neither has kept a lock on the holder that it met.
    assert_eq!(["a", "b"].map(|key| queue.cancel_key(key)), [Ok(Outcome::Done), Ok(Outcome::Done)]);
    callers.iter().for_each(|(caller, _)| drop(caller.run("COMMIT")));
    assert_eq!(counts(&queue), [0, 4, 0, 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_message_that_commits_late_is_delivered_at_once() {
    let database = Database::create();
    let (queue, caller) = (connect_without_recheck(&database.url), database.session());
    caller.run("BEGIN; SELECT tickwheel.send('q', 'late')");
    // The receiver passes its due time and its id.
    for n in 0..3 {
        queue.send(message(n)).unwrap();
        assert_eq!(drain(&queue), [n.to_string()]);
    }
    let receiver = sleeping_receiver(&queue, &database.session());
    caller.run("COMMIT");
    assert_eq!(receiver.finish().unwrap().payload(), "late");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_what_is_due_soon_when_it_commits_notifies() {
    let (database, queue, caller) = start();
    let listener = database.session();
    listener.run(&format!("LISTEN {}", listener.run("SELECT tickwheel.channel('q')")));
    caller.run("SELECT tickwheel.send('q', 'far', '1 minute')");
    queue.send(message("far").after(HOUR)).unwrap();
    assert_eq!(listener.notifications(), 0);
    queue.send(message("now")).unwrap();
    assert_eq!(listener.notifications(), 1);
    take(&queue).ack().unwrap();
    assert_eq!(listener.notifications(), 0);

    // This transaction lasts for an hour, by the schema's clock.
    caller.run(
        "BEGIN; SELECT tickwheel.send('q', 'x', n * interval '1 minute') FROM generate_series(1, 9) n;
         CREATE OR REPLACE FUNCTION tickwheel.clock() RETURNS bigint LANGUAGE sql
         AS 'SELECT (extract(epoch FROM now()) + 3600)::bigint * 1000000'; COMMIT",
    );
    assert_eq!(listener.notifications(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_open_transaction_holds_up_no_other_sender_or_receiver() {
    let database = Database::create();
    let (slow, other) = (database.session(), database.session());
    slow.run(POSTGRES_SCHEMA);
    // No process has opened the queue yet.
    slow.run("BEGIN; SELECT tickwheel.send('q', 'slow', '0', 'a')");
    other.run("SET lock_timeout = '10s'; SELECT tickwheel.send('q', 'other', '0', 'b')");
    assert_eq!(builder().postgres_queues(&database.url).unwrap(), ["q"]);
    assert_eq!(
        counts(&builder().guest().connect_postgres(&database.url, "q").unwrap()),
        [0, 1, 0, 0]
    );

    let queue = builder().max_len(10).connect_postgres(&database.url, "q").unwrap();
    queue.send(message("library").key("c")).unwrap();
    queue.pause().and(queue.resume()).unwrap();
    take(&queue).reject().unwrap();
    assert_eq!(drain(&queue), ["library"]);
    slow.run("COMMIT");
    assert_eq!(drain(&queue), ["slow"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_on_what_a_transaction_holds_fails_alone() {
    let (database, queue, caller) = start();
    let id = queue.send(message("cancelled").key("old")).unwrap();
    caller.run(
        "BEGIN; SELECT tickwheel.cancel_key('q', 'old'), tickwheel.send('q', 'x', '1h', 'new')",
    );

    let keys = ["before", "new", "old", "after"];
    let mut sent = queue.send_batch(keys.map(|key| message(key).key(key)));
    assert_eq!(sent.remove(2).unwrap_err().reason(), &QueueError::Duplicate(id));
    assert_eq!(kind(sent.remove(1)), StoreErrorKind::InUse);
    assert_eq!(kind(queue.reschedule(id, HOUR)), StoreErrorKind::InUse);
    assert_eq!(kind(queue.replace(message("y").key("old"))), StoreErrorKind::InUse);
    assert_eq!(queue.get(id).unwrap().unwrap().key(), Some("old"));
    assert_eq!(drain(&queue), ["before", "after"]);

    // A rollback notifies nobody, so a receiver that has passed a locked message looks again soon.
    let clock = ManualClock::new();
    let other = connect_on(&clock, &database.url);
    let receiver = sleeping_receiver(&other, &database.session());
    caller.run("ROLLBACK");
    clock.advance(200 * MILLI);
    assert_eq!(receiver.finish().unwrap().id(), id);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lapses_expiries_evictions_and_purges_pass_by_what_a_transaction_holds() {
    let database = Database::create();
    let queue = builder().lease(MILLI).max_len(4).overflow(Overflow::DeadLetterOldest);
    let (queue, caller) = (queue.connect_postgres(&database.url, "q").unwrap(), database.session());
    queue.send(message("lapsed")).unwrap();
    let _lapsed = take(&queue);
    caller.run("SELECT tickwheel.send('q', 'expired', time_to_live => '0')");
    caller.run("SELECT tickwheel.send('q', 'oldest', '1h')");
    // These are the locks of three cancels.
    caller.run("BEGIN; SELECT 1 FROM tickwheel.messages FOR UPDATE");
    thread::sleep(5 * MILLI);

    let evicted = queue.send(message("evicted")).unwrap();
    queue.send(message("purged")).unwrap();
    assert_eq!(Vec::from_iter(dead(&queue).iter().map(|letter| letter.id())), [evicted]);
    assert_eq!(queue.purge(), Ok(1));
    caller.run("ROLLBACK");
    let [delayed, ready, leased, dead] = counts(&queue);
    assert_eq!((delayed + ready, leased, dead), (2, 0, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_cancel_that_loses_to_a_claim_leaves_no_lock() {
    let (database, queue, consumer) = start();
    queue.send(message("x").key("k")).unwrap();
    consumer.run("BEGIN; UPDATE tickwheel.messages SET lease_end = tickwheel.never(), receipt = 1");
    let (caller, watcher) = (database.session(), database.session());
    let cancel =
        testkit::spawn(|| (caller.run("BEGIN; SELECT tickwheel.cancel_key('q', 'k')"), caller));
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    wait_until(|| watcher.run(waiting) == "1");
    consumer.run("COMMIT");
    let (outcome, _still_open) = cancel();
    assert_eq!((&*outcome, queue.revoke_key("k")), ("in flight", Ok(true)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_functions_see_what_has_come_to_pass_unwritten() {
    let database = Database::create();
    let (queue, caller) = (builder().lease(MILLI), database.session());
    let queue = queue.connect_postgres(&database.url, "q").unwrap();
    queue.recur("series", "x".into(), Recurrence::every(HOUR)).unwrap();
    queue.send(message("x").key("lapsed")).unwrap();
    let _lapsed = take(&queue);
    let expired = caller.run("SELECT tickwheel.send('q', 'old', '0', 'k', time_to_live => '0')");
    thread::sleep(5 * MILLI);

    let cancel = |key| caller.run(&format!("SELECT tickwheel.cancel_key('q', '{key}')"));
    assert_eq!(["k", "lapsed", "series"].map(cancel), ["unknown", "done", "done"]);
    let new: MessageId =
        caller.run("SELECT tickwheel.send('q', 'new', '1h', 'k')").parse().unwrap();
    let letter = dead(&queue).remove(0);
    assert_eq!((letter.id().to_string(), letter.key()), (expired, Some("k")));
    assert_eq!((letter.reason(), queue.cancel(new)), (DeadReason::Expired, Ok(Outcome::Done)));
    assert_nothing(&queue);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_functions_keep_the_limits_of_the_library() {
    let (_database, queue, caller) = start();
    let send = |arguments: &str| caller.try_run(&format!("SELECT tickwheel.send({arguments})"));
    let payload = |len| format!("'q', convert_to(repeat('x', {len}), 'UTF8')");
    let key = |len| format!("'q', 'x', '0', repeat('k', {len})");
    for (arguments, cause) in [
        (&*payload(MAX_PAYLOAD_LEN + 1), "a payload has 0 to 16777216 bytes"),
        (&key(MAX_KEY_LEN + 1), "a key has 1 to 1024 bytes"),
        (&key(0), "not 0"),
        ("repeat('é', 128), 'x'", "name has 1 to 255 bytes, not 256"),
        ("'', 'x'", "name has"),
        ("NULL, 'x'", "name is NULL"),
        ("'q', NULL", "payload is NULL"),
        ("'q', 'x', NULL", "delay is NULL"),
    ] {
        let error = send(arguments).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    send(&payload(MAX_PAYLOAD_LEN)).and(send(&key(MAX_KEY_LEN))).unwrap();
    send("'q', '', '170000000 years', NULL, '170000000 years'").unwrap();
    assert_eq!(counts(&queue), [1, 2, 0, 0]);
}
