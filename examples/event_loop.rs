//! `RawWheel` in a poll loop: packets are sent again until they are acknowledged. It needs no thread
//! and no lock. Here the loop waits on a channel; `epoll` or `mio` would take the same timeout.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::RawWheel;

/// A tick is a millisecond.
const RESEND_AFTER: u64 = 100;

fn main() {
    let (network, packets) = mpsc::channel::<u32>();
    let (acknowledge, acks) = mpsc::channel();
    // The far end, behind a link that loses every other packet.
    thread::spawn(move || {
        packets.iter().step_by(2).try_for_each(|packet| acknowledge.send(packet))
    });

    let (start, mut timers) = (Instant::now(), RawWheel::new());
    let mut in_flight: HashMap<_, _> =
        (1..=5).map(|packet| (packet, timers.insert(0, packet))).collect();

    while let Some(wake) = timers.next_wake() {
        let ack = acks.recv_timeout(Duration::from_millis(wake).saturating_sub(start.elapsed()));
        let now = start.elapsed().as_millis() as u64;
        if let Some(packet) = ack.ok().and_then(|packet| timers.remove(in_flight.remove(&packet)?))
        {
            println!("{now:4} ms  packet {packet} acknowledged");
        }

        timers.advance(now);
        while let Some(packet) = timers.pop() {
            println!("{now:4} ms  sending packet {packet}");
            network.send(packet).expect("the far end is up");
            in_flight.insert(packet, timers.insert(now + RESEND_AFTER, packet));
        }
    }
}
