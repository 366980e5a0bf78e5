//! Cancel, reset and the cap.

use std::sync::{Arc, Barrier};
use std::thread;

use tickwheel::ScheduleError;

use crate::rig::{HOUR, Rig, holding, ms, wait_until};

#[test]
fn a_stale_handle_leaves_the_next_user_of_its_storage_alone() {
    let rig = Rig::new();
    let a = rig.schedule(ms(1), 1);
    rig.clock.advance(ms(1));
    rig.schedule(ms(1), 2);
    assert_eq!([a.cancel(), a.cancel(), a.reset(HOUR), a.is_pending()], [false; 4]);
    rig.clock.advance(ms(1));
    assert_eq!(rig.log.take(), [(1, 1), (2, 2)]);
}

#[test]
fn cancels_from_another_thread_win_during_a_cascade() {
    let rig = Rig::new();
    let handles: Vec<_> = (0..10_000).map(|id| rig.schedule(ms(8_192 + id % 4_000), id)).collect();
    rig.clock.advance(ms(4_096));
    let start = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            assert!(handles.iter().rev().all(|handle| handle.cancel()));
        });
        start.wait();
        rig.clock.advance(ms(4_095));
    });
    rig.clock.advance(HOUR);
    assert_eq!((rig.log.take(), rig.wheel.stats().cancelled), (vec![], 10_000));
}

#[test]
fn cancel_drops_the_closure_at_once() {
    let (rig, held) = (Rig::new(), Arc::new(()));
    let schedule = |_| rig.wheel.schedule(HOUR, holding(Arc::clone(&held))).unwrap();
    let handles: Vec<_> = (0..1_000_000).map(schedule).collect();
    assert!(handles.iter().all(|handle| handle.cancel()));
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn cancel_and_reset_win_while_a_due_task_waits_for_a_worker() {
    let rig = Rig::new();
    let gate = rig.block_a_worker();
    let [cancelled, moved, _kept] = [1, 2, 3].map(|id| rig.schedule(ms(5), id));
    rig.clock.jump(ms(5));
    wait_until(|| rig.wheel.stats().due == 3);
    assert!(cancelled.cancel() && moved.reset(ms(10)));
    drop(gate);
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take(), [(3, 5), (2, 15)]);
}

#[test]
fn a_task_that_was_moved_past_its_old_deadline_can_be_cancelled() {
    let rig = Rig::new();
    let (start, task) = (rig.wheel.now(), rig.schedule(ms(8_000), 1));
    rig.clock.advance(ms(6_000));
    assert!(task.reset(ms(7_000)));
    assert_eq!(task.deadline(), Some(start + ms(13_000)));
    rig.clock.advance(ms(3_000));
    assert!(task.cancel());
    rig.clock.advance(HOUR);
    assert_eq!((rig.log.take(), task.deadline()), (vec![], None));
}

#[test]
fn reset_at_moves_a_task_earlier() {
    let rig = Rig::new();
    assert!(rig.schedule(HOUR, 1).reset_at(rig.wheel.now() + ms(7)));
    rig.clock.advance(2 * HOUR);
    assert_eq!(rig.log.take(), [(1, 7)]);
}

#[test]
fn a_guard_cancels_unless_it_is_detached() {
    let rig = Rig::new();
    drop(rig.schedule(ms(1), 1).cancel_on_drop());
    drop(rig.schedule(ms(1), 2).cancel_on_drop().detach());
    let kept = rig.schedule(ms(1), 3).cancel_on_drop();
    assert!(kept.reset(ms(2)));
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take(), [(2, 1), (3, 2)]);
}

#[test]
fn tasks_that_wait_for_a_worker_count_against_the_cap() {
    let rig = Rig::with(|builder| builder.workers(2).max_pending(1_000));
    let gates = [rig.block_a_worker(), rig.block_a_worker()];
    let offer = |id| {
        rig.clock.jump(ms(1));
        rig.wheel.schedule(ms(1), rig.log.task(id))
    };
    let results: Vec<_> = (0..1_500).map(offer).collect();
    assert!(results[1_000..].iter().all(|result| matches!(result, Err(ScheduleError::Full))));
    assert_eq!((rig.wheel.pending(), rig.wheel.stats().refused), (1_000, 500));

    assert!(results[0].as_ref().unwrap().cancel());
    assert!(offer(1).is_ok() && offer(2).is_err());
    drop(gates);
    rig.clock.advance(ms(1));
    assert_eq!(rig.log.take().len(), 1_000);
    assert!(offer(3).is_ok());
}

/// An emptied shard gives all its storage back, and starts with a new wheel.
#[test]
fn handles_from_before_a_spike_ended_touch_no_later_task() {
    let rig = Rig::new();
    let spike = || (0..5_000).map(|id| rig.schedule(ms(1), id)).collect::<Vec<_>>();
    let stale = spike();
    rig.clock.advance(ms(1));
    spike();
    assert!(!stale.iter().any(|handle| handle.cancel()));
    assert_eq!(rig.wheel.pending(), 5_000);
}
