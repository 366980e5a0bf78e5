//! Queues in an application's own SQLite file.

use std::error::Error;
use std::path::PathBuf;
use std::task::Poll;
use std::thread;

use rusqlite::Connection;
use testkit::{Task, assert_nothing, counts, drain, kind, message, take};
use tickwheel::queue::{
    AsyncTransaction, Database, QueueError, Store, StoreErrorKind, Transaction,
};

use super::*;

struct App {
    site: Site,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl App {
    /// Its own tables have the names that ours have elsewhere.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let app =
            Self { site: Site::memory(), path: folder.path().join("app.db"), _folder: folder };
        let sql = "PRAGMA user_version = 7; PRAGMA application_id = 9;
                   CREATE TABLE messages (text); CREATE TABLE queues (text); INSERT INTO messages VALUES ('mine')";
        app.sql().execute_batch(sql).unwrap();
        app
    }

    fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    fn queue(&self) -> Queue {
        let store = Store::builder().sqlite_in_app_file().open_sqlite(&self.path).unwrap();
        self.site.builder().lease(HOUR).open(&store, "q").unwrap()
    }
}

#[test]
fn the_applications_tables_and_version_are_left_alone() {
    let app = App::new();
    assert_eq!(kind(Store::builder().open_sqlite(&app.path)), StoreErrorKind::NotAQueue);
    app.queue().send(message("ours").key("k").header("a", "b")).unwrap();

    let sql = "SELECT user_version, application_id, journal_mode, (SELECT group_concat(text) FROM messages),
               (SELECT group_concat(name) FROM sqlite_master WHERE tbl_name NOT LIKE 'tickwheel%')
               FROM pragma_user_version, pragma_application_id, pragma_journal_mode";
    let found = app.sql().query_row(sql, [], |row| row.try_into());
    assert_eq!(
        found,
        Ok((7, 9, "wal".to_owned(), "mine".to_owned(), "messages,queues".to_owned()))
    );

    // A tool needs no setting.
    let store = Store::builder().open_sqlite(&app.path).unwrap();
    assert_eq!(store.queues().unwrap(), ["q"]);
    let guest = app.site.builder().guest().open(&store, "q").unwrap();
    assert_eq!(drain(&guest), ["ours"]);

    app.sql().execute("UPDATE tickwheel_format SET version = 99", []).unwrap();
    assert_eq!(kind(Store::builder().open_sqlite(&app.path)), StoreErrorKind::NewerFormat);
    assert_eq!(kind(guest.send(message("too late"))), StoreErrorKind::NewerFormat);
}

#[test]
fn a_file_in_utf_16_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let sql = "PRAGMA encoding = 'UTF-16'; CREATE TABLE orders (id)";
    Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    let refusal = Store::builder().sqlite_in_app_file().open_sqlite(&path).unwrap_err();
    assert!(refusal.to_string().contains("UTF-16"), "{refusal}");
}

#[test]
fn the_applications_last_row_id_stays() {
    let app = App::new();
    let (queue, mut sql) = (app.queue(), app.sql());
    let transaction = sql.transaction().unwrap();
    transaction
        .execute_batch("CREATE TABLE lines (n); INSERT INTO lines (rowid) VALUES (42)")
        .unwrap();
    queue.within(&transaction).send(message("timeout")).unwrap();
    assert_eq!(transaction.last_insert_rowid(), 42);
    transaction.commit().unwrap();
}

#[test]
fn the_applications_copies_share_its_queues() {
    let app = App::new();
    let (first, second) = (app.queue(), app.queue());
    first.send(message("one")).and(second.send(message("two"))).unwrap();
    take(&second).ack().unwrap();
    assert_eq!(counts(&first), [0, 1, 0, 0]);
    drop(first);
    assert_eq!(drain(&second), ["two"]);
}

#[test]
fn a_file_of_its_own_stays_so() {
    let (site, folder) = (Site::memory(), tempfile::tempdir().unwrap());
    let path = folder.path().join("queues.db");
    site.builder().open_sqlite(&path, "q").unwrap().send(message("old")).unwrap();
    let store = Store::builder().sqlite_in_app_file().open_sqlite(&path).unwrap();
    let queue = site.builder().open(&store, "q").unwrap();
    let refusal = queue.within(&Connection::open(&path).unwrap()).send(message("new")).unwrap_err();
    assert!(refusal.to_string().contains("sqlite_in_app_file"), "{refusal}");
    assert_eq!(drain(&queue), ["old"]);
}

#[test]
fn a_look_that_finds_nothing_does_not_wait_for_the_application() {
    let app = App::new();
    let (queue, mut sql) = (app.queue(), app.sql());
    let transaction = sql.transaction().unwrap();
    queue.within(&transaction).send(message("not yet")).unwrap();
    assert_nothing(&queue);
    assert_eq!(counts(&queue), [0; 4]);
    transaction.commit().unwrap();
    assert_eq!(drain(&queue), ["not yet"]);
}

