//! Migrating a database that release 0.2 created. `.ci/release` does so under a process of that release.

use std::sync::Barrier;

use testkit::{counts, drain, message, take};
use tickwheel::queue::{Limit, POSTGRES_SCHEMA};

use super::*;

/// With one message in the queue "q".
fn of_release_0_2() -> (Database, Session) {
    let database = Database::create();
    let session = database.session();
    session.run(include_str!("../../migrations/postgres/1.sql"));
    session.run("SELECT tickwheel.send('q', 'old', key => 'old')");
    (database, session)
}

fn version(session: &Session) -> String {
    session.run("SELECT tickwheel.version()")
}

fn functions(session: &Session, condition: &str) -> String {
    session.run(&format!(
        "SELECT md5(string_agg(oid || pg_get_functiondef(oid), '' ORDER BY oid)) FROM pg_proc
         WHERE pronamespace = 'tickwheel'::regnamespace AND {condition}"
    ))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn eight_migrate_at_once_after_an_open_transaction_and_leave_the_old_functions() {
    let ((database, session), start) = (of_release_0_2(), Barrier::new(8));
    let private = &format!(
        "oid <= {} AND proname !~ '^(version|serves|send.*|cancel_key|announce.*)$'",
        session.run("SELECT max(oid) FROM pg_proc")
    );
    let (before, caller) = (functions(&session, private), database.session());
    caller.run("BEGIN; SELECT tickwheel.send('q', 'before')");
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| (start.wait(), connect(&database.url))));
        let waiting = format!("SELECT count(*) {OURS} AND wait_event = 'relation'");
        wait_until(|| session.run(&waiting) != "0");
        // The migration gives way to this one, which would otherwise queue behind it.
        session.run("SELECT tickwheel.send('q', 'beside')");
        caller.run("COMMIT");
    });
    caller.run("SELECT tickwheel.send('q', 'after')");

    assert_eq!((version(&session), functions(&session, private)), ("2".to_owned(), before));
    assert_eq!(session.run("SELECT tickwheel.serves(1)"), "t");
    assert_eq!(drain(&connect(&database.url)), ["old", "before", "beside", "after"]);

    let all = functions(&session, "true");
    session.run(POSTGRES_SCHEMA);
    assert_eq!(functions(&session, "true"), all);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_guest_does_not_migrate_and_is_told_the_cure() {
    let (database, session) = of_release_0_2();
    let visit = || builder().guest().connect_postgres(&database.url, "q");
    assert!(visit().unwrap_err().to_string().contains("`tickwheel migrate`"));
    assert_eq!(kind(visit()), StoreErrorKind::OlderFormat);
    assert_eq!(builder().postgres_queues(&database.url).unwrap(), ["q"]);
    assert_eq!(version(&session), "1");

    tickwheel::queue::Store::open(&database.url).unwrap().migrate().unwrap();
    assert_eq!(counts(&visit().unwrap()), [0, 1, 0, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_may_not_migrate_is_told_the_cure_and_keeps_its_rights() {
    let (database, admin) = of_release_0_2();
    admin.run(
        "CREATE ROLE upgraded LOGIN;
         REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA tickwheel FROM PUBLIC;
         ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
         GRANT USAGE ON SCHEMA tickwheel TO upgraded;
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tickwheel TO upgraded;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tickwheel TO upgraded;
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA tickwheel TO upgraded",
    );
    let url = database.url.replace("postgres@", "upgraded@");
    let open = || builder().connect_postgres(&url, "q");
    assert!(open().unwrap_err().to_string().contains("`tickwheel migrate --print`"));
    assert_eq!((kind(open()), &*version(&admin)), (StoreErrorKind::PermissionDenied, "1"));

    admin.run(POSTGRES_SCHEMA);
    let caller = Session::open(&url);
    caller.run("SELECT tickwheel.send('q', 'new')");
    assert_eq!(caller.run("SELECT tickwheel.cancel_key('q', 'old')"), "done");
    assert_eq!(drain(&open().unwrap()), ["new"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_callers_functions_are_those_of_the_latest_release_whoever_came_last() {
    let later =
        POSTGRES_SCHEMA.replace("revision CONSTANT integer := ", "revision CONSTANT integer := 90");
    for later_comes_first in [false, true] {
        let database = Database::create();
        let session = database.session();
        if later_comes_first {
            session.run(&later);
        }
        let queue = connect(&database.url);
        session.run(&later);
        let send = session.run("SELECT prosrc FROM pg_proc WHERE oid = 'tickwheel.send'::regproc");
        assert!(send.contains("tickwheel.r90"));
        session.run("SELECT tickwheel.send('q', 'x')");
        assert_eq!(drain(&queue), ["x"]);
    }
}

/// A claim, as a process of 0.2 makes it. Gives the number of messages that it has leased.
fn old_claim(session: &Session, queue: &str) -> Result<String, String> {
    session.try_run(&format!(
        r#"SELECT count(id) FROM tickwheel.run(
             '{{"version": 1, "id": 1, "queue": "{queue}", "lease": 3600000000, "attempts": 1, "memo_life": 1,
                "slice": 32, "max_bytes": 9999, "receipt": 1, "patience": 9999, "last_memo": 0, "serial": '
               || nextval('tickwheel.ids') || '}}',
             '[{{"kind": "claim", "most": 1}}]', NULL, '{{}}', '{{}}', '{{}}', '{{}}', '{{}}', '{{}}')"#
    ))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_process_of_0_2_is_refused_once_its_queue_uses_what_it_would_not_honour() {
    let (database, session) = of_release_0_2();
    let open = |builder: Builder, name| builder.connect_postgres(&database.url, name).unwrap();
    let in_sql = |tie| {
        drop(session.run(&format!("SELECT tickwheel.send('{tie}', 'x', '1h', {tie} => 't')")))
    };
    let one = Limit::new().at_once(1);
    type Use<'a> = &'a dyn Fn(&Queue);
    let uses: [(&str, Use<'_>); 7] = [
        ("group", &|queue| _ = queue.send(message("x").group("g").after(HOUR)).unwrap()),
        ("group_name", &|_| in_sql("group_name")),
        ("chain", &|_| in_sql("chain")),
        ("limit", &|queue| queue.limit(one).unwrap()),
        ("limit_groups", &|queue| queue.limit_groups(one).unwrap()),
        ("limit_group", &|queue| queue.limit_group("g", one).unwrap()),
        ("history", &|_| drop(open(builder().history(HOUR), "history"))),
    ];
    for (name, uses) in uses {
        let queue = open(builder().history(Duration::ZERO), name);
        queue.limit(Limit::new()).and(queue.list_groups(None, 1)).unwrap();
        assert!(queue.send_batch(["failed", "stays"].map(message)).iter().all(Result::is_ok));
        take(&queue).retry_after(Duration::ZERO).unwrap();
        assert_eq!(old_claim(&session, name).unwrap(), "1");

        uses(&queue);
        // Before and after the library has seen to the queue's gates.
        for _ in 0..2 {
            assert!(old_claim(&session, name).unwrap_err().contains("TW001"), "{name}");
            let stats = queue.stats().unwrap();
            assert_eq!([stats.ready + stats.held, stats.leased], [1, 1]);
        }
    }
    assert_eq!(old_claim(&session, "q").unwrap(), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_process_of_0_2_ends_leaves_no_trace_in_the_counts() {
    let (database, session) = of_release_0_2();
    let queue = connect(&database.url);
    let old = take(&queue);
    assert_eq!((old.sent_at(), old.first_due()), (None, None));
    old.retry().unwrap();
    assert_eq!(queue.stats().unwrap().retrying, 1);
    session.run("SELECT tickwheel.finish(NULL, id, 0, NULL, NULL) FROM tickwheel.messages");
    queue.send(message("new").after(HOUR)).unwrap();
    let stats = queue.stats().unwrap();
    assert_eq!((stats.retrying, stats.oldest_unfinished, stats.delayed), (0, None, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_migration_reads_no_message_and_keeps_what_depends_on_send() {
    let (database, session) = of_release_0_2();
    session.run("CREATE VIEW tickwheel.users_own AS SELECT tickwheel.send('q', 'view'); PREPARE p AS SELECT tickwheel.send('q', $1)");
    session.run("EXECUTE p('before')");
    // A new session has no figures of earlier transactions.
    let scans =
        "SELECT seq_scan + idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'messages'";
    assert_eq!(database.session().run(&format!("BEGIN; {POSTGRES_SCHEMA} {scans}; COMMIT")), "0");
    session.run("TABLE tickwheel.users_own; EXECUTE p('after')");
    assert_eq!(drain(&connect(&database.url)), ["old", "before", "view", "after"]);
}
