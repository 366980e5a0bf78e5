//! Many processes on one queue, and what old snapshots and large queues cost.

use std::collections::BTreeSet;

use testkit::{assert_nothing, counts, message, take};
use tickwheel::queue::{Overflow, Recurrence};

use super::*;

/// Runs `work` in four threads, each with a queue of its own as a process would have.
fn in_four<R: Send>(
    database: &Database,
    builder: Builder,
    work: impl Fn(&Queue) -> R + Sync,
) -> [R; 4] {
    let queues = [(); 4].map(|()| builder.clone().connect_postgres(&database.url, "q").unwrap());
    thread::scope(|scope| {
        queues
            .each_ref()
            .map(|queue| scope.spawn(|| work(queue)))
            .map(|thread| thread.join().unwrap())
    })
}

/// Makes a commit sleep for each row that it has added to `table`. `seconds` is SQL.
fn slow_down_commits(database: &Database, table: &str, seconds: &str) {
    database.session().run(&format!(
        "CREATE FUNCTION tickwheel.dawdle() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON tickwheel.{table} INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION tickwheel.dawdle()"
    ));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_watch_misses_no_letter_of_many_processes() {
    let database = Database::create();
    let queue = connect(&database.url);
    assert!(queue.send_batch((0..400).map(message)).iter().all(Result::is_ok));
    // Every other commit takes a while, so later deaths would overtake it.
    slow_down_commits(&database, "dead_letters", "NEW.id % 2 * 0.004");
    let mut watch = queue.watch_dead();
    let seen =
        testkit::spawn(move || BTreeSet::from_iter((0..400).map(|_| watch.recv().unwrap().id())));
    in_four(&database, builder(), |queue| {
        (0..100).for_each(|_| queue.recv().unwrap().reject().unwrap())
    });
    assert_eq!((seen().len(), counts(&queue)), (400, [0, 0, 0, 400]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_death_is_not_refused_for_a_run_that_is_slow_to_unlock() {
    let database = Database::create();
    let (queue, slow) = (connect(&database.url), database.session());
    // A run that has committed can give up the queue's lock before that of the dead letters.
    slow.run("SELECT pg_advisory_lock(hashtextextended(tickwheel.channel('q'), 1))");
    queue.send(message("x")).unwrap();
    assert_eq!(take(&queue).reject(), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn max_len_holds_for_processes_that_send_at_once() {
    let database = Database::create();
    drop(connect(&database.url));
    // The last sends that fit are slow to commit, so a count beside them would miss them.
    slow_down_commits(&database, "messages", "(NEW.id BETWEEN 48 AND 50)::integer * 0.2");
    let send = |queue: &Queue| (0..30).filter(|n| queue.send(message(n)).is_ok()).count();
    assert_eq!(in_four(&database, builder().max_len(50), send).iter().sum::<usize>(), 50);
    let evicting = builder().max_len(50).overflow(Overflow::DeadLetterOldest);
    assert_eq!(in_four(&database, evicting, send), [30; 4]);
    assert_eq!(counts(&connect(&database.url)), [0, 50, 0, 120]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn processes_that_take_the_same_keys_in_any_order_never_fail() {
    let database = Database::create();
    let accepted = in_four(&database, builder(), |queue| {
        let mut accepted = 0;
        for round in 0..5 {
            let mut keys = Vec::from_iter((0..100).map(|n| format!("{round}-{n}")));
            fastrand::shuffle(&mut keys);
            for sent in queue.send_batch(keys.iter().map(|key| message("x").key(key))) {
                match sent.map_err(QueueError::from) {
                    Err(QueueError::Duplicate(_)) => {}
                    sent => accepted += sent.map(|_| 1).unwrap(),
                }
            }
            queue.replace(message("x").key("one")).unwrap();
            queue.recur("series", "x".into(), Recurrence::every(HOUR)).unwrap();
        }
        accepted
    });
    assert_eq!((accepted.iter().sum(), counts(&connect(&database.url))), (500, [1, 501, 0, 0]));
}

fn pass_through(queue: &Queue, count: u32) {
    for n in 0..count {
        queue.send(message(n)).unwrap();
        take(queue).ack().unwrap();
        assert_nothing(queue);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn receives_do_not_read_the_dead_rows_that_an_old_snapshot_keeps() {
    let database = Database::create();
    let (queue, reporter) = (connect(&database.url), database.session());
    reporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'the snapshot is taken'");
    for _ in 0..5 {
        assert!(queue.send_batch((0..1000).map(message)).iter().all(Result::is_ok));
        assert!(queue.ack_batch(queue.recv_batch(1000).unwrap()).iter().all(Result::is_ok));
    }
    drop(queue);
    // A new process passes the 5,000 once. Starting from the head, it would do so 200 times.
    let reads = reads(&database, "%", builder(), |queue| pass_through(queue, 100));
    assert!((5000..25_000).contains(&reads), "{reads}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn deaths_do_not_read_the_old_counts_that_a_snapshot_keeps() {
    let (database, deaths) = (Database::create(), 1500);
    drop(connect(&database.url));
    let reporter = database.session();
    reporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'the snapshot is taken'");
    let reads = reads(&database, "graveyards", builder().time_to_live(Duration::ZERO), |queue| {
        assert!(queue.send_batch((0..deaths).map(message)).iter().all(Result::is_ok));
        assert_eq!(counts(queue), [0, 0, 0, deaths]);
    });
    assert!((deaths..4 * deaths).contains(&reads), "{reads}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn receives_do_not_read_what_an_open_transaction_has_sent() {
    let database = Database::create();
    drop(connect(&database.url));
    let caller = database.session();
    caller.run("BEGIN; SELECT tickwheel.send('q', 'x', '1 day') FROM generate_series(1, 1000)");
    let reads = reads(&database, "%", builder(), |queue| pass_through(queue, 20));
    assert!(reads < 5000, "{reads}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_queue_is_not_counted_for_each_send() {
    let database = Database::create();
    drop(connect(&database.url));
    database.session().run(
        "INSERT INTO tickwheel.messages (id, due, queue, payload)
         SELECT nextval('tickwheel.ids'), tickwheel.never() - n % 7, 'q', '' FROM generate_series(1, 100500) n",
    );
    let reads = reads(&database, "%", builder().max_len(200_000), |queue| pass_through(queue, 30));
    assert!((100_500..150_000).contains(&reads), "{reads}");

    let queue = connect(&database.url);
    queue.send(message("x")).unwrap();
    assert_eq!([counts(&queue), counts(&queue)], [[100_500, 1, 0, 0]; 2]);
    assert!(queue.stats().unwrap().oldest_ready.is_some());
}
