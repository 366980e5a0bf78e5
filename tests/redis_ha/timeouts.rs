//! `store_timeout` bounds every call, however the server stalls.

use std::io::Write;
use std::net::TcpListener;

use super::*;

/// Asserts that a call with a timeout of 500 ms gives up before a silent server's 3 s are over.
#[track_caller]
fn assert_gives_up<R: Debug, E: Into<QueueError>>(call: impl FnOnce() -> Result<R, E>) {
    let start = Instant::now();
    assert_fails(call(), Unreachable, "did not answer in time");
    assert!((400 * MILLI..2900 * MILLI).contains(&start.elapsed()), "{:?}", start.elapsed());
}

fn hasty() -> QueueBuilder<String> {
    builder().store_timeout(500 * MILLI)
}

#[test]
fn connecting_and_listing_give_up_on_a_silent_server() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [format!("redis://{}", silent.local_addr().unwrap())];
    assert_gives_up(|| hasty().connect_redis(&urls[0], "q"));
    assert_gives_up(|| hasty().connect_redis_sentinel(&urls, "main", "q"));
    assert_gives_up(|| hasty().connect_redis_cluster(&urls, "q"));
    assert_gives_up(|| hasty().redis_queues(&urls[0]));
}

#[test]
#[cfg(target_os = "linux")]
fn connecting_keeps_trying_while_its_packets_are_dropped() {
    // Linux ignores newcomers while a listener's backlog is full.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    redis::io::tcp::socket2::SockRef::from(&listener).listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _backlog = std::net::TcpStream::connect(address).unwrap();

    let (start, builder) = (Instant::now(), builder().store_timeout(3600 * MILLI));
    assert_fails(
        builder.connect_redis(format!("redis://{address}"), "q"),
        Unreachable,
        "timed out",
    );
    assert!(start.elapsed() > 3400 * MILLI, "{:?}", start.elapsed());
}

#[test]
fn a_reply_that_trickles_does_not_put_off_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        while client.write_all(b"+").is_ok() {
            thread::sleep(20 * MILLI);
        }
    });
    assert_gives_up(|| hasty().connect_redis(url, "q"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_gives_up_on_a_server_that_neither_reads_nor_answers() {
    let server = Server::start("");
    let url = format!("redis://localhost:{}", server.port);
    let [small, large] = [(); 2].map(|()| hasty().connect_redis(&url, "q").unwrap());
    server.freeze();
    assert_gives_up(|| small.stats());
    let payload = message("x".repeat(15 << 20));
    assert_gives_up(|| large.send(payload).map_err(QueueError::from));
    server.thaw();
    wait_until(|| small.stats().is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn a_long_timeout_outlasts_a_stall_and_stores_nothing_twice() {
    let server = Server::start("");
    let queue = builder().store_timeout(LIMIT).connect_redis(server.tcp_url(""), "q").unwrap();
    server.run_line::<()>("CLIENT PAUSE 5500");
    queue.send(message("x")).unwrap();
    assert_eq!(queue.stats().unwrap().ready, 1);
}
