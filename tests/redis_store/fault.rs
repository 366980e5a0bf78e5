//! Three consumer processes share 100,000 messages, while one is killed and the server crashes.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::{counts, message};
use tickwheel::Backoff;

use super::*;

const COUNT: usize = 100_000;
const LEASE: Duration = Duration::from_secs(2);
/// The test runs itself as a consumer, with the server's URL in this variable.
const URL: &str = "TICKWHEEL_TEST_CONSUMER";
/// Set for the consumer that stops with leases in hand, to be killed.
const VICTIM: &str = "TICKWHEEL_TEST_VICTIM";

fn open(url: &str) -> Queue {
    let retry = Backoff::ladder([Duration::ZERO; 50]);
    builder().lease(LEASE).retry(retry).connect_redis(url, "q").unwrap()
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

/// Prints `got number attempt asked received` for each delivery, and `acked number attempt` for each
/// acknowledgement that returned, or `unsure` if the server was away for too long to tell.
fn consume(url: &str) -> ! {
    // Ends with the test, whatever becomes of that.
    thread::spawn(|| process::exit(io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let (queue, mut handled) = (open(url), 0);
    loop {
        let asked = micros(SystemTime::now());
        let Ok(batch) = queue.recv_batch(100) else { continue };
        let received = micros(SystemTime::now());
        let names =
            Vec::from_iter(batch.iter().map(|d| format!("{} {}", d.payload(), d.attempt())));
        names.iter().for_each(|name| println!("got {name} {asked} {received}"));
        handled += batch.len();
        if handled > 2000 && env::var_os(VICTIM).is_some() {
            println!("holding");
            thread::sleep(LIMIT);
        }
        for (name, result) in names.iter().zip(queue.ack_batch(batch)) {
            match result {
                Ok(()) => println!("acked {name}"),
                Err(QueueError::Store(_)) => println!("unsure {name}"),
                Err(_) => {}
            }
        }
    }
}

fn start_consumer(server: &Server, victim: bool, lines: mpsc::Sender<String>) -> Child {
    let test = "fault::nothing_is_lost_early_or_leased_twice";
    let mut child = Command::new(env::current_exe().unwrap())
        .args([test, "--exact", "--ignored", "--nocapture", "--format", "terse"])
        .env(URL, server.url())
        .envs(victim.then_some((VICTIM, "1")))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let output = BufReader::new(child.stdout.take().unwrap());
    thread::spawn(move || {
        output.lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    child
}

/// What the consumers have reported of one message.
#[derive(Clone, Debug, Default)]
struct History {
    /// By attempt: times before and after the start of its lease.
    leases: BTreeMap<u64, (u64, u64)>,
    acknowledged: Option<u64>,
    unsure: bool,
}

/// Notes a line, and returns whether it reports an acknowledgement.
fn note(histories: &mut [History], line: &str) -> bool {
    let numbers =
        Vec::from_iter(line.split(' ').skip(1).map_while(|word| word.parse::<u64>().ok()));
    match (line.split(' ').next(), &numbers[..]) {
        (Some("got"), &[n, attempt, asked, received]) => {
            let twice = histories[n as usize].leases.insert(attempt, (asked, received));
            assert_eq!(twice, None, "one attempt was delivered twice: {line}");
        }
        (Some("acked"), &[n, attempt]) => {
            let twice = histories[n as usize].acknowledged.replace(attempt);
            assert_eq!(twice, None, "acknowledged twice: {line}");
            return true;
        }
        (Some("unsure"), &[n, _]) => histories[n as usize].unsure = true,
        _ => {}
    }
    false
}

#[test]
#[ignore = "needs redis-server"]
fn nothing_is_lost_early_or_leased_twice() {
    if let Ok(url) = env::var(URL) {
        consume(&url);
    }
    let mut server = Server::start("appendonly yes\nappendfsync always");
    let queue = open(&server.url());
    let (sender, lines) = mpsc::channel();
    let mut consumers =
        [true, false, false].map(|victim| start_consumer(&server, victim, sender.clone()));
    drop(sender);

    let (start, mut random) = (SystemTime::now() + 500 * MILLI, fastrand::Rng::with_seed(7));
    let dues = Vec::from_iter((0..COUNT).map(|_| start + random.u32(..4000) * MILLI));
    let sent = queue.send_batch(dues.iter().enumerate().map(|(n, &due)| message(n).at(due)));
    assert!(sent.iter().all(Result::is_ok));

    let (mut histories, mut acknowledged) = (vec![History::default(); COUNT], 0);
    let mut progress = Instant::now();
    loop {
        match lines.recv_timeout(100 * MILLI) {
            Ok(line) if line == "holding" => consumers[0].kill().unwrap(),
            Ok(line) if note(&mut histories, &line) => {
                (acknowledged, progress) = (acknowledged + 1, Instant::now());
                if acknowledged == COUNT / 4 || acknowledged == COUNT / 2 {
                    server.restart();
                }
            }
            Err(_) if counts(&queue) == [0; 4] => break,
            _ => assert!(progress.elapsed() < LIMIT, "stuck at {:?}", queue.stats()),
        }
    }
    // Waiting closes a consumer's input, which ends it.
    let ended_well = consumers.map(|mut consumer| consumer.wait().unwrap().success());
    assert_eq!(ended_well, [false, true, true]);
    acknowledged += lines.iter().filter(|line| note(&mut histories, line)).count();
    assert!(acknowledged > COUNT / 2, "the server was not restarted");

    for (history, due) in histories.iter().zip(dues) {
        let (&last, _) = history.leases.last_key_value().expect("a message was lost");
        assert!(history.acknowledged.is_some() || history.unsure, "lost: {history:?}");
        assert!(history.acknowledged.is_none_or(|at| at == last), "came back: {history:?}");
        let mut earliest = micros(due);
        for &(asked, received) in history.leases.values() {
            assert!(received >= earliest, "early, or leased twice at once: {history:?}");
            earliest = asked.max(earliest) + LEASE.as_micros() as u64;
        }
    }
    assert!(histories.iter().any(|history| history.leases.len() > 1), "no lease lapsed");
}
