//! Calls that commit with the caller's own data.

mod kills;
#[cfg(all(feature = "postgres", unix))]
mod neighbours;

use std::error::Error;

use testkit::{Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{
    Database, DeadReason, Ending, Limit, Message, Outcome, Overflow, QueueError, Recurrence, Store,
    Transaction,
};

use super::*;

type Rows = Result<Vec<String>, Box<dyn Error + Send + Sync>>;
type Query = dyn Fn(&str, &[Vec<u8>]) -> Rows + Send + Sync;

/// A connection of the application's. It is given to `within` as a driver that we do not know would be.
struct Connection<const IS_SQLITE: bool>(Box<Query>);

impl<const IS_SQLITE: bool> Transaction for &Connection<IS_SQLITE> {
    fn database(&self) -> Database {
        if IS_SQLITE { Database::Sqlite } else { Database::Postgres }
    }

    fn query(&mut self, sql: &str, values: &[Vec<u8>]) -> Rows {
        self.0(sql, values)
    }
}

impl<const IS_SQLITE: bool> Connection<IS_SQLITE> {
    #[track_caller]
    fn run(&self, sql: &str) {
        self.0(sql, &[]).unwrap();
    }
}

struct App<const IS_SQLITE: bool> {
    sql: Connection<IS_SQLITE>,
    store: Store,
    site: Site,
    another: fn() -> Self,
    _folder: Option<tempfile::TempDir>,
}

#[cfg(feature = "sqlite")]
fn to_sqlite(path: &str) -> Connection<true> {
    let connection = std::sync::Mutex::new(rusqlite::Connection::open(path).unwrap());
    Connection(Box::new(move |sql, values| {
        Transaction::query(&mut &*connection.lock().unwrap(), sql, values)
    }))
}

#[cfg(all(feature = "postgres", unix))]
fn to_postgres(url: &str) -> Connection<false> {
    use tickwheel::queue::AsyncTransaction;

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (client, wire) =
        runtime.block_on(tokio_postgres::connect(url, tokio_postgres::NoTls)).unwrap();
    runtime.spawn(wire);
    Connection(Box::new(move |sql, values| {
        runtime.block_on(AsyncTransaction::query(&mut &client, sql, values))
    }))
}

#[cfg(feature = "sqlite")]
fn sqlite() -> App<true> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let store = Store::builder().sqlite_in_app_file().open_sqlite(&path).unwrap();
    let sql = to_sqlite(path.to_str().unwrap());
    App { site: Site::memory(), store, sql, another: sqlite, _folder: Some(folder) }
}

#[cfg(all(feature = "postgres", unix))]
fn postgres() -> App<false> {
    let site = Site::postgres();
    App {
        store: site.store(),
        sql: to_postgres(site.url()),
        site,
        another: postgres,
        _folder: None,
    }
}

macro_rules! on_both {
    ($($scenario:ident)*) => {$(
        mod $scenario {
            #[cfg(feature = "sqlite")]
            #[test]
            fn sqlite() {
                super::$scenario(&super::sqlite());
            }

            #[cfg(all(feature = "postgres", unix))]
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$scenario(&super::postgres());
            }
        }
    )*};
}

on_both! {
    a_whole_message_comes_with_the_commit
    a_rollback_undoes_each_call
    results_and_refusals_are_those_of_the_plain_calls
    a_bounded_queue_refuses_or_evicts
    what_has_come_to_pass_counts
    an_acknowledgement_commits_or_leaves_the_message_held
    an_acknowledged_occurrence_is_followed_by_the_next
    a_consumer_settles_only_what_did_not_commit
    groups_and_chains_hold_and_an_acknowledgement_frees_its_place
    the_history_has_what_committed
    another_database_or_store_is_refused
}

impl<const S: bool> App<S> {
    fn queue(&self) -> Queue {
        self.queue_with(|builder| builder)
    }

    fn queue_with(&self, set: impl FnOnce(Builder) -> Builder) -> Queue {
        let builder = self.site.builder().lease(HOUR).retry(Backoff::ladder([HOUR]));
        set(builder).open(&self.store, "q").unwrap()
    }
}

fn a_whole_message_comes_with_the_commit<const S: bool>(app: &App<S>) {
    let (queue, odd) = (app.queue(), "'?1 $1 \0 \\ messages ü");
    let receiver = Task::waiting(&queue, queue.recv_async());
    app.sql.run("BEGIN");
    let id = queue.within(&app.sql).send(message(odd).key(odd).header("shop", odd)).unwrap();
    let later = message("").at(app.site.now() + HOUR).time_to_live(SECOND);
    queue
        .within(&app.sql)
        .send(later)
        .and(queue.within(&app.sql).send(message("level").level(2)))
        .unwrap();
    assert_nothing(&queue);
    app.sql.run("COMMIT");

    let delivery = receiver.finish().unwrap();
    assert_eq!((delivery.id(), delivery.payload().as_str()), (id, odd));
    assert_eq!((delivery.key(), delivery.header("shop")), (Some(odd), Some(odd)));
    delivery.ack().unwrap();
    app.site.take_after(&queue, 5 * SECOND).ack().unwrap();
    app.site.take_after(&queue, HOUR - 5 * SECOND).release().unwrap();
    app.site.clock.advance(SECOND);
    assert_eq!(dead(&queue)[0].payload().unwrap(), "");
    assert!(queue.send(message("next")).unwrap() > id);
}

