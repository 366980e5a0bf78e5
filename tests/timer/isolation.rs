//! User code can block, panic or call back into the wheel, and harms nothing else.

use std::panic::panic_any;
use std::pin::Pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};

use crossbeam_channel::unbounded;

use crate::rig::{HOUR, OnDrop, Rig, holding, ms, wait};

#[test]
fn tasks_of_one_tick_run_side_by_side() {
    let (rig, barrier) = (Rig::with(|builder| builder.workers(4)), Arc::new(Barrier::new(4)));
    for _ in 0..4 {
        let barrier = Arc::clone(&barrier);
        rig.wheel.schedule(ms(1), move || _ = barrier.wait()).unwrap();
    }
    rig.clock.advance(ms(1));
    assert_eq!(rig.wheel.stats().completed, 4);
}

#[test]
fn a_slow_task_holds_up_no_other_of_its_tick() {
    let (rig, (ran, runs)) = (Rig::with(|builder| builder.workers(2)), unbounded());
    rig.wheel.schedule(ms(1), move || (0..1_000).for_each(|_| wait(&runs))).unwrap();
    for ran in vec![ran; 1_000] {
        rig.wheel.schedule(ms(1), move || ran.send(()).unwrap()).unwrap();
    }
    rig.clock.advance(ms(1));
    assert_eq!(rig.wheel.stats().completed, 1_001);
}

#[test]
fn a_destructor_may_schedule_and_cancel_however_it_is_dropped() {
    let rig = Rig::with(|builder| builder.max_pending(2));
    let bystander = rig.schedule(HOUR, 0);
    let meddling = |id| {
        let (wheel, bystander, log) = (rig.wheel.clone(), bystander.clone(), rig.log.clone());
        holding(OnDrop(move || {
            _ = wheel.schedule(HOUR, || {}).map(|handle| handle.cancel());
            bystander.reset(HOUR);
            log.note(id);
        }))
    };
    assert!(rig.wheel.schedule(HOUR, meddling(1)).unwrap().cancel());
    rig.wheel.schedule(HOUR, meddling(3)).unwrap();
    assert!(rig.wheel.schedule(HOUR, meddling(2)).is_err());
    assert_eq!(rig.wheel.shutdown().discarded, 2);
    assert!(rig.wheel.schedule(HOUR, meddling(4)).is_err());
    assert_eq!(rig.log.take_ids(), [1, 2, 3, 4]);
}

#[test]
fn a_panic_is_reported_and_costs_no_worker() {
    let rig = Rig::new();
    let bomb = || OnDrop(|| panic!("in a destructor"));
    rig.wheel.schedule(ms(1), || panic!("literal")).unwrap();
    rig.wheel.schedule(ms(2), || panic!("order {}", ms(42).as_millis())).unwrap();
    rig.wheel.schedule(ms(3), move || panic_any(bomb())).unwrap();
    rig.schedule(ms(4), 1);
    rig.clock.advance(ms(4));
    assert_eq!((rig.log.take(), rig.wheel.stats().panicked), (vec![(1, 4)], 3));
    assert!(rig.panics.try_iter().eq(["literal", "order 42", "a panic with no message"]));

    assert!(rig.wheel.schedule(HOUR, holding(bomb())).unwrap().cancel());
    (0..2).for_each(|_| _ = rig.wheel.schedule(HOUR, holding(bomb())).unwrap());
    assert_eq!(rig.wheel.shutdown().discarded, 2);
    assert!(rig.panics.try_iter().eq(["in a destructor"; 3]));
}

#[test]
fn the_hook_sees_the_payload_and_may_itself_panic() {
    let (seen, payloads) = unbounded();
    let rig = Rig::with(|builder| {
        builder.on_panic(move |panic| {
            seen.send(panic.payload().downcast_ref::<u8>().copied()).unwrap();
            panic!("in the hook");
        })
    });
    rig.wheel.schedule(ms(1), || panic_any(7_u8)).unwrap();
    rig.schedule(ms(1), 1);
    rig.clock.advance(ms(1));
    assert_eq!((wait(&payloads), rig.log.take()), (Some(7), vec![(1, 1)]));
}

#[test]
fn a_waker_may_advance_the_clock_and_shut_down_while_a_task_is_blocked() {
    struct Meddler(tickwheel::Wheel, tickwheel::ManualClock, crossbeam_channel::Sender<usize>);

    impl Wake for Meddler {
        fn wake(self: Arc<Self>) {
            self.1.advance(ms(1));
            self.2.send(self.0.shutdown().discarded).unwrap();
        }
    }

    let (rig, (done, is_done)) = (Rig::new(), unbounded());
    let (_gate, _task) = (rig.block_a_worker(), rig.schedule(HOUR, 1));
    let waker = Waker::from(Arc::new(Meddler(rig.wheel.clone(), rig.clock.clone(), done)));
    let mut sleep = rig.wheel.sleep(ms(1));
    assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker)).is_pending());
    rig.clock.jump(ms(1));
    assert_eq!(wait(&is_done), 1);
}

#[test]
fn a_waker_may_schedule_and_panic() {
    struct Unruly(tickwheel::Wheel, crate::rig::Log);

    impl Wake for Unruly {
        fn wake(self: Arc<Self>) {
            self.0.schedule(ms(1), self.1.task(1)).unwrap();
            panic!("in a waker");
        }
    }

    let rig = Rig::new();
    let waker = Waker::from(Arc::new(Unruly(rig.wheel.clone(), rig.log.clone())));
    let mut sleep = rig.wheel.sleep(ms(1));
    assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker)).is_pending());
    rig.clock.advance(HOUR);
    assert_eq!((rig.log.take(), wait(&rig.panics).as_str()), (vec![(1, 2)], "in a waker"));
}
