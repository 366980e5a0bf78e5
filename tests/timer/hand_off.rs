//! Due tasks of several shards on their way to workers and jobs.

use std::thread;

use crossbeam_channel::unbounded;
use tickwheel::TaskHandle;

use crate::rig::{Rig, ms, wait, wait_until};

/// Each task comes from a thread of its own, and so is in a shard of its own.
fn spread(rig: &Rig, delays: [u64; 3]) -> [TaskHandle; 3] {
    delays.map(|due| {
        thread::scope(|scope| scope.spawn(|| rig.schedule(ms(due), due)).join().unwrap())
    })
}

#[test]
fn a_job_takes_the_first_due_task_of_any_shard() {
    let (send, jobs) = unbounded();
    let rig = Rig::with(|builder| builder.executor(move |job| send.send(job).unwrap()));
    spread(&rig, [3, 1, 2]);
    rig.clock.jump(ms(3));
    [(); 3].map(|()| wait(&jobs)).into_iter().rev().for_each(tickwheel::Job::run);
    assert_eq!(rig.log.take_ids(), [1, 2, 3]);
}

#[test]
fn a_cancel_in_one_shard_makes_any_job_spare() {
    let (send, jobs) = unbounded();
    let rig = Rig::with(|builder| builder.executor(move |job| send.send(job).unwrap()));
    let handles = spread(&rig, [1, 2, 3]);
    rig.clock.jump(ms(3));
    let [first, second, third] = [(); 3].map(|()| wait(&jobs));
    assert!(handles[2].cancel());
    drop(first);
    assert_eq!(rig.wheel.stats().discarded, 0);
    drop(second);
    third.run();
    assert_eq!((rig.log.take_ids(), rig.wheel.stats().discarded), (vec![2], 1));
}

#[test]
fn cancelling_a_shards_first_due_task_does_not_let_its_next_jump_the_line() {
    let rig = Rig::new();
    let gate = rig.block_a_worker();
    let [cancelled, _] = [1, 9].map(|due| rig.schedule(ms(due), due));
    spread(&rig, [4, 2, 3]);
    rig.clock.jump(ms(9));
    wait_until(|| rig.wheel.stats().due == 5);
    assert!(cancelled.cancel());
    drop(gate);
    rig.settle();
    assert_eq!(rig.log.take_ids(), [2, 3, 4, 9]);
}

/// One worker naps while the other is quick. It must wake when that one is stuck.
#[test]
fn a_slow_task_in_a_burst_of_quick_ones_holds_up_none() {
    const TASKS: u64 = 100_000;
    let rig = Rig::with(|builder| builder.workers(2));
    let (open, gate) = crossbeam_channel::bounded(1);
    for number in 1..=TASKS {
        let gate = (number == TASKS / 2).then(|| gate.clone());
        let open = (number == TASKS).then(|| open.clone());
        let task = move || _ = (gate.as_ref().map(wait), open.map(|open| open.send(())));
        rig.wheel.schedule(ms(1), task).unwrap();
    }
    rig.clock.advance(ms(1));
    let stats = rig.wheel.stats();
    assert_eq!((stats.completed, stats.lateness.count()), (TASKS, TASKS));
}
