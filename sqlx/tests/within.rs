//! Each of sqlx's drivers. Run with `--all-features -- --include-ignored`.

#![cfg(all(feature = "any", feature = "postgres", feature = "sqlite", unix))]

use std::time::Duration;

use testkit::postgres::{QUICK, Server};
use testkit::{HOUR, LIMIT, Queue, counts, drain, message};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Outcome, QueueError, Store};
use tickwheel_sqlx as _;

fn open(address: &str) -> Queue {
    let store = Store::builder().timeout(LIMIT).sqlite_in_app_file().open(address).unwrap();
    DelayQueue::builder(Wheel::global()).lease(HOUR).open(&store, "q").unwrap()
}

/// It is spawned, so that its future must be `Send`, as that of a web server's handler must.
macro_rules! check {
    ($pool:ty, $url:expr, $queue:expr) => {{
        let (pool, queue) = (<$pool>::connect($url).await.unwrap(), $queue.clone());
        let task = async move {
            let odd = "'?1 $1 \0 \\ ü";
            let mut tx = pool.begin().await.unwrap();
            let whole = message(odd).key(odd).header("shop", odd).group(odd).chain(odd);
            let id = queue.within(&mut tx).send_async(whole.clone()).await.unwrap();
            let refusal = queue.within(&mut *tx).send_async(whole).await.unwrap_err();
            assert_eq!(*refusal.reason(), QueueError::Duplicate(id));

            let mut savepoint = sqlx::Acquire::begin(&mut tx).await.unwrap();
            assert_eq!(queue.within(&mut savepoint).cancel_key_async(odd).await, Ok(Outcome::Done));
            savepoint.rollback().await.unwrap();

            let mut within = queue.within(&mut tx);
            within.replace_async(message("replaced").key("k")).await.unwrap();
            within.debounce_async(message("").key("k").after(HOUR)).await.unwrap();
            assert_eq!(within.reschedule_key_async("k", Duration::ZERO).await, Ok(Outcome::Done));
            assert_eq!(counts(&queue), [0; 4]);
            tx.commit().await.unwrap();

            let delivery = queue.recv_async().await.unwrap();
            assert_eq!((delivery.id(), &**delivery.payload()), (id, odd));
            let notes =
                [delivery.key(), delivery.header("shop"), delivery.group(), delivery.chain()];
            assert_eq!(notes, [Some(odd); 4]);
            for commits in [false, true] {
                let mut tx = pool.begin().await.unwrap();
                delivery.within(&mut tx).ack_async().await.unwrap();
                if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
                assert_eq!(counts(&queue), [0, 1, (!commits).into(), 0]);
            }
            assert_eq!(drain(&queue), [""]);
        };
        tokio::spawn(task).await.unwrap();
    }};
}

#[tokio::test]
async fn on_sqlite() {
    sqlx::any::install_default_drivers();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db").display().to_string();
    let (queue, url) = (open(&path), format!("sqlite:{path}"));
    check!(sqlx::SqlitePool, &url, queue);
    check!(sqlx::AnyPool, &url, queue);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres() {
    sqlx::any::install_default_drivers();
    let server = testkit::spawn(|| Server::start(QUICK))();
    let url = server.tcp_url("postgres");
    let queue = open(&url);
    check!(sqlx::PgPool, &url, queue);
    check!(sqlx::AnyPool, &url, queue);

    let mut tx = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap().begin().await.unwrap();
    let refusal = queue.within(&mut tx).cancel_key_async("k").await.unwrap_err();
    assert!(refusal.to_string().contains("not in the database"), "{refusal}");
}
