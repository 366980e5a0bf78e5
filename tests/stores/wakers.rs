//! Who is woken, and what a waker can do to the others.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use testkit::{LIMIT, Task, message, spawn, take};

use super::*;

testkit::on_every_store! {
    a_message_wakes_about_one_of_many_receivers
    a_burst_reaches_every_receiver
    a_waker_that_panics_keeps_no_other_receiver_waiting
    a_receiver_that_is_woken_and_dropped_passes_the_call_on
    the_last_clone_can_be_dropped_under_a_lock_that_a_waker_needs
}

struct Hook<F>(F);

impl<F: Fn()> Wake for Hook<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker(hook: impl Fn() + Send + Sync + 'static) -> Waker {
    Waker::from(Arc::new(Hook(hook)))
}

/// Polls a future until it has heard from the store, and waits with `waker`.
fn settle<F: Future + Unpin>(queue: &Queue, future: &mut F, waker: &Waker) {
    for waker in [Waker::noop(), Waker::noop(), Waker::noop(), waker] {
        queue.stats().unwrap();
        assert!(
            std::pin::Pin::new(&mut *future).poll(&mut Context::from_waker(waker)).is_pending()
        );
    }
}

fn a_message_wakes_about_one_of_many_receivers(site: &Site) {
    const RECEIVERS: usize = 200;
    const MESSAGES: usize = 100;
    let (queue, (wake, woken)) = (queue(site), mpsc::channel());
    let wakers = Vec::from_iter(
        (0..RECEIVERS).map(|n| (n, wake.clone())).map(|(n, wake)| waker(move || _ = wake.send(n))),
    );
    let mut receivers = Vec::from_iter(wakers.iter().map(|_| Box::pin(queue.recv_async())));
    wakers.iter().for_each(Waker::wake_by_ref);

    let mut polls = 0;
    for n in 0..MESSAGES {
        queue.send(message(n)).unwrap();
        loop {
            let at = woken.recv_timeout(LIMIT).unwrap();
            polls += 1;
            if let Poll::Ready(delivery) =
                receivers[at].as_mut().poll(&mut Context::from_waker(&wakers[at]))
            {
                receivers[at] = Box::pin(queue.recv_async());
                wakers[at].wake_by_ref();
                break delivery.unwrap().ack().unwrap();
            }
        }
    }
    assert!(polls < RECEIVERS * MESSAGES / 2, "{polls} polls");
}

fn a_burst_reaches_every_receiver(site: &Site) {
    let queue = queue(site);
    let receivers = Vec::from_iter(
        (0..20).map(|_| queue.clone()).map(|queue| spawn(move || queue.recv().unwrap())),
    );
    assert!(queue.send_batch((0..20).map(|n| message(n).after(SECOND))).iter().all(Result::is_ok));
    site.clock.advance(SECOND);
    let deliveries = Vec::from_iter(receivers.into_iter().map(|received| received()));
    assert!(deliveries.iter().all(|delivery| delivery.attempt() == 1));
}

fn a_waker_that_panics_keeps_no_other_receiver_waiting(site: &Site) {
    let queue = queue(site);
    let unruly = waker(|| std::panic::resume_unwind(Box::new("a broken executor")));
    let (mut watch, mut other_watch) = (queue.watch_dead(), queue.watch_dead());
    let mut broken_watcher = Box::pin(watch.recv_async());
    settle(&queue, &mut broken_watcher, &unruly);
    for n in 0..3 {
        let mut broken = Box::pin(queue.recv_async());
        settle(&queue, &mut broken, &unruly);
        let receiver = Task::waiting(&queue, queue.recv_async());
        let watcher = Task::waiting(&queue, other_watch.recv_async());
        let id = queue.send(message(n)).unwrap();
        receiver.finish().unwrap().reject().unwrap();
        assert_eq!(watcher.finish().unwrap().id(), id);
    }
}

fn a_receiver_that_is_woken_and_dropped_passes_the_call_on(site: &Site) {
    let (queue, (wake, woken)) = (queue(site), mpsc::channel());
    let mut first = Box::pin(queue.recv_async());
    settle(&queue, &mut first, &waker(move || _ = wake.send(())));
    let consumer = queue.clone();
    let second = spawn(move || consumer.recv().unwrap().id());
    let id = queue.send(message("x")).unwrap();
    woken.recv_timeout(LIMIT).unwrap();
    drop(first);
    assert_eq!(second(), id);
}

fn the_last_clone_can_be_dropped_under_a_lock_that_a_waker_needs(site: &Site) {
    let queue = queue(site);
    spawn(move || {
        let (lock, wakes) = (Arc::new(Mutex::new(())), Arc::new(AtomicUsize::new(0)));
        let (needed, count, (done, woken)) = (lock.clone(), wakes.clone(), mpsc::channel());
        let needy = waker(move || {
            drop(needed.lock());
            count.fetch_add(1, SeqCst);
            let _ = done.send(());
        });
        queue.send(message("x")).unwrap();
        let (mut watch, mut ack) = (queue.watch_dead(), Box::pin(take(&queue).ack_async()));
        let mut watcher = Box::pin(watch.recv_async());
        settle(&queue, &mut watcher, &needy);

        let guard = lock.lock().unwrap();
        let _ = ack.as_mut().poll(&mut Context::from_waker(&needy));
        drop(queue);
        drop(guard);
        woken.recv_timeout(LIMIT).unwrap();
        assert!(Task::new(watcher).finish().is_err() && wakes.load(SeqCst) > 0);
    })();
}