#[test]
fn the_time_for_which_the_file_is_locked_is_added_to_a_lease() {
    let app = App::new();
    let (queue, mut sql) = (app.queue(), app.sql());
    queue.send(message("renewed")).and(queue.send(message("acked within"))).unwrap();
    let (renewed, acked) = (take(&queue), take(&queue));
    let transaction = sql.transaction().unwrap();
    transaction.execute("INSERT INTO messages VALUES ('a long job')", []).unwrap();
    thread::scope(|scope| {
        let renewal = scope.spawn(|| renewed.extend(SECOND));
        // It fails after some seconds, and so has surely met the lock. A consumer would try again.
        assert_eq!(kind(renewal.join().unwrap()), StoreErrorKind::InUse);
    });
    app.site.clock.advance(2 * HOUR);
    thread::scope(|scope| {
        let renewal = scope.spawn(|| renewed.extend(SECOND));
        assert_eq!(kind(renewal.join().unwrap()), StoreErrorKind::InUse);
    });
    acked.within(&transaction).ack().unwrap();
    transaction.commit().unwrap();
    assert_eq!(counts(&queue), [0, 0, 1, 0]);
    app.site.clock.advance(HOUR / 2);
    renewed.ack().unwrap();
}

#[test]
fn a_locked_file_is_not_taken_for_an_empty_queue_nor_for_the_end_of_another_s_lease() {
    let app = App::new();
    let (holder, rival, sql) = (app.queue(), app.queue(), app.sql());
    holder.send(message("leased")).and(holder.send(message("ready"))).unwrap();
    let _delivery = take(&holder);
    sql.execute_batch("UPDATE tickwheel_messages SET process = 'another:1'; BEGIN IMMEDIATE")
        .unwrap();
    app.site.clock.advance(2 * HOUR);

    let mut receiver = Task::new(rival.recv_async());
    assert!(receiver.poll().is_pending());
    assert_eq!(kind(rival.try_recv()), StoreErrorKind::InUse);
    assert!(receiver.poll().is_pending());
    drop(receiver);
    app.site.clock.advance(SECOND);
    sql.execute_batch("COMMIT").unwrap();

    assert_eq!(rival.stats().unwrap().total_failed, 0);
    app.site.clock.advance(3 * SECOND);
    assert_eq!(rival.stats().unwrap().total_failed, 1, "its holder has had time to renew it");
}

#[test]
fn a_consumer_keeps_its_lease_while_the_file_is_locked_for_longer() {
    let app = App::new();
    let store = Store::builder().sqlite_in_app_file().open_sqlite(&app.path).unwrap();
    let builder = tickwheel::queue::DelayQueue::builder(&tickwheel::Wheel::new());
    let queue: Queue = builder.lease(3 * SECOND).open(&store, "q").unwrap();
    queue.send(message("x")).unwrap();
    let (report, errors) = std::sync::mpsc::channel();
    let errors = std::sync::Mutex::new(errors);
    let consumer = queue.consumer().until_idle().on_error(move |it| _ = report.send(it.clone()));
    let run = consumer.run(|delivery| {
        let sql = app.sql();
        sql.execute_batch("BEGIN IMMEDIATE")?;
        // Each renewal waits for longer than the lease lasts, and then fails.
        for _ in 0..2 {
            let error = errors.lock().unwrap().recv_timeout(testkit::LIMIT)?;
            assert_eq!(kind(Err::<(), _>(error)), StoreErrorKind::InUse);
        }
        sql.execute_batch("COMMIT")?;
        Ok(delivery.checkpoint()?)
    });
    let stats = queue.stats().unwrap();
    assert_eq!((run, stats.total_acknowledged, stats.total_failed), (Ok(()), 1, 0));
}

/// An async driver that stops for good once it has run this many statements.
struct Stalling<'a>(&'a std::sync::Mutex<Connection>, usize);

impl AsyncTransaction for Stalling<'_> {
    fn database(&self) -> Database {
        Database::Sqlite
    }

    async fn query(
        &mut self,
        sql: &str,
        values: &[Vec<u8>],
    ) -> Result<Vec<String>, Box<dyn Error + Send + Sync>> {
        match self.1.checked_sub(1) {
            Some(left) => self.1 = left,
            None => std::future::pending().await,
        }
        Transaction::query(&mut &*self.0.lock().unwrap(), sql, values)
    }
}

#[test]
fn half_a_call_cannot_be_committed() {
    let app = App::new();
    let queue = app.queue();
    let sql = std::sync::Mutex::new(app.sql());
    let run = |statements| sql.lock().unwrap().execute_batch(statements);
    run("PRAGMA foreign_keys = ON").unwrap();
    for statements in 0.. {
        queue.replace(message("old").key("k")).unwrap();
        run("BEGIN").unwrap();
        let mut within = queue.within(Stalling(&sql, statements));
        let poll = Task::new(within.replace_async(message("new").key("k"))).poll();
        run("COMMIT").or_else(|_| run("ROLLBACK")).unwrap();
        assert_eq!((counts(&queue), queue.list(None, 9).unwrap().items.len()), ([0, 1, 0, 0], 1));
        if let Poll::Ready(replaced) = poll {
            assert!(replaced.is_ok() && statements > 5);
            break;
        }
    }
    assert_eq!(drain(&queue), ["new"]);
}

#[test]
fn the_drivers_error_is_the_source() {
    let app = App::new();
    let (queue, writer, sql) = (app.queue(), app.sql(), app.sql());
    writer
        .execute_batch("BEGIN IMMEDIATE")
        .and(sql.execute_batch("PRAGMA busy_timeout = 0"))
        .unwrap();
    let error: QueueError = queue.within(&sql).send(message("x")).unwrap_err().into();
    let source = error.source().and_then(|source| source.downcast_ref::<rusqlite::Error>());
    assert_eq!(source.unwrap().sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseBusy));
    assert!(sql.is_autocommit());
}
