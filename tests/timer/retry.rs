use tickwheel::TaskHandle;

use crate::rig::{HOUR, Rig, ms};

/// Logs each attempt by its number, and giving up as 100 plus the error.
fn start(rig: &Rig, outcome: fn(u32) -> Result<(), u32>) -> TaskHandle {
    let (attempts, end) = (rig.log.clone(), rig.log.clone());
    let task = move |attempt| {
        attempts.note(u64::from(attempt));
        outcome(attempt)
    };
    let give_up = move |error| end.note(100 + u64::from(error));
    rig.wheel.retry("3s 3s 30s".parse().unwrap(), task, give_up).unwrap()
}

#[test]
fn the_last_error_is_handed_over_when_the_ladder_ends() {
    let rig = Rig::new();
    let handle = start(&rig, Err);
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take(), [(1, 0), (2, 3_000), (3, 6_000), (4, 36_000), (104, 36_000)]);
    assert!(!handle.cancel());
}

#[test]
fn success_ends_the_attempts() {
    let rig = Rig::new();
    start(&rig, |attempt| if attempt < 2 { Err(attempt) } else { Ok(()) });
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take_ids(), [1, 2]);
}

#[test]
fn one_cancel_ends_the_attempts_without_giving_up() {
    let rig = Rig::new();
    let handle = start(&rig, Err);
    rig.clock.advance(ms(4_000));
    assert!(handle.cancel());
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take_ids(), [1, 2]);
}

#[test]
fn a_panic_is_a_failed_attempt() {
    let rig = Rig::new();
    start(&rig, |attempt| if attempt % 2 == 0 { panic!("even") } else { Err(attempt) });
    rig.clock.advance(HOUR);
    assert_eq!((rig.log.take_ids(), rig.panics.len()), (vec![1, 2, 3, 4, 103], 2));
}
