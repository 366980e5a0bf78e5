//! `tickwheel.replace`, `debounce` and `reschedule_key`, and the arguments that they share with `send`.

use std::time::{SystemTime, UNIX_EPOCH};

use testkit::{assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, Ending, Outcome, Recurrence};

use super::callers::start;
use super::*;

fn holder(queue: &Queue, key: &str) -> Option<String> {
    queue.get_key(key).unwrap().map(|info| info.payload().unwrap().clone())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_verb_takes_a_due_time_headers_a_group_and_a_chain() {
    let (_database, queue, caller) = start();
    for verb in ["send", "replace", "debounce"] {
        caller.run(&format!(
            r#"SELECT tickwheel.{verb}('q', 'x', key => '{verb}', due => '2100-01-01 01:00:00.0004+01',
                 headers => '{{"to": "商户;3:", "try": 2, "": ""}}'::jsonb - '', group_name => 'g', chain => 'it''s')"#
        ));
        let sent = queue.get_key(verb).unwrap().unwrap();
        assert_eq!(sent.due(), UNIX_EPOCH + Duration::from_secs(4_102_444_800) + MILLI);
        assert_eq!(Vec::from_iter(sent.headers()), [("to", "商户;3:"), ("try", "2")]);
        assert_eq!((sent.group(), sent.chain()), (Some("g"), Some("it's")));
        assert!(SystemTime::now().duration_since(sent.sent_at().unwrap()).unwrap() < LIMIT);
    }
    assert_eq!(queue.list_groups(None, 9).unwrap().items[0].waiting, 3);
    caller.run("SELECT tickwheel.send('q', 'past', due => '-infinity', headers => '{}')");
    caller.run("SELECT tickwheel.send('q', 'never', due => 'infinity')");
    assert_eq!(drain(&queue), ["past"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bad_argument_names_its_cause() {
    let (_database, queue, caller) = start();
    let many = "(SELECT jsonb_object_agg(n, n) FROM generate_series(1, 65) n)";
    for (argument, cause) in [
        ("delay => '1s', due => now()", "not both"),
        ("headers => '[]'", "a JSON object, not array"),
        (r#"headers => '{"a": null}'"#, "the header a is a JSON null"),
        (r#"headers => '{"": "x"}'"#, "name is empty"),
        (&format!("headers => {many}"), "up to 64 headers"),
        ("headers => jsonb_build_object('a', repeat('x', 8192))", "8192 bytes"),
        ("group_name => ''", "name has 1 to 1024 bytes, not 0"),
        ("chain => repeat('x', 1025)", "name has 1 to 1024 bytes, not 1025"),
    ] {
        let error = caller.try_run(&format!("SELECT tickwheel.debounce('q', 'x', {argument})"));
        assert!(error.as_ref().unwrap_err().contains(cause), "{error:?}");
    }
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_waiting_message_is_replaced_or_moved_and_a_leased_one_is_not() {
    let database = Database::create();
    let queue = builder().history(HOUR).connect_postgres(&database.url, "q").unwrap();
    let call = |call: &str| database.session().run(&format!("SELECT tickwheel.{call}"));
    assert_eq!(call("reschedule_key('q', 'k', '1h')"), "unknown");
    call("replace('q', 'first', '1h', 'k')");
    call("debounce('q', 'second', '1h', 'k')");
    let id = call("replace('q', 'third', '0', 'k')");
    assert_eq!(call("reschedule_key('q', 'k', interval '1 hour')"), "done");
    assert_nothing(&queue);
    assert_eq!(call("reschedule_key('q', 'k', due => now() - interval '1s')"), "done");

    let held = take(&queue);
    assert_eq!((held.id().to_string(), held.payload().as_str()), (id, "third"));
    assert_eq!(
        [call("replace('q', 'x', '0', 'k')"), call("reschedule_key('q', 'k')")],
        ["", "in flight"]
    );
    held.release().unwrap();
    call("cancel_key('q', 'k')");
    let endings = Vec::from_iter(queue.history_of_key("k").unwrap().iter().map(|it| it.ending()));
    assert_eq!(endings, [Ending::Replaced, Ending::Replaced, Ending::Cancelled]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_message_that_a_transaction_moves_forward_wakes_a_receiver() {
    let database = Database::create();
    let (queue, caller) = (connect_without_recheck(&database.url), database.session());
    queue.send(message("x").key("k").after(HOUR)).unwrap();
    caller.run("BEGIN; SELECT tickwheel.reschedule_key('q', 'k')");
    let receiver = sleeping_receiver(&queue, &database.session());
    caller.run("COMMIT");
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_debounce_leaves_a_leased_holder_to_its_consumer_until_the_commit() {
    let (_database, queue, caller) = start();
    let debounce =
        |text| caller.run(&format!("SELECT tickwheel.debounce('q', '{text}', '0', 'k')"));
    for settles_first in [true, false] {
        queue.send(message("running").key("k")).unwrap();
        let running = take(&queue);
        caller.run("BEGIN; SAVEPOINT s");
        debounce("undone");
        caller.run("ROLLBACK TO s");
        assert_eq!(caller.run("SELECT tickwheel.cancel_key('q', 'k')"), "in flight");
        ["superseded", "last"].into_iter().for_each(|text| drop(debounce(text)));
        assert_eq!(caller.run("SELECT tickwheel.send('q', 'refused', '0', 'k')"), "");

        running.extend(2 * HOUR).unwrap();
        let running =
            if settles_first { running.ack().map(|()| None).unwrap() } else { Some(running) };
        caller.run("COMMIT");
        assert_eq!(holder(&queue, "k").unwrap(), "last");
        running.into_iter().for_each(|running| running.ack().unwrap());
        assert_eq!(drain(&queue), ["last"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_two_open_debounces_the_later_commit_stays() {
    let (database, queue, first) = start();
    queue
        .recur("k", "running".into(), Recurrence::every(HOUR).first_after(Duration::ZERO))
        .unwrap();
    let (running, second) = (take(&queue), database.session());
    second.run("BEGIN; SELECT tickwheel.debounce('q', 'second', '0', 'k')");
    first.run("BEGIN; SELECT tickwheel.debounce('q', 'first', '0', 'k')");
    first.run("COMMIT");
    second.run("COMMIT");
    // Its series has ended with the loss of its key.
    running.ack().unwrap();
    assert_eq!((drain(&queue), counts(&queue)), (vec!["second".to_owned()], [0; 4]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_holder_that_is_newer_than_the_snapshot_is_a_serialization_failure() {
    let (_database, queue, caller) = start();
    caller.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'the snapshot is taken'");
    queue.send(message("newer").key("k")).unwrap();
    let error = caller.try_run("SELECT tickwheel.debounce('q', 'x', '0', 'k')").unwrap_err();
    assert!(error.contains("E40001"), "{error}");
    caller.run("ROLLBACK");
    assert_eq!(drain(&queue), ["newer"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_leaves_the_dead_letter_of_an_occurrence_to_the_library() {
    let database = Database::create();
    let queue = builder().time_to_live(MILLI).connect_postgres(&database.url, "q").unwrap();
    queue.recur("k", "x".into(), Recurrence::every(HOUR).first_after(Duration::ZERO)).unwrap();
    let caller = database.session();
    caller.run("SELECT pg_sleep(0.01)");
    assert_eq!(caller.run("BEGIN; SELECT tickwheel.cancel_key('q', 'k')"), "done");

    // The transaction has no lock that another death would wait for.
    let other = connect(&database.url);
    other.send(message("rejected")).unwrap();
    take(&other).reject().unwrap();
    caller.run("COMMIT");
    let reasons = Vec::from_iter(dead(&queue).iter().map(|letter| letter.reason()));
    assert_eq!(
        (reasons, holder(&queue, "k")),
        (vec![DeadReason::Rejected, DeadReason::Expired], None)
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_sql_of_the_reference_runs() {
    let (database, _queue, caller) = start();
    caller.run("CREATE TEMPORARY TABLE orders (id integer, status text)");
    for block in include_str!("../../docs/postgres-reference.md").split("```sql").skip(1) {
        caller.run(block.split("```").next().unwrap());
    }
    let open = |name| builder().connect_postgres(&database.url, name).unwrap();
    assert_eq!(["orders", "reminders", "callbacks"].map(|name| counts(&open(name))[0]), [0, 1, 1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_message_that_is_moved_just_as_a_transaction_evicts_it_lives_on() {
    let (_database, queue, caller) = start();
    let id = queue.send(message("x")).unwrap();
    // To a call that has read the clock before the eviction, that is still to come.
    caller.run("UPDATE tickwheel.messages SET evicted = true, expires = due + 3600000");
    assert_eq!(queue.reschedule(id, Duration::ZERO), Ok(Outcome::Done));
    let _lapsed = take(&queue);
    caller.run("UPDATE tickwheel.messages SET lease_end = due, written = DEFAULT");
    let [delayed, ready, leased, dead] = counts(&queue);
    assert_eq!((delayed + ready, leased, dead), (1, 0, 0));
}
