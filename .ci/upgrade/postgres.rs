//! A consumer of release 0.2, on a database of its own making, while today's library migrates that.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use released_0_2 as old;
use testkit::LIMIT;
use testkit::postgres::Database;
use tickwheel::queue::{DelayQueue, Message, Recurrence};

#[test]
fn a_consumer_of_0_2_goes_on_working_through_the_migration() {
    let database = Database::create();
    let (session, (report, reports)) = (database.session(), mpsc::channel());
    let builder = old::queue::DelayQueue::<String>::builder(&old::Wheel::new());
    let old_queue = builder.connect_postgres(&database.url, "q").unwrap();
    let consumer = old_queue.clone();
    thread::spawn(move || {
        consumer.consumer().concurrency(4).run(|delivery| {
            let header = delivery.header("from").unwrap_or_default();
            report.send(format!("{header}{}", delivery.payload())).unwrap();
            Ok(())
        })
    });
    let handled =
        |count| BTreeSet::from_iter((0..count).map(|_| reports.recv_timeout(LIMIT).unwrap()));
    let send_old = |n: u32| old_queue.send(old::queue::Message::new(format!("old-{n}"))).unwrap();

    send_old(0);
    assert_eq!((handled(1).len(), &*session.run("SELECT tickwheel.version()")), (1, "1"));
    let queue = thread::scope(|scope| {
        scope.spawn(|| (1..=500).for_each(|n| _ = send_old(n)));
        DelayQueue::builder(&tickwheel::Wheel::new()).connect_postgres(&database.url, "q").unwrap()
    });
    assert_eq!((handled(500).len(), &*session.run("SELECT tickwheel.version()")), (500, "2"));

    send_old(501);
    queue.send(Message::new("message".to_owned()).header("from", "new-")).unwrap();
    session.run("SELECT tickwheel.send('q', 'sql')");
    assert!(handled(3).iter().eq(["new-message", "old-501", "sql"]));

    let thrice = Recurrence::every(Duration::from_millis(20)).times(3);
    queue.recur("series", "occurrence".to_owned(), thrice).unwrap();
    assert!(handled(3).iter().eq(["occurrence"]));
    testkit::wait_until(|| queue.stats().unwrap() == Default::default());
    assert!(reports.try_recv().is_err());
}

#[test]
fn a_process_of_0_2_gets_newer_format_for_the_queue_that_has_a_chain() {
    let database = Database::create();
    let open = |name| {
        let builder = old::queue::DelayQueue::<String>::builder(&old::Wheel::new());
        builder.connect_postgres(&database.url, name)
    };
    let (old_queue, other) = (open("q").unwrap(), open("other").unwrap());
    let builder = DelayQueue::builder(&tickwheel::Wheel::new());
    let queue = builder.connect_postgres(&database.url, "q").unwrap();
    queue.send(Message::new("chained".to_owned()).chain("c")).unwrap();

    for error in
        [old_queue.try_recv().unwrap_err(), old_queue.purge().unwrap_err(), open("q").unwrap_err()]
    {
        let old::queue::QueueError::Store(error) = error else { panic!("{error}") };
        assert_eq!(error.kind(), old::queue::StoreErrorKind::NewerFormat);
    }
    other.send(old::queue::Message::new("still works".to_owned())).unwrap();
    assert_eq!(queue.try_recv().unwrap().unwrap().attempt(), 1);
}
