//! The global wheel. It is one for each process, so this file has one test.

use std::sync::mpsc;
use std::time::Duration;

use futures_lite::future::block_on;
use tickwheel::Wheel;

const SOON: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3_600);

/// `None` where the system does not list them.
fn threads() -> Option<usize> {
    std::fs::read_dir("/proc/self/task").ok().map(Iterator::count)
}

#[test]
fn it_starts_workers_for_its_first_task_and_never_shuts_down() {
    let at_first = threads();
    let wheel = Wheel::global();
    assert!(std::ptr::eq(wheel, Wheel::global()));
    block_on(wheel.sleep(SOON));
    assert_eq!(threads(), at_first.map(|count| count + 1), "a sleep needs only the ticker");

    let pending = wheel.schedule(HOUR, || {}).unwrap();
    let with_workers = threads();
    assert!(with_workers >= at_first.map(|count| count + 3));

    let clone = wheel.clone();
    assert_eq!(wheel.shutdown().discarded, 0);
    assert_eq!(clone.shutdown().discarded, 0);
    assert_eq!(clone.shutdown_with_grace(2 * HOUR).discarded, 0);
    drop(clone);
    assert!(pending.is_pending());

    let (ring, rings) = mpsc::channel();
    wheel.schedule(SOON, move || ring.send(()).unwrap()).unwrap();
    rings.recv_timeout(Duration::from_secs(60)).unwrap();
    assert_eq!(threads(), with_workers);

    let other = Wheel::new();
    other.schedule(HOUR, || {}).unwrap();
    assert_eq!(other.shutdown().discarded, 1);
}
