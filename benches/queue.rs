//! Sends, receives and acknowledges a million messages with random delays, beside tokio-util's
//! `DelayQueue`, which has no acknowledgements.
//!
//! `cargo bench --bench queue`

use std::future::poll_fn;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::queue::{DelayQueue, Message};
use tickwheel::{ManualClock, Wheel};

const COUNT: usize = 1_000_000;
const RUNS: usize = 5;

/// The time for which delays are drawn, and whether it passes on a simulated clock. Either way all are
/// sent, then all fall due, then all are received; the wait between is not timed.
#[derive(Clone, Copy)]
struct Load {
    span: Duration,
    simulated: bool,
}

/// The time to send all, and the time to take all out.
type Times = [Duration; 2];

type Contender = fn(Load, &[Duration]) -> Times;

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn tickwheel(
    load: Load,
    send: impl FnOnce(&DelayQueue<u64>),
    receive: impl Fn(&DelayQueue<u64>) -> usize,
) -> Times {
    let clock = ManualClock::new();
    let wheel = if load.simulated { Wheel::builder().clock(&clock) } else { Wheel::builder() };
    let queue = DelayQueue::builder(&wheel.build().unwrap()).in_memory();
    let sending = timed(|| send(&queue));
    if load.simulated {
        clock.jump(load.span);
    } else {
        thread::sleep(load.span);
    }
    let receiving = timed(|| {
        let mut received = 0;
        while received < COUNT {
            received += receive(&queue);
        }
    });
    assert_eq!(queue.stats().unwrap(), Default::default());
    [sending, receiving]
}

fn messages(delays: &[Duration]) -> impl Iterator<Item = Message<u64>> {
    (0..).zip(delays).map(|(n, &delay)| Message::new(n).after(delay))
}

fn singly(load: Load, delays: &[Duration]) -> Times {
    let send = |queue: &DelayQueue<u64>| {
        for message in messages(delays) {
            queue.send(message).unwrap();
        }
    };
    tickwheel(load, send, |queue| {
        let delivery = queue.recv().unwrap();
        black_box(*delivery.payload());
        delivery.ack().unwrap();
        1
    })
}

fn in_batches(load: Load, delays: &[Duration]) -> Times {
    let send = |queue: &DelayQueue<u64>| {
        for batch in delays.chunks(100) {
            assert!(queue.send_batch(messages(batch)).iter().all(Result::is_ok));
        }
    };
    tickwheel(load, send, |queue| {
        let batch = queue.recv_batch(100).unwrap();
        black_box(batch.iter().map(|delivery| *delivery.payload()).sum::<u64>());
        queue.ack_batch(batch).into_iter().map(Result::unwrap).count()
    })
}

fn tokio_util(load: Load, delays: &[Duration]) -> Times {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(load.simulated).build().unwrap().block_on(async {
        let mut queue = tokio_util::time::DelayQueue::new();
        let sending = timed(|| {
            for (n, &delay) in (0u64..).zip(delays) {
                queue.insert(n, delay);
            }
        });
        tokio::time::sleep(load.span).await;
        let start = Instant::now();
        for _ in 0..COUNT {
            black_box(poll_fn(|cx| queue.poll_expired(cx)).await.unwrap().into_inner());
        }
        assert!(queue.is_empty());
        [sending, start.elapsed()]
    })
}

/// The median, least and greatest, in nanoseconds per message.
fn summary(times: impl Iterator<Item = Duration>) -> String {
    let mut nanos: Vec<_> = times.map(|time| time.as_nanos() / COUNT as u128).collect();
    nanos.sort_unstable();
    format!("{} ({}-{})", nanos[RUNS / 2], nanos[0], nanos[RUNS - 1])
}

fn main() {
    let contenders: [(&str, Contender); 3] = [
        ("tickwheel", singly),
        ("tickwheel, batches of 100", in_batches),
        ("tokio-util, no ack", tokio_util),
    ];
    for (title, seconds, simulated) in
        [("1 s, real clock", 1, false), ("10 min, simulated clock", 600, true)]
    {
        let load = Load { span: Duration::from_secs(seconds), simulated };
        let mut random = fastrand::Rng::with_seed(1);
        let delay = |_| Duration::from_millis(random.u64(1..seconds * 1000));
        let delays: Vec<_> = (0..COUNT).map(delay).collect();
        // Taking turns spreads the machine's moods over all.
        let runs = [(); RUNS].map(|()| contenders.map(|(_, run)| run(load, &delays)));

        println!("\nDelays up to {title}: ns per message, median (range) of {RUNS} runs");
        println!("{:28}{:>18}{:>18}{:>18}", "", "send", "receive + ack", "total");
        for (index, (name, _)) in contenders.iter().enumerate() {
            let column =
                |pick: fn(Times) -> Duration| summary(runs.iter().map(|run| pick(run[index])));
            let [send, receive, total] =
                [column(|t| t[0]), column(|t| t[1]), column(|t| t[0] + t[1])];
            println!("{name:28}{send:>18}{receive:>18}{total:>18}");
        }
    }
}
