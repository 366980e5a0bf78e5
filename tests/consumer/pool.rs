//! The threads that async consumers share.

use std::sync::{Arc, Barrier};

use super::*;

#[test]
fn hooks_that_block_delay_no_other_consumer() {
    const BLOCKED: usize = 5;
    let (site, meeting) = (Site::memory(), Arc::new(Barrier::new(BLOCKED + 1)));
    let runs = [(); BLOCKED].map(|()| {
        let (queue, meeting) = (queue_of(&site, &["x"]), meeting.clone());
        let hook = move |_: &_| (0..2).for_each(|_| _ = meeting.wait());
        let consumer = queue.consumer().on_error(hook);
        let mut run = testkit::Task::new(consumer.run_async(|_| std::future::pending()));
        wait_until(|| run.poll().is_pending() && counts(&queue)[2] == 1);
        site.clock.advance(Duration::ZERO);
        assert!(run.poll().is_pending());
        run
    });
    let other = Site::memory();
    let queue = queue_of(&other, &["x"]);
    let run = Run::start(queue.consumer(), Kind::Async);
    let handler = run.next();

    site.clock.jump(2 * LEASE);
    let in_hooks = meeting.clone();
    testkit::spawn(move || in_hooks.wait())();
    other.clock.advance(2 * LEASE);
    assert_eq!((handler.sees(), counts(&queue)), (None, [0, 0, 1, 0]));
    meeting.wait();
    handler.succeeds();
    assert_eq!(run.stop(), []);
    drop(runs);
}

/// In a process of its own, for the threads are counted.
#[cfg(target_os = "linux")]
#[test]
fn many_consumers_share_a_few_threads_which_end_with_them() {
    use testkit::child::{self, Child};

    if child::role().is_none() {
        let mut child = Child::start("".as_ref(), 0);
        return assert_eq!(Vec::from_iter(child.reports()), ["passed"]);
    }
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (site, _) = (Site::memory(), tickwheel::Wheel::global());
    let (before, queues) = (threads(), [(); 300].map(|()| queue_of(&site, &["x"])));
    let start = |queue: &Queue| queue.consumer().run_async(|_| async { Ok(()) });
    let mut runs = Vec::from_iter(queues.iter().map(start).map(testkit::Task::new));
    wait_until(|| {
        assert!(runs.iter_mut().all(|run| run.poll().is_pending()));
        queues.iter().all(|queue| counts(queue) == [0; 4])
    });
    wait_until(|| threads() == before + 1);
    drop(runs);
    wait_until(|| threads() == before);
    child::report("passed");
}
