//! One address, with a replica behind it.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::*;

/// An address that leads to `port` as it is at each connection, as a managed service's name does.
fn endpoint(port: Arc<AtomicU16>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port.load(SeqCst))) else { return };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
                });
            }
        }
    });
    url
}

#[test]
#[ignore = "needs redis-server"]
fn a_connection_that_now_leads_to_a_replica_is_made_anew() {
    let old = Server::start("");
    let new = old.replica("");
    let port = Arc::new(AtomicU16::new(old.port));
    let url = endpoint(port.clone());
    let connect = || builder().redis_replicas(1).connect_redis(&url, "q").unwrap();
    let [sender, canceller, reader] = [(); 3].map(|()| connect());
    let id = sender.send(message("before")).unwrap();

    // The old primary is left as a replica of nothing, so what it holds goes stale.
    let nothing = TcpListener::bind("127.0.0.1:0").unwrap();
    new.run_line::<()>("REPLICAOF NO ONE");
    old.run_line::<()>(&format!("REPLICAOF 127.0.0.1 {}", nothing.local_addr().unwrap().port()));
    let _replica = new.replica("");
    port.store(new.port, SeqCst);

    sender.send(message("after")).unwrap();
    assert_eq!(reader.stats().unwrap().ready, 2);
    canceller.cancel(id).unwrap();
    assert_eq!(reader.stats().unwrap().ready, 1);
    let result = builder().store_timeout(SECOND).connect_redis(old.tcp_url(""), "q");
    assert_fails(result, Unreachable, "is a replica");
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_that_no_replica_confirms_has_an_unknown_outcome() {
    let primary = Server::start("");
    let replica = primary.replica("");
    let builder = builder().redis_replicas(1).store_timeout(2 * SECOND);
    let queue = builder.connect_redis(primary.tcp_url(""), "q").unwrap();
    queue.send(message("confirmed").after(HOUR)).unwrap();
    assert_eq!(replica.run_line::<u32>("HLEN tickwheel:{q}:payloads"), 1);

    replica.freeze();
    assert_fails(queue.send(message("x").key("k")), Unreachable, "outcome is unknown");
    // That the key is taken is no more certain than the write that took it.
    assert_fails(queue.send(message("x").key("k")), Unreachable, "0 of 1 replicas");
    // Nor is it certain that a message is gone.
    queue.send(message("y").key("gone").after(HOUR)).unwrap_err();
    for _ in 0..2 {
        assert_fails(queue.cancel_key("gone"), Unreachable, "0 of 1 replicas");
    }
    assert_eq!(queue.stats().unwrap().ready, 1);
    let delivery = queue.try_recv().unwrap().unwrap();
    // However many runs a batch needs, it has one timeout.
    let (start, batch) = (Instant::now(), (0..40_000).map(|n| message(n).after(HOUR)));
    assert!(queue.send_batch(batch).iter().all(Result::is_err));
    assert!(start.elapsed() < 20 * SECOND);
    replica.thaw();
    delivery.ack().unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn a_repeat_on_a_new_connection_still_waits_for_the_replica() {
    let primary = Server::start("");
    let replica = primary.replica("");
    let builder = builder().redis_replicas(1).store_timeout(LIMIT);
    let queue = builder.connect_redis(primary.tcp_url(""), "q").unwrap();
    replica.freeze();
    let sender = thread::spawn(move || queue.send(message("x")));
    for _ in 0..3 {
        wait_until(|| {
            assert!(!sender.is_finished());
            primary.info("blocked_clients") == "1"
        });
        primary.run_line::<()>("CLIENT KILL TYPE normal");
    }
    replica.thaw();
    sender.join().unwrap().unwrap();
    assert_eq!(replica.run_line::<u32>("HLEN tickwheel:{q}:payloads"), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_shares_one_wait_and_a_read_has_none() {
    let primary = Server::start("");
    let _replica = primary.replica("");
    let queue = builder().redis_replicas(1).connect_redis(primary.tcp_url(""), "q").unwrap();
    let waits = || {
        let stats = primary.run_line::<String>("INFO commandstats");
        let calls = stats.split_once("cmdstat_wait:calls=").unwrap().1;
        calls.split(',').next().unwrap().parse::<u32>().unwrap()
    };
    let before = waits();
    queue.stats().and(queue.try_recv()).unwrap();
    assert_eq!(waits(), before);
    assert!(queue.send_batch((0..1000).map(message)).iter().all(Result::is_ok));
    // A slow replica is waited for in several slices.
    assert!((1..100).contains(&(waits() - before)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_wants_a_replica_is_tried_until_it_has_one() {
    let primary = Server::start("");
    let queue = builder().store_timeout(LIMIT).connect_redis(primary.tcp_url(""), "q").unwrap();
    queue.send(message("x")).unwrap();
    primary.run_line::<()>("CONFIG SET min-replicas-to-write 1");
    let receiver = thread::spawn(move || queue.try_recv().map(|got| got.is_some()));
    wait_until(|| primary.run_line::<String>("INFO errorstats").contains("errorstat_NOREPLICAS"));
    let _replica = primary.replica("");
    assert_eq!(receiver.join().unwrap(), Ok(true));
}

#[test]
#[ignore = "needs redis-server"]
fn a_receive_that_no_replica_confirms_leaves_most_of_its_lease() {
    let primary = Server::start("");
    builder().connect_redis(primary.tcp_url(""), "q").unwrap().send(message("x")).unwrap();
    let builder = builder().redis_replicas(1).lease(4 * SECOND).store_timeout(6 * SECOND);
    let queue = builder.connect_redis(primary.tcp_url(""), "q").unwrap();
    let _delivery = queue.try_recv().unwrap().unwrap();
    assert_eq!(queue.stats().unwrap().leased, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn tries_on_a_replica_have_pauses_between_them() {
    let server = Server::start("");
    let queue = builder().store_timeout(SECOND).connect_redis(server.tcp_url(""), "q").unwrap();
    let nothing = TcpListener::bind("127.0.0.1:0").unwrap();
    server.run_line::<()>(&format!("REPLICAOF 127.0.0.1 {}", nothing.local_addr().unwrap().port()));
    let connections = || server.info("total_connections_received").parse::<u32>().unwrap();
    let before = connections();
    assert_fails(queue.send(message("x")), Unreachable, "is a replica");
    let made = connections() - before;
    assert!(made < 30, "{made}");
}

#[test]
#[ignore = "needs redis-server"]
fn notifications_follow_when_a_silent_primary_is_replaced_behind_its_address() {
    let [old, new] = [(); 2].map(|()| Server::start(""));
    let port = Arc::new(AtomicU16::new(old.port));
    let queue = builder().store_timeout(SECOND).connect_redis(endpoint(port.clone()), "q").unwrap();
    assert!(queue.try_recv().unwrap().is_none());
    wait_until(|| old.subscribers() == 1);
    old.freeze();
    port.store(new.port, SeqCst);
    wait_until(|| queue.stats().is_ok());
    wait_until(|| new.subscribers() == 1);
}
