//! Many queues in one `Store`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use testkit::redis::{Fate, filter};
use testkit::{counts, drain, message};
use tickwheel::queue::Store;

use super::*;

fn store(url: String) -> Store {
    Store::builder().timeout(LIMIT).open(url).unwrap()
}

fn open(store: &Store, count: usize) -> Vec<Queue> {
    let builder = builder();
    (0..count).map(|n| builder.clone().open(store, &format!("q{n}")).unwrap()).collect()
}

/// Whether each took its message.
fn send_to_all(server: &Server, queues: &[Queue], text: &str) -> Vec<bool> {
    let sends = queues.iter().map(|queue| Task::new(queue.send_async(message(text))));
    at_once(server, sends.collect()).iter().map(Result::is_ok).collect()
}

fn connections(server: &Server) -> usize {
    server.run_line::<String>("CLIENT LIST").lines().filter(|it| it.contains("127.0.0.1")).count()
}

fn channels(server: &Server) -> Vec<String> {
    server.run_line("PUBSUB CHANNELS")
}

#[test]
#[ignore = "needs redis-server"]
fn hundreds_of_queues_share_four_connections_and_one_checkup() {
    let server = Server::start("maxmemory 1gb\nmaxmemory-policy allkeys-lru");
    let (warn, warnings) = mpsc::channel();
    let builder = Store::builder().timeout(LIMIT).on_warning(move |_| warn.send(()).unwrap());
    let store = builder.open(server.tcp_url("")).unwrap();
    let queues = open(&store, 300);
    assert_eq!(store.queues().unwrap().len(), 300);
    assert_eq!(
        (connections(&server), server.calls("eval"), warnings.try_iter().count()),
        (1, 1, 1)
    );

    let receivers = Vec::from_iter(queues.iter().map(|it| Task::waiting(it, it.recv_async())));
    wait_until(|| channels(&server).len() == 300);
    assert!(!send_to_all(&server, &queues, "x").contains(&false));
    receivers.into_iter().for_each(|receiver| receiver.finish().unwrap().ack().unwrap());
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| (open(&store, 20), store.queues().unwrap())))
    });
    assert!(connections(&server) <= 4);

    drop((queues, store));
    wait_until(|| connections(&server) == 0);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs redis-server"]
fn hundreds_of_queues_share_a_few_threads() {
    const URL: &str = "TICKWHEEL_TEST_THREADS";
    let Ok(url) = std::env::var(URL) else {
        // Other tests have threads too.
        let (server, mut alone) =
            (Server::start(""), std::process::Command::new(std::env::current_exe().unwrap()));
        let output =
            alone.args(["--ignored", "a_few_threads"]).env(URL, server.url()).output().unwrap();
        return assert!(output.status.success() && server.calls("subscribe") > 0, "{output:?}");
    };
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, queues) = (threads(), open(&store(url), 300));
    for queue in &queues {
        assert!(queue.try_recv().unwrap().is_none());
    }
    let last = &queues[299];
    let receiver = Task::waiting(last, last.recv_async());
    last.send(message("x")).unwrap();
    receiver.finish().unwrap().ack().unwrap();
    assert!(threads() - before <= 8, "{}", threads() - before);
}

#[test]
#[ignore = "needs redis-server"]
fn a_subscription_ends_with_the_last_handle_that_has_waited() {
    let server = Server::start("");
    let store = store(server.url());
    let [first, second, other] =
        ["q", "q", "other"].map(|name| builder().open(&store, name).unwrap());
    for queue in [&first, &second, &other] {
        assert!(queue.try_recv().unwrap().is_none());
    }
    wait_until(|| channels(&server).len() == 2);
    drop((first, other));
    wait_until(|| channels(&server) == ["tickwheel:{q}:news"]);
    drop(second);
    wait_until(|| channels(&server).is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn a_shared_round_stores_nothing_twice_when_replies_or_the_script_are_lost() {
    let (server, is_lossy) = (Server::start(""), Arc::new(AtomicBool::new(false)));
    let loses = is_lossy.clone();
    let url = filter(&server, move |words| {
        let is_victim = words.get(3).is_some_and(|key| key == b"tickwheel:{q10}:meta");
        if is_victim && loses.swap(false, SeqCst) { Fate::LoseReply } else { Fate::Pass }
    });
    let queues = open(&store(url), 20);
    is_lossy.store(true, SeqCst);
    assert_eq!(send_to_all(&server, &queues, "first"), [true; 20]);
    assert!(!is_lossy.load(SeqCst));
    server.run_line::<()>("SCRIPT FLUSH");
    assert_eq!(send_to_all(&server, &queues, "second"), [true; 20]);
    queues.iter().for_each(|queue| assert_eq!(drain(queue), ["first", "second"]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_shared_round_waits_once_for_the_replica() {
    let server = Server::start("");
    let replica = server.replica("");
    let store = Store::builder().timeout(LIMIT).redis_replicas(1).open(server.url()).unwrap();
    let queues = open(&store, 200);
    let before = server.calls("wait");
    assert_eq!(send_to_all(&server, &queues, "x"), [true; 200]);
    assert_eq!(replica.run_line::<Vec<String>>("KEYS *payloads").len(), 200);
    assert!(server.calls("wait") - before < 200);
}

#[test]
#[ignore = "needs redis-server"]
fn a_shared_round_that_no_replica_confirms_is_not_answered() {
    let server = Server::start("");
    let replica = server.replica("");
    let store =
        Store::builder().timeout(testkit::SECOND).redis_replicas(1).open(server.url()).unwrap();
    let queues = open(&store, 10);
    replica.freeze();
    assert_eq!(send_to_all(&server, &queues, "x"), [false; 10]);
}

#[test]
#[ignore = "needs redis-server"]
fn one_queue_s_damage_or_missing_right_is_not_the_others() {
    let server = Server::start("user app on >pw ~* resetchannels &tickwheel:{q?}:* +@all");
    let queues = open(&store(server.tcp_url("app:pw@")), 12);
    for queue in queues.iter().rev() {
        assert!(queue.try_recv().unwrap().is_none());
    }
    wait_until(|| channels(&server).len() == 10);

    server.run_line::<()>("SET tickwheel:{q7}:meta taken");
    server.run_line::<()>("HSET tickwheel:{q8}:meta version 99");
    let healthy = Vec::from_iter((0..12).map(|n| n != 7 && n != 8));
    assert_eq!(send_to_all(&server, &queues, "x"), healthy);
    assert_eq!(counts(&queues[9]), [0, 1, 0, 0]);
}
