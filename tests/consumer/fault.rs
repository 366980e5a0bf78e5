//! Three consumer processes and 100,000 messages, under SIGTERM, SIGKILL and restarts of the server.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use testkit::child::{self, Child};
use testkit::redis::Server;
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Delivery};
use tokio::signal::unix::{SignalKind, signal};

use super::*;

const WAVE: u64 = 10_000;
/// The bytes of a line in the journal: a message's number and the attempt.
const LINE: u64 = 10;

fn connect(socket: &Path, lease: Duration) -> Queue {
    let builder = DelayQueue::builder(&Wheel::new()).retry(Backoff::ladder([Duration::ZERO; 50]));
    let url = format!("redis+unix://{}", socket.display());
    builder.lease(lease).store_timeout(LIMIT).connect_redis(url, "q").unwrap()
}

fn journal(socket: &Path) -> PathBuf {
    socket.with_file_name("journal")
}

/// The child's part. It exits without dropping the queue, so `run` alone must have left all in order.
fn serve(socket: &Path, seed: u64) -> ! {
    let (lease, is_async) = (Duration::from_secs(seed / 2), seed % 2 == 1);
    let consumer = connect(socket, lease).consumer().concurrency(32);
    // A restart can take longer than a lease.
    let consumer = consumer.on_error(|_| {});
    let journal = File::options().append(true).open(journal(socket)).unwrap();
    let note = |delivery: &Delivery<String>| {
        let line = format!("{:>6} {:>2}\n", delivery.payload(), delivery.attempt());
        Ok((&journal).write_all(line.as_bytes())?)
    };
    thread::spawn(|| {
        child::wait_to_be_killed();
        process::exit(1)
    });

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (mut term, stopper) =
        (runtime.block_on(async { signal(SignalKind::terminate()).unwrap() }), consumer.clone());
    runtime.spawn(async move { term.recv().await.map(|()| stopper.stop(LIMIT)) });
    child::report(process::id().to_string());

    let result = if is_async {
        runtime.block_on(consumer.run_async(|delivery| async move {
            tokio::time::sleep(MILLI).await;
            note(&delivery)
        }))
    } else {
        consumer.run(|delivery| {
            thread::sleep(MILLI);
            note(delivery)
        })
    };
    child::report(format!("{result:?}"));
    process::exit(0)
}

struct Service {
    child: Child,
    pid: String,
}

impl Service {
    fn start(socket: &Path, lease: Duration, number: u64) -> Self {
        let mut child = Child::start(socket, 2 * lease.as_secs() + number % 2);
        let pid = child.reports().next().unwrap();
        Self { child, pid }
    }

    fn terminate(&mut self) {
        let kill = Command::new("sh").args(["-c", "kill -TERM $0", &self.pid]).status();
        assert!(kill.unwrap().success());
        assert_eq!(Vec::from_iter(self.child.reports()), ["Ok(())"]);
    }
}

/// The attempts that each message was handled in.
fn attempts(socket: &Path, count: u64) -> Vec<Vec<u32>> {
    let mut attempts = vec![Vec::new(); count as usize];
    for line in fs::read_to_string(journal(socket)).unwrap().lines() {
        let (number, attempt) = line.split_at(6);
        attempts[number.trim().parse::<usize>().unwrap()].push(attempt.trim().parse().unwrap());
    }
    attempts
}

#[test]
#[ignore = "needs redis-server"]
fn none_is_lost_and_a_clean_stop_repeats_none() {
    if let Some((socket, seed)) = child::role() {
        serve(&socket, seed);
    }
    // The server's process is killed, not its machine, so what it has written needs no sync.
    let mut server = Server::start("appendonly yes\nappendfsync no");
    let socket = &server.socket();
    let (queue, journal) = (connect(socket, HOUR), File::create(journal(socket)).unwrap());
    // Returns when the consumers are in the thick of it.
    let send_wave = |wave: u64| {
        let messages = (wave * WAVE..(wave + 1) * WAVE).map(message);
        assert!(queue.send_batch(messages).iter().all(Result::is_ok));
        wait_until(|| journal.metadata().unwrap().len() / LINE > wave * WAVE + WAVE / 10);
    };
    let finish = |services: [Service; 3]| {
        wait_until(|| counts(&queue) == [0; 4]);
        services.into_iter().for_each(|mut service| service.terminate());
    };

    // A lease that a stop left behind would not lapse before the test ends.
    let mut services = [0, 1, 2].map(|number| Service::start(socket, HOUR, number));
    for wave in 0..5 {
        send_wave(wave);
        services[wave as usize % 3].terminate();
        services[wave as usize % 3] = Service::start(socket, HOUR, wave);
    }
    finish(services);
    assert_eq!(attempts(socket, 5 * WAVE).iter().find(|attempts| **attempts != [1]), None);

    let mut services = [0, 1, 2].map(|number| Service::start(socket, 2 * SECOND, number));
    for wave in 5..10 {
        send_wave(wave);
        let service = &mut services[wave as usize % 3];
        if wave % 2 == 0 {
            server.restart();
            service.terminate();
        } else {
            service.child.kill();
        }
        *service = Service::start(socket, 2 * SECOND, wave);
    }
    finish(services);
    let attempts = attempts(socket, 10 * WAVE);
    assert_eq!(attempts.iter().position(Vec::is_empty), None, "a message was lost");
    let repeated = attempts.iter().filter(|attempts| attempts.len() > 1).count();
    assert!(repeated < 1000, "{repeated} were repeated, far more than were ever leased at a fault");
}
