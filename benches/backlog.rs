//! How long an acknowledgement and a send take while a million messages expire, beside how long they
//! take just before.
//!
//! `cargo bench --bench backlog --features sqlite,redis,postgres -- [STORE]...`

mod site;

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tickwheel::queue::Delivery;

use self::site::{Queue, Site, fill, message};

const BACKLOG: usize = 1_000_000;
const IDLE_CALLS: usize = 2000;
const MOST_CALLS: usize = 20_000;
const PAUSE: Duration = Duration::from_micros(500);

/// The times of acknowledgements and of sends, made in turn.
fn call(queue: &Queue, deliveries: impl Iterator<Item = Delivery<String>>) -> [Vec<Duration>; 2] {
    let timed = |call: Box<dyn FnOnce() + '_>| {
        thread::sleep(PAUSE);
        let start = Instant::now();
        call();
        start.elapsed()
    };
    let times = deliveries.map(|delivery| {
        let ack = timed(Box::new(|| delivery.ack().unwrap()));
        (ack, timed(Box::new(|| _ = queue.send(message().after(Duration::MAX)).unwrap())))
    });
    <(Vec<_>, Vec<_>)>::into(times.unzip())
}

fn measure(name: &'static str) {
    let site = Site::new(name);
    let queue = site.open(|it| it.lease(Duration::from_secs(3600)));
    let start = Instant::now();
    fill(&queue, IDLE_CALLS + MOST_CALLS, |_| message().time_to_live(Duration::from_secs(3600)));
    let time_to_fill = start.elapsed().mul_f64(1.7 * BACKLOG as f64 / MOST_CALLS as f64);
    let batches =
        (0..(IDLE_CALLS + MOST_CALLS) / 1000).flat_map(|_| queue.recv_batch(1000).unwrap());
    let mut held = Vec::from_iter(batches).into_iter();

    let idle = call(&queue, held.by_ref().take(IDLE_CALLS));
    let expiry = SystemTime::now() + time_to_fill + Duration::from_secs(1);
    fill(&queue, BACKLOG, |_| message().at(expiry).time_to_live(Duration::ZERO));
    thread::sleep(expiry.duration_since(SystemTime::now()).expect("the queue fills in time"));
    // The store rounds the time up.
    thread::sleep(Duration::from_millis(2));

    let (busy, took) = thread::scope(|scope| {
        let monitor = scope.spawn(|| {
            let (start, stats) = (Instant::now(), queue.stats().unwrap());
            assert_eq!(stats.dead + stats.dead_dropped, BACKLOG as u64);
            start.elapsed()
        });
        (
            call(&queue, held.by_ref().take_while(|_| !monitor.is_finished())),
            monitor.join().unwrap(),
        )
    });
    println!("{name}: {took:.1?} to work off the backlog");
    for (call, (idle, busy)) in ["ack", "send"].into_iter().zip(idle.into_iter().zip(busy)) {
        let (count, [idle, busy]) = (
            busy.len(),
            [idle, busy].map(|mut times| {
                times.sort_unstable();
                [times[times.len() * 99 / 100], times[times.len() - 1]]
            }),
        );
        let ratio = busy[0].as_secs_f64() / idle[0].as_secs_f64();
        println!(
            "  {call:5}p99 and longest: idle {idle:.1?}, meanwhile {busy:.1?} of {count}, {ratio:.1}x"
        );
    }
}

fn main() {
    site::names().for_each(measure);
}
