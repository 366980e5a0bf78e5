//! Many queues in one `Store`.

use std::thread;

use testkit::{Task, assert_nothing, counts, dead, drain, kind, message, take};
use tickwheel::queue::{DelayQueue, Message, Overflow, QueueError, Store, StoreErrorKind};

use super::*;

testkit::on_every_store! {
    queues_are_apart_and_listed
    one_name_is_one_queue
    a_queue_outlives_its_store_and_its_neighbours
    one_message_reaches_each_of_many_queues
    busy_and_quiet_queues_lose_nothing
    a_guest_needs_its_queue_to_exist
    a_later_handle_may_evict
}

fn open(site: &Site, store: &Store, name: &str) -> Queue {
    site.builder().lease(HOUR).open(store, name).unwrap()
}

fn queues_are_apart_and_listed(site: &Site) {
    let store = site.store();
    assert_eq!(store.queues(), Ok(Vec::new()));
    let orders = open(site, &store, "orders");
    let bytes: DelayQueue<Vec<u8>> = site.builder().max_len(1).open(&store, "bytes").unwrap();
    orders.send(message("order").key("same")).unwrap();
    bytes.send(Message::new(vec![0xff]).key("same")).unwrap();
    assert_eq!(*bytes.send(Message::new(vec![])).unwrap_err().reason(), QueueError::Full);
    bytes.pause().unwrap();

    assert_eq!(drain(&orders), ["order"]);
    assert_eq!(bytes.stats().unwrap().ready, 1);
    assert_eq!(store.queues().unwrap(), ["bytes", "orders"]);
}

fn one_name_is_one_queue(site: &Site) {
    let store = site.store();
    let [sender, receiver] = [(); 2].map(|()| open(site, &store.clone(), "q"));
    let waiting = Task::waiting(&receiver, receiver.recv_async());
    sender.send(message("now")).unwrap();
    waiting.finish().unwrap().ack().unwrap();

    sender.send(message("expires").time_to_live(SECOND)).unwrap();
    sender.send(message("kept").after(HOUR)).unwrap();
    site.clock.advance(HOUR);
    assert_eq!(counts(&receiver), [0, 1, 0, 1]);
    drop((sender, receiver));
    assert_eq!(drain(&open(site, &store, "q")), ["kept"]);
}

fn a_queue_outlives_its_store_and_its_neighbours(site: &Site) {
    let store = site.store();
    let [first, second] = ["first", "second"].map(|name| open(site, &store, name));
    first.send(message("held")).unwrap();
    let held = take(&first);
    drop((store, first));
    assert_eq!(held.ack(), Err(QueueError::Closed));

    let waiting = Task::waiting(&second, second.recv_async());
    second.send(message("goes on")).unwrap();
    assert_eq!(waiting.finish().unwrap().payload(), "goes on");
}

fn one_message_reaches_each_of_many_queues(site: &Site) {
    let store = site.store();
    let queues = Vec::from_iter((0..100).map(|n| open(site, &store, &format!("q{n}"))));
    let receivers =
        Vec::from_iter(queues.iter().map(|queue| Task::waiting(queue, queue.recv_async())));
    let send = |(n, queue)| Task::new(Queue::send_async(queue, message(n)));
    let mut sends = Vec::from_iter(queues.iter().enumerate().map(send));
    let early = Vec::from_iter(sends.iter_mut().map(|send| send.poll().is_ready()));
    for (send, _) in sends.into_iter().zip(early).filter(|(_, is_done)| !is_done) {
        send.finish().unwrap();
    }
    for (n, receiver) in receivers.into_iter().enumerate() {
        assert_eq!(*receiver.finish().unwrap().payload(), n.to_string());
    }
}

fn busy_and_quiet_queues_lose_nothing(site: &Site) {
    let store = site.store();
    thread::scope(|scope| {
        for (n, size) in [1, 1, 1, 1, 1, 3, 200, 200, 200].into_iter().enumerate() {
            let store = &store;
            scope.spawn(move || {
                for round in 0..10 {
                    let queue = open(site, store, &format!("q{n}"));
                    let texts = Vec::from_iter((0..size).map(|i| format!("{n} {round} {i}")));
                    assert!(queue.send_batch(texts.iter().map(message)).iter().all(Result::is_ok));
                    let batch = queue.recv_batch(1000).unwrap();
                    assert!(batch.iter().map(|delivery| delivery.payload()).eq(&texts));
                    assert!(queue.ack_batch(batch).iter().all(Result::is_ok));
                    assert_nothing(&queue);
                }
            });
        }
    });
}

fn a_guest_needs_its_queue_to_exist(site: &Site) {
    let store = site.store();
    let visit = |name| site.builder::<String>().guest().open(&store, name);
    assert_eq!(kind(visit("q")), StoreErrorKind::NotFound);
    let owner = open(site, &store, "q");
    assert_eq!(kind(visit("other")), StoreErrorKind::NotFound);
    visit("q").unwrap().send(message("from a guest").time_to_live(SECOND)).unwrap();
    site.clock.advance(SECOND);
    assert_eq!(counts(&owner), [0, 0, 0, 1]);
}