fn a_rollback_undoes_each_call<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    for key in ["cancelled", "moved", "replaced"] {
        queue.send(message(key).key(key)).unwrap();
    }
    let change = || {
        let mut within = queue.within(&app.sql);
        within.send(message("sent")).and(within.replace(message("new").key("replaced"))).unwrap();
        within.cancel_key("cancelled").and(within.reschedule_key("moved", HOUR)).unwrap();
    };
    app.sql.run("BEGIN");
    change();
    app.sql.run("ROLLBACK");
    app.sql.run("BEGIN");
    queue.within(&app.sql).send(message("kept")).unwrap();
    app.sql.run("SAVEPOINT mine");
    change();
    app.sql.run("ROLLBACK TO mine");
    app.sql.run("COMMIT");
    assert_eq!(counts(&queue), [0, 4, 0, 0]);

    app.sql.run("BEGIN");
    change();
    app.sql.run("COMMIT");
    assert_eq!(drain(&queue), ["kept", "sent", "new"]);
    assert_eq!(app.site.take_after(&queue, HOUR).payload(), "moved");
}

fn results_and_refusals_are_those_of_the_plain_calls<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    let leased = queue.send(message("leased").key("leased")).unwrap();
    let held = take(&queue);
    app.sql.run("BEGIN");
    let mut within = queue.within(&app.sql);
    let first = within.send(message("first").key("k")).unwrap();
    let refused = within.send(message("second").key("k")).unwrap_err();
    assert_eq!(*refused.reason(), QueueError::Duplicate(first));
    assert_eq!(within.debounce(refused.into_message()).unwrap().previous, Some(first));
    assert_eq!(*within.send(message("").key("")).unwrap_err().reason(), QueueError::InvalidKey(0));

    let newer = message("newer").key("leased");
    assert_eq!(*within.replace(newer.clone()).unwrap_err().reason(), QueueError::InFlight(leased));
    assert_eq!(within.cancel_key("leased"), Ok(Outcome::InFlight));
    assert_eq!(within.reschedule_key("leased", HOUR), Ok(Outcome::InFlight));
    assert_eq!(
        (within.cancel_key("none"), within.cancel_key("")),
        (Ok(Outcome::Unknown), Ok(Outcome::Unknown))
    );
    assert_eq!(within.debounce(newer).unwrap().previous, None);
    app.sql.run("COMMIT");
    held.ack().unwrap();
    assert_eq!(drain(&queue), ["second", "newer"]);

    queue.close();
    assert_eq!(*queue.within(&app.sql).send(message("")).unwrap_err().reason(), QueueError::Closed);
}

fn a_bounded_queue_refuses_or_evicts<const S: bool>(app: &App<S>) {
    let refusing = app.queue_with(|it| it.max_len(2));
    let evicting = app.queue_with(|it| it.max_len(2).overflow(Overflow::DeadLetterOldest));
    refusing.send(message("oldest")).unwrap();
    app.sql.run("BEGIN");
    refusing.within(&app.sql).send(message("fits")).unwrap();
    assert_eq!(
        *refusing.within(&app.sql).send(message("")).unwrap_err().reason(),
        QueueError::Full
    );
    evicting.within(&app.sql).send(message("evicts")).unwrap();
    app.sql.run("COMMIT");
    assert_eq!(dead(&refusing)[0].reason(), DeadReason::OverLength);
    assert_eq!(drain(&refusing), ["fits", "evicts"]);
}

fn what_has_come_to_pass_counts<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    queue.send(message("lapsed").key("lapsed")).unwrap();
    let lapsed = take(&queue);
    for key in ["expired", "expired too"] {
        queue.send(message(key).key(key).time_to_live(SECOND)).unwrap();
    }
    app.site.clock.advance(HOUR);
    app.sql.run("BEGIN");
    assert_eq!(lapsed.within(&app.sql).ack(), Err(QueueError::LeaseLost));
    assert_eq!(queue.within(&app.sql).reschedule_key("lapsed", SECOND), Ok(Outcome::Done));
    assert_eq!(queue.within(&app.sql).cancel_key("expired too"), Ok(Outcome::Unknown));
    queue.within(&app.sql).send(message("the key is free").key("expired")).unwrap();
    app.sql.run("COMMIT");
    assert_eq!(counts(&queue), [1, 1, 0, 2]);
    take(&queue).ack().unwrap();
    assert_eq!(app.site.take_after(&queue, SECOND).attempt(), 2);
}

