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
    let consumer = old_queue.consumer().concurrency(4);
    let stopper = consumer.clone();
    let run = testkit::spawn(move || {
        consumer.run(|delivery| {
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
    stopper.stop(LIMIT);
    run().unwrap();
    assert!(reports.try_recv().is_err());
}
