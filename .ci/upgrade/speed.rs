//! Plain messages on today's library and on release 0.2, in turn. The arguments choose the stores.

mod place;

use std::time::{Duration, Instant};

use self::place::Place;

const RUNS: usize = 7;
const WORKS: [&str; 3] = ["One sender", "Batches of 1,000", "Drain with 64 handlers"];

fn micros_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

macro_rules! measure {
    ($library:ident, $store:expr) => {{
        use $library::queue::{DelayQueue, Message};

        let (builder, place) = (DelayQueue::builder(&$library::Wheel::new()), start($store));
        let address = place.address();
        let (queue, [singly, count]) = match $store {
            "memory" => (builder.in_memory(), [300_000, 300_000]),
            "sqlite" => (builder.open_sqlite(address, "q").unwrap(), [1000, 30_000]),
            "redis" => (builder.connect_redis(address, "q").unwrap(), [3000, 30_000]),
            _ => (builder.connect_postgres(address, "q").unwrap(), [1000, 20_000]),
        };
        let message = || Message::new("x".repeat(128));
        let send = |_| _ = queue.send(message().after(Duration::from_secs(600))).unwrap();
        let send_batch =
            |_| assert!(queue.send_batch((0..1000).map(|_| message())).iter().all(Result::is_ok));
        (0..20).for_each(send);
        let (consumer, mut left) = (queue.consumer().concurrency(64), count);
        let drain = consumer.run_async(|_| {
            left -= 1;
            if left == 0 {
                consumer.stop(Duration::from_secs(10));
            }
            async { Ok(()) }
        });
        [
            micros_each(singly, || (0..singly).for_each(send)),
            micros_each(count, || (0..count / 1000).for_each(send_batch)),
            micros_each(count, || futures_lite::future::block_on(drain).unwrap()),
        ]
    }};
}

fn start(store: &str) -> Place {
    match store {
        "redis" => Place::redis(),
        "postgres" => Place::postgres(),
        _ => Place::sqlite(),
    }
}

fn main() {
    let is_chosen =
        |store: &&str| std::env::args().len() == 1 || std::env::args().any(|it| it == *store);
    for store in ["memory", "sqlite", "redis", "postgres"].into_iter().filter(is_chosen) {
        let runs = [(); RUNS].map(|()| [measure!(released_0_2, store), measure!(tickwheel, store)]);
        println!("{store}: µs a message in 0.2 and today, median (range) of {RUNS}");
        for (column, work) in WORKS.into_iter().enumerate() {
            let [old, new] = [0, 1].map(|side| {
                let mut figures = runs.map(|run| run[side][column]);
                figures.sort_by(f64::total_cmp);
                figures
            });
            let show =
                |it: [f64; RUNS]| format!("{:.2} ({:.2}-{:.2})", it[RUNS / 2], it[0], it[RUNS - 1]);
            println!(
                "  {work:24}{:26}{:26}{:+.0}%",
                show(old),
                show(new),
                100.0 * (new[RUNS / 2] / old[RUNS / 2] - 1.0)
            );
        }
    }
}
