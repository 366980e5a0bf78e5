use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::{ManualClock, Wheel};

use super::{HEADER_TIMEOUT, serve};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn the_header_timeout_follows_the_wheels_clock() {
    let clock = ManualClock::new();
    // Far from the real time, which hyper must not count from.
    clock.jump(Duration::from_secs(3_600));
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut replies = BufReader::new(client.try_clone().unwrap());
    thread::spawn({
        let wheel = wheel.clone();
        move || serve(listener, wheel)
    });
    let sleeping = |count| {
        let start = Instant::now();
        while wheel.stats().sleeping != count {
            assert!(start.elapsed() < PATIENCE, "the server never set its timer");
            thread::yield_now();
        }
    };

    // Each request on the connection has the whole time anew.
    for _ in 0..2 {
        client.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        sleeping(1);
        clock.advance(HEADER_TIMEOUT - Duration::from_millis(1));
        client.write_all(b"Host: localhost\r\n\r\n").unwrap();
        assert!((&mut replies).lines().any(|line| line.unwrap() == "hello"));
    }

    let mut silent = TcpStream::connect(client.peer_addr().unwrap()).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    sleeping(2);
    clock.advance(HEADER_TIMEOUT);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0, "the server hangs up");
}
