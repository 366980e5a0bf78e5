//! What the old and the new process each do to the queue that they share.

use std::thread;
use std::time::{Duration, Instant};

use tickwheel::queue::{DelayQueue, Message, QueueBuilder, QueueError};
use tickwheel::{Backoff, Wheel};

/// How many messages each side sends.
pub const MESSAGES: u64 = 1000;
/// How long to wait for what must happen.
pub const LIMIT: Duration = Duration::from_secs(120);

const MILLI: Duration = Duration::from_millis(1);

pub fn builder() -> QueueBuilder<String> {
    DelayQueue::builder(&Wheel::new()).lease(LIMIT).retry(Backoff::ladder([MILLI; 50]))
}

/// For leases that are to lapse.
pub fn brief() -> QueueBuilder<String> {
    builder().lease(1000 * MILLI)
}

/// Sends and receives until its own are sent and the queue is empty. Returns what it acknowledged.
pub fn run(queue: &DelayQueue<String>, side: &str) -> Vec<String> {
    let (mut acked, mut rng, start) = (Vec::new(), fastrand::Rng::with_seed(19), Instant::now());
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(queue, side));
        loop {
            assert!(start.elapsed() < LIMIT, "{:?}", queue.stats());
            let Some(delivery) = queue.recv_timeout(100 * MILLI).unwrap() else {
                let (has_sent, stats) = (sender.is_finished(), queue.stats().unwrap());
                if has_sent && stats.delayed + stats.ready + stats.leased == 0 {
                    break;
                }
                continue;
            };
            let payload = delivery.payload().clone();
            let settled = match rng.u8(..10) {
                0 => {
                    std::mem::forget(delivery);
                    continue;
                }
                1 => delivery.with_error(side).retry(),
                _ => delivery.ack().map(|()| acked.push(payload)),
            };
            assert!(matches!(settled, Ok(()) | Err(QueueError::LeaseLost)), "{settled:?}");
        }
    });
    acked
}

fn send(queue: &DelayQueue<String>, side: &str) {
    for n in 0..MESSAGES {
        let name = format!("{side}-{n}");
        let message = Message::new(name.clone()).after(Duration::from_millis(n % 20));
        let keyed = n % 2 == 0;
        queue.send(if keyed { message.key(name).time_to_live(LIMIT) } else { message }).unwrap();
    }
}
