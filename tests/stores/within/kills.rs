//! Orders and their timeouts are written and handled, while the processes that do so die at random.

use std::collections::BTreeSet;
use std::thread;

use testkit::child::{self, Child};
use testkit::{MILLI, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::DelayQueue;

use super::*;

const KILLS: u64 = 30;

#[cfg(feature = "sqlite")]
#[test]
fn on_sqlite() {
    let Some((path, seed)) = child::role() else {
        let folder = tempfile::tempdir().unwrap();
        return kill_shops(folder.path().join("app.db").to_str().unwrap(), to_sqlite);
    };
    keep_shop(path.to_str().unwrap(), seed, to_sqlite);
}

#[cfg(all(feature = "postgres", unix))]
#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let Some((url, seed)) = child::role() else {
        let server = testkit::postgres::Server::start(testkit::postgres::QUICK);
        return kill_shops(&server.url(), to_postgres);
    };
    keep_shop(url.to_str().unwrap(), seed, to_postgres);
}

fn timeouts(address: &str) -> Queue {
    let store = Store::builder().timeout(testkit::LIMIT);
    #[cfg(feature = "sqlite")]
    let store = store.sqlite_in_app_file();
    let (store, retry) = (store.open(address).unwrap(), Backoff::ladder([MILLI; 1000]));
    let builder = DelayQueue::builder(&Wheel::new()).lease(300 * MILLI).retry(retry);
    // A SQLite queue has one owner at a time.
    builder.clone().open(&store, "q").or_else(|_| builder.guest().open(&store, "q")).unwrap()
}

/// It fails, and rolls back, if the file is busy or the lease is lost.
fn transact<const S: bool>(
    sql: &Connection<S>,
    work: impl FnOnce() -> Result<(), Box<dyn Error + Send + Sync>>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    sql.run("BEGIN");
    work().inspect(|()| sql.run("COMMIT")).inspect_err(|_| sql.run("ROLLBACK"))
}

fn handle<const S: bool>(queue: &Queue, sql: &Connection<S>) {
    let run = queue.consumer().on_error(|_| {}).run(|timeout| {
        transact(sql, || {
            sql.0(&format!("INSERT INTO expiries VALUES ('{}')", timeout.payload()), &[])?;
            timeout.within(sql).ack()?;
            if fastrand::u8(..10) == 0 { Err("a failure before the commit".into()) } else { Ok(()) }
        })?;
        child::report("expired");
        Ok(())
    });
    run.unwrap();
}

fn keep_shop<const S: bool>(address: &str, seed: u64, connect: fn(&str) -> Connection<S>) {
    let (queue, sql, handlers) = (timeouts(address), connect(address), connect(address));
    let (consumer, mut random) = (queue.clone(), fastrand::Rng::with_seed(seed));
    thread::spawn(move || handle(&consumer, &handlers));
    thread::spawn(move || {
        for order in (0..).map(|n| format!("{seed}-{n}")) {
            let placed = transact(&sql, || {
                sql.0(&format!("INSERT INTO orders VALUES ('{order}')"), &[])?;
                let delay = if random.bool() { HOUR } else { Duration::ZERO };
                queue.within(&sql).send(message(&order).key(&order).after(delay))?;
                if random.u8(..10) == 0 { Err("the customer has left".into()) } else { Ok(()) }
            });
            placed.map(|()| child::report(order)).unwrap_or_default();
            // SQLite's lock is not fair.
            thread::sleep(random.u32(..20) * MILLI);
        }
    });
    child::wait_to_be_killed();
}

fn kill_shops<const S: bool>(address: &str, connect: fn(&str) -> Connection<S>) {
    let (sql, mut random) = (connect(address), fastrand::Rng::with_seed(1));
    sql.run("CREATE TABLE orders (answer text)");
    sql.run("CREATE TABLE expiries (answer text)");
    drop(timeouts(address));

    let mut shops = [KILLS, KILLS + 1].map(|seed| Child::start(address.as_ref(), seed));
    let mut reported = BTreeSet::new();
    for seed in 0..KILLS {
        let shop = &mut shops[random.usize(..2)];
        reported.extend(shop.reports().take(random.usize(1..15)));
        thread::sleep(random.u32(..20_000) * Duration::from_micros(1));
        shop.kill();
        reported.extend(shop.reports());
        *shop = Child::start(address.as_ref(), seed);
    }
    shops.iter_mut().for_each(Child::kill);
    assert!(reported.remove("expired"));

    // A last shop finishes what is due, once the leases of the others have lapsed.
    let (queue, column) =
        (timeouts(address), |table| sql.0(&format!("SELECT answer FROM {table}"), &[]).unwrap());
    let mut waiting = Vec::new();
    wait_until(|| {
        while let Some(timeout) = queue.try_recv().unwrap() {
            _ = transact(&sql, || {
                sql.0(&format!("INSERT INTO expiries VALUES ('{}')", timeout.payload()), &[])?;
                Ok(timeout.within(&sql).ack()?)
            });
        }
        waiting = queue.list(None, 1000).unwrap().items;
        let later = std::time::SystemTime::now() + HOUR / 2;
        waiting.iter().all(|it| it.due() > later)
            && counts(&queue) == [waiting.len() as u64, 0, 0, 0]
    });

    let (mut orders, mut timeouts) = (column("orders"), column("expiries"));
    timeouts.extend(waiting.iter().map(|it| it.key().unwrap().to_owned()));
    orders.sort();
    timeouts.sort();
    assert_eq!(orders, timeouts, "each order has one timeout, which waits or was handled once");
    assert!(reported.iter().all(|order| orders.contains(order)) && reported.len() as u64 > KILLS);
}
