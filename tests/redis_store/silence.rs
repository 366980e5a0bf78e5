//! Connections that stay open and say nothing.

use std::sync::{Arc, Mutex};

use testkit::redis::{Fate, filter};
use testkit::{HOUR, SECOND, Task, counts, message, take};
use tickwheel::Backoff;

use super::*;

/// Gives the next commands of one name a fate each.
#[derive(Clone, Default)]
struct Mishaps(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    coming: Vec<(&'static str, Fate)>,
    latest_victim: Vec<Vec<u8>>,
}

impl Mishaps {
    /// Also returns the URL.
    fn before(server: &Server) -> (Self, String) {
        let mishaps = Self::default();
        let state = mishaps.0.clone();
        let url = filter(server, move |words| {
            let mut state = state.lock().unwrap();
            if state.coming.last().is_none_or(|(name, _)| name.as_bytes() != words[0]) {
                return Fate::Pass;
            }
            state.latest_victim = words.to_vec();
            state.coming.pop().unwrap().1
        });
        (mishaps, url)
    }

    fn next(&self, command: &'static str, fate: Fate) {
        self.0.lock().unwrap().coming.push((command, fate));
    }

    fn have_happened(&self) -> bool {
        self.0.lock().unwrap().coming.is_empty()
    }
}

/// A queue whose messages have one attempt.
fn unforgiving() -> Builder {
    builder().retry(Backoff::ladder([]))
}

#[test]
#[ignore = "needs redis-server"]
fn claims_that_time_out_spend_no_attempt() {
    let server = Server::start("");
    let (mishaps, url) = Mishaps::before(&server);
    let queue = unforgiving().lease(HOUR).store_timeout(SECOND).connect_redis(url, "q").unwrap();
    queue.send(message("held")).and(queue.send(message("x"))).unwrap();
    let held = take(&queue);
    for _ in 0..2 {
        mishaps.next("EVALSHA", Fate::LoseReply);
        assert_eq!(kind(queue.try_recv()), StoreErrorKind::Unreachable);
        assert_eq!(counts(&connect(&server)), [0, 0, 2, 0]);
    }
    let delivery = take(&queue);
    assert_eq!((delivery.payload().as_str(), delivery.attempt()), ("x", 1));
    delivery.ack().and(held.ack()).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn a_claim_that_is_repeated_after_its_lease_has_ended_gets_a_new_one() {
    let server = Server::start("");
    let (mishaps, url) = Mishaps::before(&server);
    // A silent server gets 3 s.
    let queue =
        unforgiving().lease(2 * SECOND).store_timeout(LIMIT).connect_redis(url, "q").unwrap();
    queue.send(message("x")).unwrap();
    mishaps.next("EVALSHA", Fate::LoseReply);
    let delivery = take(&queue);
    assert!(mishaps.have_happened() && delivery.attempt() == 1);
    delivery.ack().unwrap();
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_claim_that_arrives_after_its_caller_has_moved_on_leases_nothing() {
    let server = Server::start("");
    let (mishaps, url) = Mishaps::before(&server);
    let queue = builder().store_timeout(SECOND).connect_redis(url, "q").unwrap();
    queue.send(message("x")).unwrap();
    mishaps.next("EVALSHA", Fate::EndSession);
    assert_eq!(kind(queue.try_recv()), StoreErrorKind::Unreachable);
    queue.stats().unwrap();

    let claim = mishaps.0.lock().unwrap().latest_victim.clone();
    let late = redis::Cmd::new().arg(claim).exec(&mut server.connection().unwrap());
    assert!(late.unwrap_err().to_string().contains("overtaken"));
    assert_eq!(counts(&queue), [0, 1, 0, 0]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_subscription_that_a_proxy_has_ended_is_made_anew() {
    let server = Server::start("");
    let (mishaps, url) = Mishaps::before(&server);
    let queue = builder().connect_redis(url, "q").unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    wait_until(|| server.subscribers() == 1);
    mishaps.next("PING", Fate::EndSession);
    wait_until(|| server.subscribers() == 0);
    wait_until(|| server.subscribers() == 1);
    connect(&server).send(message("x")).unwrap();
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
#[ignore = "needs redis-server"]
fn a_subscription_to_a_sentinel_is_made_anew_too() {
    let primary = Server::start("");
    let sentinel = Server::sentinel(&format!("sentinel monitor main 127.0.0.1 {} 2", primary.port));
    let (mishaps, url) = Mishaps::before(&sentinel);
    let _queue = builder().connect_redis_sentinel(&[url], "main", "q").unwrap();
    let subscribers = || sentinel.run_line::<String>("CLIENT LIST TYPE pubsub").lines().count();
    wait_until(|| subscribers() == 1);
    mishaps.next("PING", Fate::EndSession);
    wait_until(|| subscribers() == 0);
    wait_until(|| subscribers() == 1);
}
