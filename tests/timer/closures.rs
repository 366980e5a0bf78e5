//! Closures of many types, sizes and alignments in one wheel.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tickwheel::{RawWheel, TaskHandle};

use crate::rig::{HOUR, OnDrop, Rig, holding, ms};

/// Calls `$schedule::<A, B>` for 20 values of `A` and 25 of `B`.
macro_rules! five_hundred {
    ($schedule:ident $args:tt) => {
        five_hundred!(@rows $schedule $args 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
    };
    (@rows $schedule:ident $args:tt $($a:literal)+) => {
        [$(five_hundred!(@row $schedule $args $a
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24)),+].concat()
    };
    (@row $schedule:ident $args:tt $a:literal $($b:literal)+) => {
        [$($schedule::<$a, $b> $args),+]
    };
}

#[test]
fn five_hundred_types_run_in_order_or_are_dropped_once() {
    fn schedule<const A: usize, const B: usize>(rig: &Rig, owned: &Arc<()>) -> TaskHandle {
        let (log, owned, bytes) = (rig.log.clone(), Arc::clone(owned), [B as u8; A]);
        let task = move || {
            assert!(bytes == [B as u8; A] && Arc::strong_count(&owned) > 1);
            log.note((25 * A + B) as u64);
        };
        rig.wheel.schedule(ms(5), task).unwrap()
    }

    let (rig, owned) = (Rig::new(), Arc::new(()));
    let handles = five_hundred!(schedule(&rig, &owned));
    assert!(handles.iter().step_by(3).all(TaskHandle::cancel));
    assert!(handles.iter().skip(1).step_by(3).all(|handle| handle.reset(HOUR)));
    assert_eq!(Arc::strong_count(&owned), 1 + 333);

    rig.clock.advance(ms(5));
    assert!(rig.log.take_ids().into_iter().eq((2..500).step_by(3)));
    assert_eq!(Arc::strong_count(&owned), 1 + 167);
    assert_eq!((rig.wheel.shutdown().discarded, Arc::strong_count(&owned)), (167, 1));
}

#[test]
fn a_closure_of_no_size_runs_or_is_dropped_once() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    let rig = Rig::new();
    let schedule = |delay| {
        let task = holding(OnDrop(|| _ = DROPS.fetch_add(1, Relaxed)));
        assert_eq!(size_of_val(&task), 0);
        rig.wheel.schedule(delay, task).unwrap()
    };
    let [cancelled, ..] = [ms(1), ms(1), HOUR].map(schedule);
    assert!(cancelled.cancel() && DROPS.load(Relaxed) == 1);
    rig.clock.advance(ms(1));
    assert_eq!((rig.wheel.stats().completed, DROPS.load(Relaxed)), (1, 2));
    assert_eq!((rig.wheel.shutdown().discarded, DROPS.load(Relaxed)), (1, 3));
}

#[test]
fn large_and_aligned_closures_arrive_whole() {
    #[repr(align(128))]
    struct Aligned<const N: usize>([u8; N], Arc<()>);

    fn schedule<const N: usize>(rig: &Rig, owned: &Arc<()>, id: u8) -> TaskHandle {
        let (log, value) = (rig.log.clone(), Aligned([id; N], Arc::clone(owned)));
        let task = move || {
            let value = &value;
            assert!((&raw const *value).is_aligned() && Arc::strong_count(&value.1) > 1);
            assert!(value.0 == [id; N]);
            log.note(id.into());
        };
        rig.wheel.schedule(ms(1), task).unwrap()
    }

    let (rig, owned) = (Rig::new(), Arc::new(()));
    let sizes = [schedule::<1>, schedule::<300>, schedule::<600>, schedule::<65_536>];
    for _ in 0..2 {
        let handles: Vec<_> =
            (0..200).map(|id| sizes[usize::from(id) % 4](&rig, &owned, id)).collect();
        assert!(handles.iter().step_by(5).all(TaskHandle::cancel));
        rig.clock.advance(ms(1));
        assert!(rig.log.take_ids().into_iter().eq((0..200).filter(|id| id % 5 != 0)));
        assert_eq!(Arc::strong_count(&owned), 1);
    }
}

/// Each call in the destructor takes the shard's lock, and would hang if that were held.
#[test]
fn a_destructor_may_schedule_cancel_and_panic_whatever_the_size() {
    fn schedule<const N: usize>(rig: &Rig, victim: &Arc<Mutex<TaskHandle>>) -> TaskHandle {
        let (wheel, log, victim) = (rig.wheel.clone(), rig.log.clone(), Arc::clone(victim));
        let destructor = OnDrop(move || {
            let mut victim = victim.lock().unwrap();
            log.note(victim.cancel().into());
            if let Ok(next) = wheel.schedule(HOUR, holding([0_u8; N])) {
                *victim = next;
            }
            drop(victim);
            panic!("in a destructor");
        });
        rig.wheel.schedule(ms(1), holding((destructor, [0_u8; N]))).unwrap()
    }

    for schedule in [schedule::<0>, schedule::<65_536>] {
        let rig = Rig::new();
        let victim = Arc::new(Mutex::new(rig.schedule(HOUR, 9)));
        assert!(schedule(&rig, &victim).cancel());
        schedule(&rig, &victim);
        rig.clock.advance(ms(1));
        assert_eq!((rig.log.take_ids(), rig.wheel.pending()), (vec![1, 1], 1));

        schedule(&rig, &victim);
        rig.wheel.shutdown();
        schedule_is_refused(&rig);
        assert_eq!((rig.log.take_ids().len(), rig.wheel.pending()), (1, 0));
        assert!(rig.panics.try_iter().eq(["in a destructor"; 3]));
    }
}

fn schedule_is_refused(rig: &Rig) {
    let owned = Arc::new(());
    assert!(rig.wheel.schedule(HOUR, holding((Arc::clone(&owned), [0_u8; 65_536]))).is_err());
    assert_eq!(Arc::strong_count(&owned), 1);
}

#[test]
fn a_raw_wheel_of_large_values_fits_a_threads_stack() {
    let mut wheel = RawWheel::new();
    let [first, _] = [1, 2].map(|id| wheel.insert(id.into(), [id; 65_536]));
    wheel.advance(2);
    assert_eq!(wheel.remove(first).map(|value| value[9]), Some(1));
    assert_eq!(wheel.pop().map(|value| value[9]), Some(2_u8));
}

#[test]
fn a_closure_may_be_larger_than_a_workers_stack() {
    let schedule_and_run = || {
        let (rig, bytes) = (Rig::new(), [7_u8; 3 << 20]);
        let log = rig.log.clone();
        rig.wheel.schedule(ms(1), move || log.note(bytes[99].into())).unwrap();
        rig.clock.advance(ms(1));
        rig.log.take_ids()
    };
    let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(schedule_and_run);
    assert_eq!(thread.unwrap().join().unwrap(), [7]);
}
