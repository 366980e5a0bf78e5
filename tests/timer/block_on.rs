//! Async code on the manual clock, and retries in async code.

use std::cell::RefCell;
use std::thread;
use std::time::Duration;

use futures_lite::future::zip;
use tickwheel::{Repeat, Wheel};
use tokio::sync::oneshot;

use crate::polling::Task;
use crate::rig::{HOUR, Rig, ms};

#[test]
fn an_async_retry_keeps_to_its_ladder_every_time() {
    for _ in 0..20 {
        let Rig { wheel, clock, log, .. } = Rig::new();
        let retry = wheel.retry_async("15s 3m 30m".parse().unwrap(), async |attempt| {
            log.note(attempt.into());
            Err::<(), _>(attempt)
        });
        assert_eq!(clock.block_on(retry), Err(4));
        assert_eq!(log.take(), [(1, 0), (2, 15_000), (3, 195_000), (4, 1_995_000)]);
    }
}

#[test]
fn an_async_retry_ends_at_a_success_or_a_final_error() {
    fn spawnable<F: Future + Send + 'static>(future: F) -> F {
        future
    }
    let Rig { wheel, clock, .. } = Rig::new();
    let (start, seen) = (clock.now(), RefCell::new(Vec::new()));
    let call = |attempt| async move { if attempt < 3 { Err(attempt) } else { Ok("paid") } };
    let retry = || spawnable(wheel.retry_async("1s 2s 1h".parse().unwrap(), call));
    assert_eq!((clock.block_on(retry()), clock.now() - start), (Ok("paid"), ms(3_000)));

    let picky = retry().give_up_if(|&error| {
        seen.borrow_mut().push(error);
        error == 2
    });
    assert_eq!((clock.block_on(picky), clock.now() - start), (Err(2), ms(4_000)));
    assert_eq!(seen.take(), [1, 2]);
}

#[test]
fn block_on_runs_tasks_on_the_way_and_stops_where_the_future_ends() {
    let rig = Rig::new();
    let other = Wheel::builder().clock(&rig.clock).build().unwrap();
    let (start, log, (send, sent)) = (rig.clock.now(), rig.log.clone(), oneshot::channel());
    rig.wheel.repeat(Repeat::fixed_rate(ms(40)), move |_| log.note(0)).unwrap();
    other.schedule(ms(120), || send.send(7).unwrap()).unwrap();
    assert_eq!(rig.clock.block_on(zip(sent, rig.wheel.sleep(ms(50)))), (Ok(7), ()));
    assert_eq!((rig.clock.now() - start, rig.log.take_times()), (ms(120), vec![40, 80, 120]));
}

#[test]
fn with_no_deadline_block_on_waits_for_another_thread_and_its_timers() {
    let Rig { wheel, clock, .. } = Rig::new();
    let (start, (send, sent)) = (clock.now(), oneshot::channel());
    let (polled, was_polled) = crossbeam_channel::bounded(0);
    let other = wheel.clone();
    let thread = thread::spawn(move || {
        was_polled.recv().unwrap();
        other.schedule(HOUR, || send.send(()).unwrap()).unwrap();
    });
    let waiting = wheel.timeout(Duration::MAX, async {
        polled.send(()).unwrap();
        sent.await
    });
    assert_eq!((clock.block_on(waiting), clock.now() - start), (Ok(Ok(())), HOUR));
    thread.join().unwrap();
}

#[test]
fn the_next_deadline_is_the_first_of_tasks_and_polled_sleeps() {
    let rig = Rig::new();
    let (start, mut sleep) = (rig.clock.now(), rig.wheel.sleep(ms(10)));
    assert_eq!(rig.clock.next_deadline(), None);
    rig.schedule(HOUR, 1);
    assert_eq!(rig.clock.next_deadline(), Some(start + HOUR));
    assert!(Task::new().poll(&mut sleep).is_pending());
    assert_eq!(rig.clock.next_deadline(), Some(start + ms(10)));
    rig.clock.advance(ms(10));
    assert_eq!(rig.clock.next_deadline(), Some(start + HOUR));
    rig.clock.jump(HOUR);
    assert_eq!((rig.clock.next_deadline(), rig.log.take_ids()), (None, vec![1]));
}

#[test]
fn the_next_deadline_is_exact_after_cancels_and_pushes_and_in_a_crowd() {
    let rig = Rig::new();
    let (start, mut sleep) = (rig.clock.now(), rig.wheel.sleep(ms(10)));
    assert!(rig.schedule(ms(5), 0).cancel());
    assert_eq!(rig.clock.next_deadline(), None);
    assert!(Task::new().poll(&mut sleep).is_pending());
    sleep.reset(HOUR * 2);
    assert_eq!(rig.clock.next_deadline(), Some(start + HOUR * 2));
    (0..1_000).rev().for_each(|id| _ = rig.schedule(HOUR + ms(id), id));
    assert_eq!(rig.clock.next_deadline(), Some(start + HOUR));
}
