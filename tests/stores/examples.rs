//! The order example, on each store.

#[expect(dead_code, reason = "its `main` reads the command line")]
#[path = "../../examples/order_queue.rs"]
mod order_queue;

/// On a machine so slow that an order expires before it is paid, the example would wait for ever.
fn run(store: Option<String>) {
    testkit::spawn(move || order_queue::run(store.as_deref()).unwrap())();
}

#[test]
fn the_shop_runs_in_memory() {
    run(None);
}

#[cfg(feature = "sqlite")]
#[test]
fn the_shop_runs_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    run(Some(folder.path().join("shop.db").display().to_string()));
}

#[cfg(all(feature = "redis", unix))]
#[test]
#[ignore = "needs redis-server"]
fn the_shop_runs_on_redis() {
    let server = testkit::redis::Server::start("");
    run(Some(server.url()));
}

#[cfg(all(feature = "postgres", unix))]
#[test]
#[ignore = "needs PostgreSQL"]
fn the_shop_runs_on_postgres() {
    let database = testkit::postgres::Database::create();
    run(Some(database.url.clone()));
}