fn a_later_handle_may_evict(site: &Site) {
    let store = site.store();
    open(site, &store, "q").send(message("old")).unwrap();
    let bounded = site.builder().max_len(1).overflow(Overflow::DeadLetterOldest);
    let queue = bounded.open(&store, "q").unwrap();
    queue.send(message("new")).unwrap();
    assert_eq!((drain(&queue), dead(&queue).len()), (vec!["new".to_owned()], 1));
}

#[test]
fn a_wrong_address_is_refused_with_its_cause_and_without_its_password() {
    for address in
        ["mysql://shop:secret@db/shop", "host=db password=secret", "redis+sentinel://:secret@a"]
    {
        let Err(QueueError::InvalidArgument(cause)) = Store::open(address) else {
            panic!("{address}")
        };
        assert!(cause.contains("://") && !cause.contains("secret"), "{cause}");
    }
}

#[cfg(feature = "sqlite")]
mod in_a_file {
    use std::fs;

    use super::*;

    #[test]
    fn opening_checks_the_path_and_creates_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name: &str| Store::open(folder.path().join(name).to_str().unwrap());
        open("shop.db").unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        assert_eq!(kind(open("missing/shop.db")), StoreErrorKind::NotFound);
        fs::write(folder.path().join("notes.txt"), "no database, but long enough to be read")
            .unwrap();
        assert_eq!(kind(open("notes.txt")), StoreErrorKind::NotAQueue);
    }

    #[test]
    fn a_setting_of_the_store_is_not_ignored_on_a_queue() {
        let site = Site::sqlite();
        let refusal =
            site.builder::<String>().store_timeout(HOUR).open(&site.store(), "q").unwrap_err();
        assert!(refusal.to_string().contains("Store::builder()"), "{refusal}");
    }

    #[test]
    fn a_queue_has_one_store_at_a_time() {
        let site = Site::sqlite();
        let (store, other) = (site.store(), site.store());
        let handles = [(); 2].map(|()| open(&site, &store, "q"));
        for handle in handles {
            assert_eq!(kind(site.builder::<String>().open(&other, "q")), StoreErrorKind::InUse);
            drop(handle);
        }
        open(&site, &other, "q");
    }

    #[test]
    fn many_idle_queues_notice_a_guest_and_a_step_of_the_clock() {
        let site = Site::sqlite();
        let store = site.store();
        let queues = Vec::from_iter((0..8).map(|n| open(&site, &store, &n.to_string())));
        let guest: Queue = site.builder().guest().open(&site.store(), "7").unwrap();
        // The second time, the lookout has surely seen the queue before.
        for _ in 0..2 {
            let waiting = Task::waiting(&queues[7], queues[7].recv_async());
            guest.send(message("from a guest")).unwrap();
            waiting.finish().unwrap().ack().unwrap();
        }
        queues[0].send(message("tomorrow").after(24 * HOUR)).unwrap();
        let waiting = Task::waiting(&queues[0], queues[0].recv_async());
        site.clock.set_system_time(site.now() + 24 * HOUR);
        assert_eq!(waiting.finish().unwrap().payload(), "tomorrow");
    }

    #[test]
    fn a_damaged_queue_fails_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let (site, path) = (Site::memory(), folder.path().join("shop.db"));
        let store = Store::builder().open_sqlite(&path).unwrap();
        let [first, healthy, damaged] =
            ["first", "healthy", "damaged"].map(|name| open(&site, &store, name));
        let file = rusqlite::Connection::open(&path).unwrap();
        file.execute("DELETE FROM queues WHERE name = 'damaged'", []).unwrap();
        // While the file is locked, the first send waits, and the others gather for one round.
        file.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut sends =
            [&first, &damaged, &healthy].map(|queue| Task::new(queue.send_async(message(""))));
        sends.iter_mut().for_each(|send| assert!(send.poll().is_pending()));
        file.execute_batch("COMMIT").unwrap();
        assert_eq!(sends.map(|send| send.finish().is_ok()), [true, false, true]);
        assert_eq!(counts(&healthy), [0, 1, 0, 0]);
    }
}

#[cfg(all(feature = "redis", unix))]
#[test]
#[ignore = "needs redis-server"]
fn a_manual_clock_on_a_server_is_warned_of() {
    let (server, (warn, warnings)) =
        (testkit::redis::Server::start(""), std::sync::mpsc::channel());
    let builder =
        Store::builder().on_warning(move |warning| warn.send(warning.to_owned()).unwrap());
    let store = builder.open(server.url()).unwrap();
    Queue::builder(tickwheel::Wheel::global()).open(&store, "q").unwrap();
    assert!(warnings.try_recv().is_err());
    open(&Site::memory(), &store, "q");
    assert!(warnings.try_recv().unwrap().contains("`advance`"));
}
