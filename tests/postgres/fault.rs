//! Three consumer processes share 100,000 messages, while one is killed and the server crashes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::SystemTime;

use testkit::child::{self, Child};
use testkit::{counts, message};
use tickwheel::Backoff;

use super::*;

const COUNT: usize = 100_000;
const VICTIM: u64 = 0;

/// Reports the number and the attempt of each message that it handles. The victim stops with leases
/// in hand, and ends when the test does, as the others do.
fn consume(url: &str, role: u64) {
    let retry = Backoff::ladder([Duration::ZERO; 50]);
    let queue = builder().lease(3000 * MILLI).retry(retry).connect_postgres(url, "q").unwrap();
    let (consumer, mut handled) = (queue.consumer().concurrency(200).on_error(|_| {}), 0);
    thread::spawn(|| {
        child::wait_to_be_killed();
        std::process::exit(0)
    });
    let run = consumer.run_async(|delivery| {
        handled += 1;
        let holds = role == VICTIM && handled > 2000;
        async move {
            let timing = if delivery.due() <= SystemTime::now() { "due" } else { "early" };
            let what = if holds { "holding" } else { timing };
            child::report(format!("{what} {} {}", delivery.payload(), delivery.attempt()));
            if holds {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    futures_lite::future::block_on(run).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_that_committed_is_lost() {
    if let Some((url, role)) = child::role() {
        return consume(url.to_str().unwrap(), role);
    }
    let mut server = Server::start("");
    let (url, (reports, lines)) = (server.url(), mpsc::channel());
    let queue = connect(&url);
    let (mut handled, mut attempts, mut held) = (BTreeSet::new(), BTreeSet::new(), 0);
    let mut note = |line: String| {
        let (what, attempt) = line.split_once(' ').unwrap();
        assert!(what != "early" && attempts.insert(attempt.to_owned()), "early, or twice: {line}");
        held += usize::from(what == "holding");
        handled.extend(attempt.split(' ').next().filter(|_| what == "due").map(str::to_owned));
        handled.len()
    };

    let sent = AtomicUsize::new(0);
    thread::scope(|scope| {
        for role in 0..3 {
            let (mut consumer, reports) = (Child::start(Path::new(&url), role), reports.clone());
            // Dropping a child kills it.
            thread::spawn(move || {
                let mut holding = 0;
                consumer.reports().try_for_each(|line| {
                    holding += usize::from(line.starts_with("holding"));
                    reports.send(line).ok().filter(|()| holding < 50)
                })
            });
        }
        // The sends go on through the first crash.
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(7);
            for n in (0..COUNT).step_by(100) {
                let batch = (n..n + 100).map(|n| message(n).after(random.u32(..2000) * MILLI));
                sent.fetch_add(queue.send_batch(batch).iter().flatten().count(), SeqCst);
            }
        });
        let mut crashes = vec![COUNT / 2, 1000];
        loop {
            let count = note(lines.recv_timeout(LIMIT).expect("a message is lost"));
            if crashes.last() == Some(&count) {
                crashes.pop();
                server.restart();
            } else if count == COUNT {
                break;
            }
        }
    });
    wait_until(|| counts(&queue) == [0; 4]);
    assert_eq!((sent.into_inner(), held), (COUNT, 50));
}
