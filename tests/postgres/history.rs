//! The table of finished messages: what stays in it, and what a look-up reads.

use testkit::message;

use super::*;

fn finish(queue: &Queue, count: usize) {
    let sent = queue.send_batch((0..count).map(|n| message(n).key(n.to_string())));
    assert!(sent.iter().all(Result::is_ok));
    assert_eq!(queue.purge(), Ok(count as u64));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_look_up_reads_few_rows() {
    let database = Database::create();
    finish(&builder().history(HOUR).connect_postgres(&database.url, "q").unwrap(), 5000);
    let read = reads(&database, "history", builder(), |queue| {
        let found = queue.history_of_key("2500").unwrap().remove(0);
        assert_eq!(queue.history_of(found.id()).unwrap().unwrap().key(), Some("2500"));
        assert_eq!(queue.list_history(None, 3).unwrap().items[0].key(), Some("4999"));
    });
    assert!(read < 200, "{read}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_receiver_trims_what_is_too_much_or_too_old() {
    let database = Database::create();
    let open = |builder: Builder| builder.connect_postgres(&database.url, "q").unwrap();
    let (queue, session) = (open(builder().history(HOUR)), database.session());
    let shrinks_to = |rows: &str| {
        wait_until(|| {
            queue.try_recv().unwrap().is_none()
                && session.run("SELECT count(*) FROM tickwheel.history") == rows
        })
    };
    finish(&queue, 5000);
    open(builder().max_history(10));
    shrinks_to("10");
    session.run("UPDATE tickwheel.history SET ended = ended - 3600000 WHERE key < '4997'");
    shrinks_to("3");

    // Its count recovers from an edit by hand.
    session.run("DELETE FROM tickwheel.history");
    open(builder().max_history(2));
    assert!(queue.list_history(None, 9).unwrap().items.is_empty());
    finish(&queue, 2);
    assert_eq!(queue.list_history(None, 9).unwrap().items.len(), 2);
}
