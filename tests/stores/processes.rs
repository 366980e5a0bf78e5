//! Three processes run one series, and are killed at random.

use std::sync::mpsc;
use std::thread;

use testkit::child::{self, Child};
use testkit::redis::Server;
use testkit::{MILLI, counts};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Recurrence};

use super::*;

fn connect(socket: &std::path::Path) -> Queue {
    let builder =
        DelayQueue::builder(&Wheel::new()).lease(150 * MILLI).retry(Backoff::ladder([MILLI]));
    builder.connect_redis(format!("redis+unix://{}", socket.display()), "q").unwrap()
}

fn run_series(queue: &Queue, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    queue.recur("nightly", "report".into(), Recurrence::every(5 * MILLI)).unwrap();
    child::report("started");
    while let Ok(delivery) = queue.recv() {
        thread::sleep(random.u32(..10) * MILLI);
        // On a busy machine the lease may have lapsed.
        let _ = if random.u8(..4) == 0 { delivery.reject() } else { delivery.ack() };
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_series_outlives_its_processes_and_has_one_occurrence_at_a_time() {
    if let Some((socket, seed)) = child::role() {
        return run_series(&connect(&socket), seed);
    }
    let server = Server::start("");
    let start = |seed| {
        let mut process = Child::start(&server.socket(), seed);
        assert_eq!(process.reports().next().as_deref(), Some("started"));
        process
    };
    let (mut processes, queue) = ([0, 1, 2].map(start), connect(&server.socket()));
    let (running, stopped) = mpsc::channel::<()>();
    let watch = move || {
        let mut slots = Vec::new();
        while stopped.recv_timeout(MILLI) == Err(mpsc::RecvTimeoutError::Timeout)
            || slots.len() < 20
        {
            assert_eq!(counts(&queue)[..3].iter().sum::<u64>(), 1, "one occurrence is live");
            slots.extend(queue.get_key("nightly").unwrap().unwrap().slot());
            slots.dedup();
        }
        assert!(slots.is_sorted());
    };
    let watched = testkit::spawn(watch);

    let mut random = fastrand::Rng::with_seed(3);
    for seed in 3..30 {
        thread::sleep(random.u32(..80) * MILLI);
        let victim = &mut processes[random.usize(..3)];
        victim.kill();
        *victim = start(seed);
    }
    drop(running);
    watched();
}
