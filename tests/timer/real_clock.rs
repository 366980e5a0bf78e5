//! Races that need real time. Nothing here asserts how fast anything is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::unbounded;
use tickwheel::{Missed, Repeat, Wheel};

use crate::rig::{HOUR, holding, ms, wait, wait_until};

const MICROSECOND: Duration = Duration::from_micros(1);

#[test]
fn a_chain_of_short_timers_never_stalls() {
    for beside_a_long_one in [false, true] {
        let (wheel, (fired, has_fired)) =
            (Wheel::builder().tick(MICROSECOND).build().unwrap(), unbounded());
        if beside_a_long_one {
            wheel.schedule(HOUR, || {}).unwrap();
        }
        for number in 0..100_000 {
            let fired = fired.clone();
            wheel.schedule(number % 3 * MICROSECOND, move || fired.send(number).unwrap()).unwrap();
            assert_eq!(wait(&has_fired), number);
        }
    }
}

#[test]
fn an_idle_ticker_does_not_poll() {
    let wheels = [(); 3].map(|()| Wheel::new());
    wheels[1].schedule(HOUR, || {}).unwrap();
    let moved = wheels[2].schedule(HOUR, || {}).unwrap();
    moved.reset(ms(20));
    moved.cancel();
    futures_lite::future::block_on(Wheel::new().sleep(ms(200)));
    let wakeups = wheels.map(|wheel| wheel.stats().wakeups);
    assert!(wakeups[0] == 0 && wakeups[1] <= 1 && wakeups[2] <= 4, "{wakeups:?}");
}

#[test]
fn a_distant_task_that_is_reset_runs_at_its_new_time() {
    let (wheel, (ran, runs)) = (Wheel::new(), unbounded());
    let handle = wheel.schedule(HOUR, move || ran.send(Instant::now()).unwrap()).unwrap();
    let start = Instant::now();
    assert!(handle.reset(ms(10)));
    assert!(wait(&runs) >= start + ms(10));
}

#[test]
fn delays_of_about_a_lap_run_once_and_not_early() {
    let (wheel, (ran, runs)) = (Wheel::new(), unbounded());
    thread::scope(|scope| {
        for first in [0, 5_000, 10_000, 15_000] {
            let (wheel, ran) = (&wheel, ran.clone());
            scope.spawn(move || {
                for id in first..first + 5_000 {
                    let (ran, delay) =
                        (ran.clone(), ms(63 + id % 2 * 64) + (id % 2_001) as u32 * MICROSECOND);
                    let due = Instant::now() + delay;
                    wheel
                        .schedule(delay, move || ran.send((id, Instant::now() >= due)).unwrap())
                        .unwrap();
                }
            });
        }
    });
    drop(ran);
    let mut runs: Vec<_> = runs.iter().collect();
    runs.sort();
    assert!(runs.into_iter().eq((0..20_000).map(|id| (id, true))));
}

#[test]
fn runs_that_outlast_their_period_do_not_overlap_and_end_with_shutdown() {
    let (wheel, (note, notes)) = (Wheel::builder().workers(4).build().unwrap(), unbounded());
    let body = move |_: &mut _| {
        note.send("start").unwrap();
        thread::sleep(ms(50));
        note.send("end").unwrap();
    };
    wheel.repeat(Repeat::fixed_rate(ms(10)).missed(Missed::Burst), body).unwrap();
    let mut seen: Vec<_> = (0..5).map(|_| wait(&notes)).collect();
    assert_eq!(wheel.shutdown().discarded, 1);
    seen.extend(notes.try_iter());
    assert!(seen.chunks(2).all(|run| run == ["start", "end"]), "{seen:?}");
    assert!(notes.recv().is_err(), "the closure is gone");
}

#[test]
fn under_stress_and_shutdown_each_task_has_exactly_one_fate() {
    const THREADS: usize = 4;
    const EACH: usize = 100_000;
    let wheel =
        Wheel::builder().tick(50 * MICROSECOND).workers(3).max_pending(5_000).build().unwrap();
    let fates: Arc<Vec<_>> = Arc::new((0..THREADS * EACH).map(|_| AtomicU8::new(0)).collect());
    let (offered, early) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let (pass, passed) = unbounded();
    let load = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..EACH {
            let (id, delay) = (offered.fetch_add(1, SeqCst), rng.u32(..3_000) * MICROSECOND);
            let (due, own, early) =
                (Instant::now() + delay, Arc::clone(&fates), Arc::clone(&early));
            let task = move || {
                early.fetch_or(Instant::now() < due, SeqCst);
                own[id].fetch_add(1, SeqCst);
            };
            match wheel.schedule(delay, task) {
                Ok(handle) => pass.send((id, handle)).unwrap(),
                Err(_) => _ = fates[id].fetch_add(1, SeqCst),
            }
            match (passed.try_recv(), rng.u8(..3)) {
                (Ok((id, handle)), 0) => _ = fates[id].fetch_add(handle.cancel().into(), SeqCst),
                (Ok((_, handle)), 1) => _ = handle.reset(ms(3)),
                _ => {}
            }
        }
    };
    wheel.schedule(HOUR, holding(Arc::clone(&fates))).unwrap();
    let discarded = thread::scope(|scope| {
        (0..THREADS as u64).for_each(|seed| _ = scope.spawn(move || load(seed)));
        wait_until(|| offered.load(SeqCst) > THREADS * EACH * 3 / 4);
        wheel.shutdown().discarded
    });

    let with_fates = |count| fates.iter().filter(|fate| fate.load(SeqCst) == count).count();
    assert_eq!((with_fates(0) + 1, with_fates(1) + discarded), (discarded, THREADS * EACH + 1));
    let stats = wheel.stats();
    assert_eq!((stats.completed + stats.cancelled + stats.refused) as usize, with_fates(1));
    assert_eq!((early.load(SeqCst), Arc::strong_count(&fates)), (false, 1));
}
