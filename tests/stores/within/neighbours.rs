//! On PostgreSQL, others go on working beside an open transaction.

use testkit::postgres::{QUICK, Server};
use testkit::{kind, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, StoreErrorKind};

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn an_open_transaction_holds_only_its_own_messages() {
    let app = postgres();
    let queue =
        app.queue_with(|it| it.history(HOUR).max_len(7).overflow(Overflow::DeadLetterOldest));
    queue.limit_groups(Limit::new().at_once(9)).unwrap();
    let [acked, renewed, rejected, done] = ["acked", "renewed", "rejected", "done"]
        .map(|text| queue.send(message(text).group("g")).map(|_| take(&queue)).unwrap());
    queue.send(message("evicted").after(HOUR)).unwrap();
    queue.send(message("expired").key("expired").time_to_live(SECOND)).unwrap();
    queue.send(message("cancelled").key("cancelled").group("g").after(HOUR)).unwrap();
    app.sql.run("BEGIN");
    let mut within = queue.within(&app.sql);
    within.send(message("evicts").key("taken").chain("c")).unwrap();
    app.site.clock.advance(SECOND);
    within.cancel_key("cancelled").unwrap();
    within.send(message("takes the key").key("expired")).unwrap();
    acked.within(&app.sql).ack().unwrap();

    renewed.extend(2 * HOUR).and(rejected.reject()).and(done.ack()).unwrap();
    queue.send(message("beside").group("g")).unwrap();
    assert_eq!(drain(&queue), ["beside"]);
    assert_eq!(kind(queue.send(message("").key("taken"))), StoreErrorKind::InUse);
    app.sql.run("COMMIT");

    assert_eq!(drain(&queue), ["evicts", "takes the key"]);
    let mut letters =
        Vec::from_iter(dead(&queue).iter().map(|it| (it.payload().unwrap().clone(), it.reason())));
    letters.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        ("evicted", DeadReason::OverLength),
        ("expired", DeadReason::Expired),
        ("rejected", DeadReason::Rejected),
    ];
    assert_eq!(letters, expected.map(|(text, reason)| (text.to_owned(), reason)));
    renewed.ack().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_handlers_transaction_may_outlast_its_lease() {
    let app = postgres();
    let (queue, rival) = (app.queue(), app.site.open(app.site.builder()));
    queue.send(message("x")).unwrap();
    let (report, errors) = std::sync::mpsc::channel();
    let consumer =
        queue.consumer().until_idle().on_error(move |it| report.send(it.clone()).unwrap());
    let run = consumer.run(|delivery| {
        app.sql.run("BEGIN");
        delivery.within(&app.sql).ack()?;
        app.site.clock.advance(5 * HOUR);
        assert_nothing(&rival);
        app.sql.run("COMMIT");
        Ok(())
    });
    assert_eq!((run, errors.try_iter().count(), counts(&queue)), (Ok(()), 0, [0; 4]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_waits_for_another_that_has_its_key() {
    let app = postgres();
    let (queue, watcher) = (app.queue(), testkit::postgres::Session::open(app.site.url()));
    for isolation in ["READ COMMITTED", "SERIALIZABLE"] {
        app.sql.run("BEGIN");
        let first = queue.within(&app.sql).send(message("first").key(isolation)).unwrap();
        let (same, other) = (queue.clone(), to_postgres(app.site.url()));
        let second = testkit::spawn(move || {
            other.run(&format!("BEGIN ISOLATION LEVEL {isolation}"));
            let refusal = same.within(&other).send(message("second").key(isolation)).unwrap_err();
            same.within(&other).send(message("the transaction goes on")).unwrap();
            other.run("COMMIT");
            QueueError::from(refusal)
        });
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        wait_until(|| watcher.run(waiting) == "1");
        app.sql.run("COMMIT");
        // A snapshot from before the commit cannot show the holder's id.
        let holder = if isolation == "SERIALIZABLE" { "0".parse().unwrap() } else { first };
        assert_eq!(second(), QueueError::Duplicate(holder));
        assert_eq!(drain(&queue), ["first", "the transaction goes on"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_namesake_on_another_server_or_a_newer_schema_is_refused_and_aborts_nothing() {
    let (mut own, other) = (Server::start(QUICK), Server::start(QUICK));
    let open = |server: &Server| {
        testkit::patient(DelayQueue::builder(&Wheel::new()))
            .connect_postgres(server.url(), "q")
            .unwrap()
    };
    let queue = open(&own);
    let refusal = |sql: &Connection<false>| {
        sql.run("BEGIN");
        let refusal = queue.within(sql).cancel_key("k").unwrap_err();
        sql.run("SELECT '' AS answer");
        sql.run("COMMIT");
        refusal
    };
    let sql = to_postgres(&other.url());
    assert!(refusal(&sql).to_string().contains("not in the database"));
    open(&other);
    assert!(refusal(&sql).to_string().contains("not in the database"));

    own.restart();
    let sql = to_postgres(&own.url());
    assert_eq!(queue.within(&sql).cancel_key("k"), Ok(Outcome::Unknown));
    sql.run(
        "CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql AS 'SELECT 3'",
    );
    assert_eq!(kind(Err::<(), _>(refusal(&sql))), StoreErrorKind::NewerFormat);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_takes_a_transaction_of_tokio_postgres_and_leaves_its_settings_alone() {
    let app = postgres();
    let (queue, url) = (app.queue_with(|it| it.max_len(9)), app.site.url().to_owned());
    let sender = queue.clone();
    let task = async move {
        let (mut client, wire) =
            tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(wire);
        let mut tx = client.transaction().await.unwrap();
        let settings =
            "SELECT string_agg(name || setting, ',') FROM pg_settings WHERE name !~ '[.]'";
        let before: String = tx.query_one(settings, &[]).await.unwrap().get(0);
        sender.within(&mut tx).send_async(message("kept")).await.unwrap();
        let inner = tx.savepoint("mine").await.unwrap();
        sender.within(&inner).send_async(message("undone")).await.unwrap();
        inner.rollback().await.unwrap();
        assert_eq!(tx.query_one(settings, &[]).await.unwrap().get::<_, String>(0), before);
        tx.commit().await.unwrap();
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap();
    assert_eq!(drain(&queue), ["kept"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_is_soon_noticed_where_no_notification_comes() {
    let (database, site) = (testkit::postgres::Database::create(), Site::memory());
    let deaf = testkit::postgres::proxy::start(&database, |_, bytes| {
        !String::from_utf8_lossy(bytes).contains("LISTEN tickwheel;")
    });
    let store = Store::builder().timeout(testkit::LIMIT).on_warning(|_| {}).open(deaf).unwrap();
    let [queue, sender]: [Queue; 2] = [(); 2].map(|()| site.builder().open(&store, "q").unwrap());
    let (mut receiver, sql) =
        (Task::waiting(&queue, queue.recv_async()), to_postgres(&database.url));
    sql.run("BEGIN");
    sender.within(&sql).send(message("x")).unwrap();
    receiver.assert_waits(&queue);
    sql.run("COMMIT");
    site.clock.advance(100 * testkit::MILLI);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_renewal_that_adds_no_time_does_not_fail_an_ack_with_an_earlier_snapshot() {
    let app = postgres();
    let queue = app.queue_with(|it| it);
    let delivery = queue.send(message("")).map(|_| take(&queue)).unwrap();
    delivery.extend(100 * HOUR).unwrap();
    app.sql.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    app.sql.run("SELECT '' AS answer");
    delivery.extend(HOUR).unwrap();
    delivery.within(&app.sql).ack().unwrap();
    app.sql.run("COMMIT");
    assert_eq!(counts(&queue), [0; 4]);
}
