//! Several queues in a file, and one owner for each.

use std::future::poll_fn;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::thread;

use testkit::child::{self, Child};
use testkit::{Task, counts, dead, drain, message, take};
use tickwheel::Wheel;
use tickwheel::queue::StoreErrorKind::InUse;
use tickwheel::queue::{DelayQueue, Outcome, Overflow};

use crate::site::{Site, assert_fails};

#[test]
fn the_queues_of_a_file_know_nothing_of_each_other() {
    let site = Site::new();
    let builder = site.builder().max_len(1).overflow(Overflow::DeadLetterOldest);
    let names = ["q", "Q", "q\0r", "1", "01", "../'; DROP TABLE queues; --", "订单"];
    let queues = names.map(|name| builder.clone().open_sqlite(&site.path, name).unwrap());
    let ids = Vec::from_iter(queues.iter().zip(names).map(|(queue, name)| {
        let evicted = queue.send(message("evicted")).unwrap();
        (evicted, queue.send(message(name).key("k")).unwrap())
    }));

    let ([first, others @ ..], (dead_elsewhere, live_elsewhere)) = (&queues, ids[1]);
    assert_eq!(first.cancel(live_elsewhere), Ok(Outcome::Unknown));
    assert_eq!(first.resend_dead(dead_elsewhere), Ok(None));
    assert_eq!(first.remove_dead(dead_elsewhere), Ok(false));
    assert_eq!((first.purge(), first.purge_dead()), (Ok(1), Ok(1)));
    for (queue, name) in others.iter().zip(&names[1..]) {
        assert_eq!((counts(queue), dead(queue).len()), ([0, 1, 0, 1], 1));
        assert_eq!(drain(queue), [*name]);
    }
}

#[test]
fn busy_queues_create_and_share_one_file() {
    let (site, start) = (Site::new(), Barrier::new(4));
    let sent = Vec::from_iter((0..100).map(|n| n.to_string()));
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            scope.spawn(|| {
                start.wait();
                let queue = site.try_open(name).unwrap();
                assert!(sent.iter().all(|text| queue.send(message(text)).is_ok()));
                assert_eq!(drain(&queue), sent);
            });
        }
    });
}

#[test]
fn a_queue_is_open_once_and_free_as_soon_as_it_is_dropped() {
    let site = Site::new();
    let queue = site.open();
    queue.send(message("x")).unwrap();
    let (_delivery, _watch) = (take(&queue), queue.watch_dead());
    assert_fails(site.try_open("q"), InUse, "the queue \"q\" is already open");
    #[cfg(unix)]
    {
        let link = site.folder.path().join("link.db");
        std::os::unix::fs::symlink(&site.path, &link).unwrap();
        assert_fails(site.builder().open_sqlite(link, "q"), InUse, "already open");
    }
    drop(queue);
    assert_eq!(counts(&site.open()), [0, 0, 1, 0]);
}

#[test]
fn a_second_process_is_refused_until_the_first_is_killed() {
    if let Some((path, _)) = child::role() {
        let builder = DelayQueue::builder(&Wheel::new());
        let queue = builder.clone().open_sqlite(&path, "q").unwrap();
        queue.send(message("from the child").at(std::time::UNIX_EPOCH)).unwrap();
        // A refusal closes files, which must not cost the process its lock.
        assert_fails(builder.open_sqlite(&path, "q"), InUse, "already open");
        child::report("open");
        return child::wait_to_be_killed();
    }
    let site = Site::new();
    let mut child = Child::start(&site.path, 0);
    assert_eq!(child.reports().next().unwrap(), "open");
    assert_fails(site.try_open("q"), InUse, "already open");
    site.try_open("another").unwrap().send(message("x")).unwrap();

    child.kill();
    assert_eq!(drain(&site.open()), ["from the child"]);
}

#[test]
fn an_async_call_leaves_the_waiting_to_another_thread() {
    let site = Site::new();
    let (queue, sql) = (site.open(), site.sql());
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut send = testkit::Task::new(queue.send_async(message("x")));
    assert!(send.poll().is_pending());
    sql.execute_batch("COMMIT").unwrap();
    send.finish().unwrap();
    assert_eq!(drain(&queue), ["x"]);
}

#[test]
fn a_write_lock_that_is_never_released_is_an_error() {
    let site = Site::new();
    let (queue, sql) = (site.open(), site.sql());
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_fails(queue.send(message("refused")), InUse, "keeps the file locked");
    drop(sql);
    queue.send(message("taken")).unwrap();
    assert_eq!(drain(&queue), ["taken"]);
}

#[test]
fn a_waker_that_panics_strands_no_other_caller() {
    struct Unruly;

    impl Wake for Unruly {
        fn wake(self: Arc<Self>) {
            panic!("a broken executor");
        }
    }

    let site = Site::new();
    let (queue, sql, waker) = (site.open(), site.sql(), Waker::from(Arc::new(Unruly)));
    // The lock holds up the first commit, so that the later calls share the next.
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut unruly = [(); 8].map(|()| Box::pin(queue.send_async(message("unruly"))));
    for send in &mut unruly {
        assert!(send.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
    let mut send = Box::pin(queue.send_async(message("bystander")));
    let mut sql = Some(sql);
    let bystander = Task::new(poll_fn(move |cx| {
        let poll = send.as_mut().poll(cx);
        drop(sql.take());
        poll
    }));
    assert!(bystander.finish().is_ok());
}
