//! `RawWheel` in a poll loop: packets are sent again until they are acknowledged. It needs no thread
//! and no lock. Here the loop waits on a channel; `epoll` or `mio` would take the same timeout.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::RawWheel;

const RESEND_AFTER: Duration = Duration::from_millis(100);

/// A tick is a millisecond. The present is rounded down to one and a deadline up, so no timer is early.
fn tick_reached(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn tick_due(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000) as u64
}

fn main() {
    let (network, packets) = mpsc::channel::<u32>();
    let (acknowledge, acks) = mpsc::channel();
    // The far end, behind a link that loses every other packet.
    thread::spawn(move || {
        packets.iter().step_by(2).try_for_each(|packet| acknowledge.send(packet))
    });

    let (start, mut timers) = (Instant::now(), RawWheel::new());
    let mut in_flight: HashMap<_, _> =
        (1..=5).map(|packet| (packet, timers.insert(0, (packet, Duration::ZERO)))).collect();

    while let Some(wake) = timers.next_wake() {
        let ack = acks.recv_timeout(Duration::from_millis(wake).saturating_sub(start.elapsed()));
        let now = tick_reached(start.elapsed());
        if let Some((packet, _)) =
            ack.ok().and_then(|packet| timers.remove(in_flight.remove(&packet)?))
        {
            println!("{now:4} ms  packet {packet} acknowledged");
        }

        timers.advance(now);
        while let Some((packet, due)) = timers.pop() {
            assert!(start.elapsed() >= due, "a timer is never early");
            println!("{now:4} ms  sending packet {packet}");
            network.send(packet).expect("the far end is up");
            let due = start.elapsed() + RESEND_AFTER;
            in_flight.insert(packet, timers.insert(tick_due(due), (packet, due)));
        }
    }
}
