//! A queue's length, which `max_len` and `stats` get without counting.

use testkit::{counts, message, take};
use tickwheel::queue::Overflow;

use super::*;

/// SQL that adds messages by hand.
fn add(queue: &str, count: u32, due: &str) -> String {
    format!(
        "INSERT INTO tickwheel.messages (id, due, queue, payload)
         SELECT nextval('tickwheel.ids'), {due}, '{queue}', '' FROM generate_series(1, {count}) n"
    )
}

#[test]
#[ignore = "needs PostgreSQL"]
fn after_one_count_no_process_reads_the_delayed_messages_again() {
    let database = Database::create();
    let queue = connect(&database.url);
    database.session().run(&add("q", 20_000, "tickwheel.never()"));
    assert_eq!(counts(&queue), [20_000, 0, 0, 0]);
    drop(queue);

    let full = builder().max_len(20_000);
    let refusing = reads(&database, "%", full.clone(), |queue| {
        for _ in 0..10 {
            assert_eq!(queue.send(message("x")).unwrap_err().reason(), &QueueError::Full);
            assert_eq!(counts(queue), [20_000, 0, 0, 0]);
        }
    });
    let evicting = reads(&database, "%", full.overflow(Overflow::DeadLetterOldest), |queue| {
        (0..10).for_each(|n| _ = queue.send(message(n)).unwrap());
        assert_eq!(counts(queue), [19_990, 10, 0, 10]);
    });
    assert!(refusing + evicting < 10_000, "{refusing} {evicting}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn many_ready_messages_are_counted_in_slices() {
    let database = Database::create();
    let (queue, session) = (connect(&database.url), database.session());
    session.run(&add("q", 100_500, "CASE WHEN n > 7 THEN n % 7 ELSE tickwheel.never() END"));
    let _leased = take(&queue);
    assert_eq!([counts(&queue), counts(&queue)], [[7, 100_492, 1, 0]; 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_length_follows_late_commits_rollbacks_and_edits_by_hand() {
    let database = Database::create();
    let (queue, admin) = (connect(&database.url), database.session());
    let (late, undone, later) = (database.session(), database.session(), "tickwheel.never()");
    let fold = || admin.run("SELECT tickwheel.fold('q', false)");
    late.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {}", add("q", 1, later)));
    undone.run(&format!("BEGIN; {}", add("q", 2, later)));
    admin.run(&format!("{}; {}", add("q", 4, later), add("other", 8, later)));
    assert_eq!(counts(&queue)[0], 4);
    fold();
    late.run(&format!("{}; COMMIT", add("q", 16, later)));
    undone.run("ROLLBACK");
    assert_eq!(counts(&queue)[0], 21);
    fold();
    assert_eq!(counts(&queue)[0], 21);

    // A dump that is restored elsewhere names transactions that mean nothing there.
    admin.run("UPDATE tickwheel.tallies SET era = 1, next_xid = next_xid + 1000000");
    admin.run("DELETE FROM tickwheel.messages WHERE id > 7");
    assert_eq!(counts(&queue)[0], 5);
    admin.run(&format!("TRUNCATE tickwheel.messages; {}", add("q", 3, later)));
    assert_eq!(counts(&queue)[0], 3);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_do_not_pile_up_where_nobody_asks_for_the_length() {
    let database = Database::create();
    let (queue, caller) = (connect(&database.url), database.session());
    let mut sent = 0;
    wait_until(|| {
        sent += 10;
        (0..10).for_each(|_| drop(caller.run("SELECT tickwheel.send('q', 'x', '1h')")));
        sent > 100 && caller.run("SELECT count(*) < 50 FROM tickwheel.changes") == "t"
    });
    assert_eq!(counts(&queue), [sent, 0, 0, 0]);
}
