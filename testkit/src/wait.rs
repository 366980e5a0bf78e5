//! Waits that end, so that a fault fails a test and does not hang it.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::MILLI;

/// How long to wait for what must happen.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Runs `work` on a thread. The function that it returns waits for the result, up to [`LIMIT`].
pub fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> impl FnOnce() -> R {
    let (sender, result) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    move || result.recv_timeout(LIMIT).expect("the thread finishes")
}

/// For a state that sends no signal. The longer it takes, the less often it is asked for.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT, "waited in vain");
        thread::sleep((start.elapsed() / 10).clamp(MILLI, 10 * MILLI));
    }
}
