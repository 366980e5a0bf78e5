//! The form in which the relay stores a message.

#[expect(dead_code, reason = "a private module of the relay, of which these tests call a part")]
#[path = "../../src/relay/frames.rs"]
mod frames;
mod samples;
mod screen;

use std::alloc::System;
use std::fs;
use std::sync::Mutex;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Payload};
use tickwheel_cli::relay::Envelope;

use self::samples::samples;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The allocator counts for all threads, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// The file holds each sample twice: once long since due, and once due a century after it was written.
#[test]
fn a_file_of_the_release_opens_whole() {
    let _turn = TURN.lock();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("relay.db");
    fs::write(&path, include_bytes!("release.db")).unwrap();
    let queue =
        DelayQueue::<Envelope>::builder(&Wheel::new()).open_sqlite(path, "delayed").unwrap();

    let stats = queue.stats().unwrap();
    assert_eq!((stats.ready, stats.delayed, stats.dead), (5, 5, 0));
    for sample in samples() {
        let delivery = queue.try_recv().unwrap().unwrap();
        assert_eq!(*delivery.payload(), sample);
        delivery.ack().unwrap();
    }
    let waiting = queue.list(None, 10).unwrap().items;
    assert_eq!(Vec::from_iter(waiting.iter().map(|it| it.payload().unwrap().clone())), samples());
}

/// The release left the samples in these states, in order: leased, retried, dead, lapsed and ready.
#[test]
fn a_file_that_the_release_left_in_mid_work_opens_whole() {
    let _turn = TURN.lock();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("relay.db");
    fs::write(&path, include_bytes!("release-at-work.db")).unwrap();
    let queue =
        DelayQueue::<Envelope>::builder(&Wheel::new()).open_sqlite(path, "delayed").unwrap();

    let [ready, lapsed] = [(); 2].map(|()| queue.try_recv().unwrap().unwrap());
    let leased = queue.list_leased(None, 9).unwrap().items.pop().unwrap();
    let retried = queue.list(None, 9).unwrap().items.remove(0);
    let dead = queue.list_dead(None, 9).unwrap().items.remove(0);
    let found = [leased.payload(), retried.payload(), dead.payload()].map(Option::unwrap);
    assert!(found.into_iter().chain([lapsed.payload(), ready.payload()]).eq(&samples()));
    assert_eq!(
        [leased.attempts(), retried.attempts(), lapsed.attempt(), ready.attempt()],
        [1, 1, 2, 1]
    );
    assert_eq!([retried.last_error(), dead.last_error()], [Some("declined"), Some("refused")]);
}

#[test]
fn damaged_bytes_give_an_error_or_a_message_and_take_little_memory() {
    let _turn = TURN.lock();
    let decodes = |bytes: &[u8]| {
        let region = Region::new(ALLOCATOR);
        let decoded = Envelope::decode(bytes);
        let used = region.change().bytes_allocated;
        assert!(used < (1 << 20), "{used} bytes for {bytes:?}");
        decoded.is_ok()
    };
    let (mut rng, mut errors) = (fastrand::Rng::with_seed(18), 0);
    for sample in samples() {
        let whole = sample.encode().unwrap();
        // The body has no length of its own, so only a cut before it shows.
        let head = whole.len() - sample.body.len();
        (0..=whole.len()).for_each(|end| assert_eq!(decodes(&whole[..end]), end >= head));
        for _ in 0..1000 {
            let mut bytes = whole.clone();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.insert(at, rng.u8(..)),
                    // Where this lands on a length, it promises gigabytes.
                    _ => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0x7f),
                }
            }
            errors += u32::from(!decodes(&bytes));
        }
    }
    assert!(errors > 1000, "only {errors} were found to be damaged");
}

#[test]
fn headers_that_nest_without_end_give_an_error() {
    let _turn = TURN.lock();
    const DEPTH: u32 = 100_000;
    // No routing key; headers only; and one header with no name, which is an array of an array...
    let mut bytes = [&[0, 0x20, 0][..], &(DEPTH * 5 + 1).to_be_bytes(), &[0]].concat();
    for inside in (0..DEPTH).rev() {
        bytes.push(b'A');
        bytes.extend((inside * 5).to_be_bytes());
    }
    assert!(Envelope::decode(&bytes).is_err());
}