fn an_acknowledgement_commits_or_leaves_the_message_held<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    queue.send(message("x")).unwrap();
    let delivery = take(&queue);
    for (end, leased) in [("ROLLBACK", 1), ("COMMIT", 0)] {
        app.sql.run("BEGIN");
        delivery.within(&app.sql).ack().unwrap();
        app.sql.run(end);
        assert_eq!(counts(&queue), [0, 0, leased, 0]);
    }
    assert_eq!(delivery.within(&app.sql).ack(), Err(QueueError::LeaseLost));
    drop(delivery);
    assert_eq!(counts(&queue), [0; 4]);
}

fn an_acknowledged_occurrence_is_followed_by_the_next<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    queue.recur("sweep", "sweep".into(), Recurrence::every(HOUR)).unwrap();
    app.site.clock.advance(HOUR);
    take(&queue).within(&app.sql).ack().unwrap();
    assert_eq!(app.site.take_after(&queue, HOUR).key(), Some("sweep"));
}

fn a_consumer_settles_only_what_did_not_commit<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    let ends = ["COMMIT", "ROLLBACK", "COMMIT and fail"];
    let ids = ends.map(|end| queue.send(Message::new(end.to_owned())).unwrap());
    let (report, errors) = std::sync::mpsc::channel();
    let consumer = queue.consumer().on_error(move |error| report.send(error.clone()).unwrap());
    let run = consumer.run(|delivery| {
        let (end, fails) = delivery.payload().split_once(' ').unwrap_or((delivery.payload(), ""));
        app.sql.run("BEGIN");
        delivery.within(&app.sql).ack()?;
        app.sql.run(end);
        if fails.is_empty() {
            return Ok(());
        }
        consumer.stop(HOUR);
        Err("after the commit".into())
    });
    assert_eq!((run, Vec::from_iter(errors.try_iter())), (Ok(()), Vec::new()));
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
    assert!(queue.get(ids[1]).unwrap().unwrap().last_error().unwrap().contains("did not commit"));
}

fn groups_and_chains_hold_and_an_acknowledgement_frees_its_place<const S: bool>(app: &App<S>) {
    let queue = app.queue();
    queue.limit_groups(Limit::new().at_once(1)).unwrap();
    let grouped = ["first", "second", "third"].map(|text| message(text).key(text).group("g"));
    let chained = ["created", "paid", "sent"].map(|text| message(text).key(text).chain("c"));
    for [first, second, third] in [grouped, chained] {
        let texts = [&first, &second, &third].map(|it| it.payload().clone());
        app.sql.run("BEGIN");
        for message in [first, second, third] {
            queue.within(&app.sql).send(message).unwrap();
        }
        app.sql.run("COMMIT");
        let delivery = take(&queue);
        assert_eq!(delivery.payload(), &texts[0]);
        assert!(delivery.group() == Some("g") || delivery.chain() == Some("c"));
        let receiver = Task::waiting(&queue, queue.recv_async());

        for end in ["ROLLBACK", "COMMIT"] {
            app.sql.run("BEGIN");
            assert_eq!(queue.within(&app.sql).cancel_key(&texts[1]), Ok(Outcome::Done));
            delivery.within(&app.sql).ack().unwrap();
            assert_nothing(&queue);
            app.sql.run(end);
        }
        let next = receiver.finish().unwrap();
        assert_eq!(next.payload(), &texts[2]);
        next.ack().unwrap();
    }
    assert_eq!((counts(&queue), queue.list_groups(None, 9).unwrap().items), ([0; 4], Vec::new()));
}

fn the_history_has_what_committed<const S: bool>(app: &App<S>) {
    let queue = app.queue_with(|it| it.history(HOUR));
    queue.send(message("acked").key("k")).unwrap();
    let delivery = take(&queue);
    for end in ["ROLLBACK", "COMMIT"] {
        app.sql.run("BEGIN");
        delivery.within(&app.sql).ack().unwrap();
        let mut within = queue.within(&app.sql);
        within.send(message("replaced").key("k")).unwrap();
        within.replace(message("cancelled").key("k")).unwrap();
        within.cancel_key("k").unwrap();
        app.sql.run(end);
    }
    let endings = Vec::from_iter(queue.history_of_key("k").unwrap().iter().map(|it| it.ending()));
    assert_eq!(endings, [Ending::Acknowledged, Ending::Replaced, Ending::Cancelled]);
}

fn another_database_or_store_is_refused<const S: bool>(app: &App<S>) {
    let (queue, other) = (app.queue(), (app.another)());
    let cause = |queue: &Queue, sql| match queue.within(sql).send(message("x")).unwrap_err().into()
    {
        QueueError::InvalidArgument(cause) => cause,
        error => panic!("{error}"),
    };
    other.sql.run("BEGIN");
    assert!(cause(&queue, &other.sql).contains("not in the database"));
    other.sql.run("SELECT '' AS answer");
    other.sql.run("COMMIT");
    let namesake = other.queue();
    assert!(cause(&queue, &other.sql).contains("not in the database"));
    assert_eq!((counts(&queue), counts(&namesake)), ([0; 4], [0; 4]));

    let in_memory = app.site.builder().open(&Store::memory(), "q").unwrap();
    assert!(cause(&in_memory, &app.sql).contains("needs a queue in PostgreSQL"));
}
