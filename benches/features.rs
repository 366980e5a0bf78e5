//! What groups, chains and a history cost, each beside plain messages on the same store.
//!
//! ```text
//! cargo bench --bench features --features sqlite,redis,postgres -- [STORE]... [PART]... [quick]
//! ```
//!
//! | Part | Measures |
//! |---|---|
//! | `drain` | 100,000 messages through 64 async handlers: plain, each in a group or chain of its own, with a history |
//! | `held` | A quiet group's lateness, alone and beside a group with a million held |
//! | `lookup` | A look-up in a history of ten, and of ten million. It runs only if it is named |
//! | `churn` | The store's size over ten minutes, with a history of one. It runs only if it is named |
//!
//! `quick` makes each a tenth as large.

mod site;

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use futures_lite::future::block_on;
use tickwheel::queue::{Limit, Message};

use self::site::{Queue, Site, fill, message, micros_each};

const RUNS: usize = 3;
const DAY: Duration = Duration::from_secs(86_400);

fn scaled(count: usize) -> usize {
    if env::args().any(|word| word == "quick") { count / 10 } else { count }
}

/// The median and range of each column, and its median against the first's.
fn report<const N: usize>(title: &str, labels: [&str; N], runs: [[f64; N]; RUNS]) {
    println!("  {title}");
    let mut first = None;
    for (column, label) in labels.into_iter().enumerate() {
        let mut figures = runs.map(|run| run[column]);
        figures.sort_by(f64::total_cmp);
        let [least, median, most] = figures;
        println!(
            "    {label:24}{median:9.2} ({least:.2}-{most:.2}) {:.2}x",
            median / *first.get_or_insert(median)
        );
    }
}

fn handle_all(queue: &Queue, prefetch: usize) -> usize {
    let mut handled = 0;
    let consumer = queue.consumer().concurrency(64).prefetch(prefetch).until_idle();
    let run = consumer.run_async(|_| {
        handled += 1;
        async { Ok(()) }
    });
    block_on(run).unwrap();
    handled
}

fn drain(name: &'static str) {
    let count = scaled(100_000);
    type Case = (&'static str, Duration, fn(usize) -> Message<String>);
    let cases: [Case; 4] = [
        ("plain", Duration::ZERO, |_| message()),
        ("groups", Duration::ZERO, |n| message().group(format!("merchant-{n}"))),
        ("chains", Duration::ZERO, |n| message().chain(format!("order-{n}"))),
        ("history", DAY, |_| message()),
    ];
    let run = |(label, history, message): Case| {
        let site = Site::new(name);
        let queue = site.open(|it| it.history(history));
        if label == "groups" {
            queue.limit_groups(Limit::new().at_once(2)).unwrap();
        }
        fill(&queue, count, message);
        micros_each(count, || assert_eq!(handle_all(&queue, 0), count))
    };
    report("Drain, µs a message", cases.map(|case| case.0), [(); RUNS].map(|()| cases.map(run)));
}

/// The 99th percentile, in milliseconds, of messages that are sent 4 ms apart.
fn lateness(queue: &Queue) -> f64 {
    let (count, late, consumer) = (500, Mutex::new(Vec::new()), queue.consumer().concurrency(16));
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in 0..count as u64 {
                queue
                    .send(message().group("quiet").after(Duration::from_millis(50 + n * 37 % 200)))
                    .unwrap();
                thread::sleep(Duration::from_millis(4));
            }
        });
        let run = consumer.run(|delivery| {
            let (lateness, mut late) =
                (SystemTime::now().duration_since(delivery.due())?, late.lock()?);
            late.push(lateness);
            if late.len() == count {
                consumer.stop(DAY);
            }
            Ok(())
        });
        run.unwrap();
    });
    let mut late = late.into_inner().unwrap();
    late.sort();
    late[count * 99 / 100].as_secs_f64() * 1e3
}

fn held(name: &'static str) {
    let (site, count) = (Site::new(name), scaled(1_000_000));
    let queues = [0, count].map(|count| {
        let queue = site.open(|it| it);
        queue.limit_group("slow", Limit::new().at_once(0)).unwrap();
        fill(&queue, count, |_| message().group("slow"));
        queue
    });
    let time = micros_each(count, || assert!(queues[1].try_recv().unwrap().is_none()));
    assert_eq!(queues[1].stats().unwrap().held, count as u64);
    println!("  Setting {count} aside, once: {time:.2} µs each");
    let runs = [(); RUNS].map(|()| queues.each_ref().map(lateness));
    report("A quiet group's p99 lateness, ms", ["alone", "beside those"], runs);
}

fn lookup(name: &'static str) {
    let site = Site::new(name);
    let queues = [10, scaled(10_000_000)].map(|count| {
        let queue = site.open(|it| it.history(DAY).max_history(u64::MAX));
        for first in (0..count).step_by(100_000) {
            let part = (count - first).min(100_000);
            fill(&queue, part, |n| message().key(format!("order-{}", first + n)));
            assert_eq!(queue.purge(), Ok(part as u64));
        }
        (queue, count)
    });
    let look = |(queue, count): &(Queue, usize)| {
        let one = |_| {
            assert_eq!(
                queue.history_of_key(&format!("order-{}", fastrand::usize(..count))).unwrap().len(),
                1
            )
        };
        micros_each(2000, || (0..2000).for_each(one))
    };
    let runs = [(); RUNS].map(|()| queues.each_ref().map(look));
    report("A look-up by key, µs", ["among 10", &format!("among {}", queues[1].1)], runs);
}

/// 300 keyed messages a second.
fn churn(name: &'static str) {
    let (site, start) = (Site::new(name), Instant::now());
    let (queue, mut sizes) = (site.open(|it| it.history(Duration::from_secs(60))), Vec::new());
    for second in 1..=scaled(600) {
        fill(&queue, 300, |n| {
            message().key(format!("{second}-{n}")).group(format!("{second}-{}", n % 30))
        });
        assert_eq!(handle_all(&queue, 0), 300);
        thread::sleep(Duration::from_secs(second as u64).saturating_sub(start.elapsed()));
        sizes.extend((second % 60 == 0).then(|| format!("{:.0}", (site.size)() as f64 / 1e6)));
    }
    println!("{}, MB each minute: {}", site.name, sizes.join(" "));
}

fn main() {
    let (parts, is_named) =
        (["drain", "held", "lookup", "churn"], |part| env::args().any(|word| word == part));
    if is_named("churn") {
        // It mostly waits, so the stores run side by side.
        return thread::scope(|scope| {
            site::names().for_each(|name| _ = scope.spawn(move || churn(name)))
        });
    }
    for name in site::names() {
        println!("{name}: median (range) of {RUNS}");
        site::is_chosen("drain", &parts).then(|| drain(name));
        site::is_chosen("held", &parts).then(|| held(name));
        is_named("lookup").then(|| lookup(name));
    }
}
