//! The queues of one store: what they share, and what they keep apart.

use std::future;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use testkit::postgres::proxy::{self, Way};
use testkit::{child, counts, drain, message, take};
use tickwheel::queue::Store;

use super::*;

/// On a wheel that stands still, so that only a notification can wake a receiver.
fn open(url: &str, count: usize) -> Vec<Queue> {
    let store = Store::builder().timeout(LIMIT).on_warning(|_| {}).open(url).unwrap();
    let wheel = Wheel::builder().clock(&ManualClock::new()).workers(1).build().unwrap();
    let open = |n| DelayQueue::builder(&wheel).lease(HOUR).open(&store, &format!("q{n}")).unwrap();
    (0..count).map(open).collect()
}

/// Sends to each queue at once, so that they share rounds.
fn send_to_each(queues: &[Queue]) -> Vec<Result<(), QueueError>> {
    let mut sends =
        Vec::from_iter(queues.iter().map(|it| Task::new(it.send_async(message("x").key("k")))));
    let early = Vec::from_iter(sends.iter_mut().map(Task::poll));
    let finish = |(send, early): (Task<'_, _>, _)| match early {
        std::task::Poll::Ready(sent) => sent,
        std::task::Poll::Pending => send.finish(),
    };
    sends.into_iter().zip(early).map(finish).map(|sent| Ok(sent.map(drop)?)).collect()
}

fn connections(session: &Session) -> u32 {
    session.run(&format!("SELECT count(*) {OURS}")).parse().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn they_share_four_connections_and_their_commits_also_after_a_restart() {
    let mut server = Server::start("-c fsync=off -c max_connections=12");
    let queues = open(&server.url(), 100);
    let receivers = Vec::from_iter(queues.iter().map(|it| Task::waiting(it, it.recv_async())));
    server.restart();
    let session = Session::open(&server.url());
    session.run("SELECT tickwheel.send('q' || n, 'from SQL') FROM generate_series(0, 99) n");
    receivers.into_iter().for_each(|receiver| receiver.finish().unwrap().ack().unwrap());

    let commits = "SELECT count(DISTINCT written) < 50 AND count(*) = 100 FROM tickwheel.messages";
    // A busy machine may need so long for a shared commit that it is given up.
    wait_until(|| {
        session.run("DELETE FROM tickwheel.messages");
        assert!(send_to_each(&queues).iter().all(Result::is_ok));
        session.run(commits) == "t"
    });
    assert!((2..=4).contains(&connections(&session)));
    drop(queues);
    wait_until(|| connections(&session) == 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_subscription_ends_with_its_queue() {
    let (database, left) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let (session, has_left) = (database.session(), left.clone());
    let unlisten = format!("UNLISTEN \"{}\"", {
        drop(connect(&database.url));
        session.run("SELECT tickwheel.channel('q1')")
    });
    let url = proxy::start(&database, move |_, bytes| {
        has_left.fetch_or(String::from_utf8_lossy(bytes).contains(&unlisten), SeqCst);
        true
    });
    let mut queues = open(&url, 2);
    for (n, queue) in queues.iter().enumerate() {
        let receiver = sleeping_receiver(queue, &session);
        session.run(&format!("SELECT tickwheel.send('q{n}', 'x')"));
        receiver.finish().unwrap().ack().unwrap();
    }
    queues.pop();
    wait_until(|| left.load(SeqCst));
    let receiver = sleeping_receiver(&queues[0], &session);
    session.run("SELECT tickwheel.send('q0', 'still heard')");
    assert_eq!(receiver.finish().unwrap().payload(), "still heard");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_queues_lock_or_error_is_not_the_others() {
    let database = Database::create();
    let (queues, caller) = (open(&database.url, 30), database.session());
    caller.run("ALTER TABLE tickwheel.messages ADD CHECK (queue <> 'q20')");
    caller.run("BEGIN; SELECT tickwheel.send('q21', 'x', key => 'k')");
    // As a run of another process would, if it hung.
    caller.run("SELECT pg_advisory_xact_lock(hashtextextended(tickwheel.channel('q0'), 0))");
    let mut stuck = Task::new(queues[0].send_async(message("stuck")));
    assert!(stuck.poll().is_pending());

    let mut sent = send_to_each(&queues[1..]);
    assert_eq!(
        [19, 19].map(|n| kind(sent.remove(n))),
        [StoreErrorKind::Other, StoreErrorKind::InUse]
    );
    assert!(sent.iter().all(Result::is_ok));
    assert_eq!(
        caller.run("ROLLBACK; SELECT count(*) FROM tickwheel.messages WHERE key = 'k'"),
        "27"
    );
    stuck.finish().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_shared_round_whose_reply_is_lost_takes_effect_once() {
    let (database, shared) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let (was_shared, loses) = (shared.clone(), AtomicBool::new(false));
    let url = proxy::start(&database, move |way, bytes| {
        if way == Way::Request
            && String::from_utf8_lossy(bytes).contains(") UNION ALL SELECT * FROM tickwheel.r")
        {
            loses.store(true, SeqCst);
            was_shared.store(true, SeqCst);
        }
        !(way == Way::Reply && bytes.ends_with(b"Z\0\0\0\x05I") && loses.swap(false, SeqCst))
    });
    drop(connect(&database.url));
    let queues = open(&url, 20);
    // A send that was taken twice would find its own key.
    assert!(send_to_each(&queues).iter().all(Result::is_ok));
    assert!(shared.load(SeqCst));
    assert!(queues.iter().all(|queue| counts(queue) == [0, 1, 0, 0] && drain(queue) == ["x"]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slow_queue_and_a_large_batch_hold_up_no_other_queues_calls_or_renewals() {
    let database = Database::create();
    let (holds_back, held_back) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (holds, count) = (holds_back.clone(), held_back.clone());
    let url = proxy::start(&database, move |way, _| {
        if way == Way::Request && holds.load(SeqCst) {
            count.fetch_add(1, SeqCst);
            wait_until(|| !holds.load(SeqCst));
        }
        true
    });
    let queues = open(&url, 30);
    queues[2].send(message("held")).unwrap();
    let held = take(&queues[2]);
    let stalled = stall(
        &database,
        "CREATE TRIGGER stall AFTER INSERT ON tickwheel.messages
         FOR EACH ROW WHEN (NEW.payload = 'slow') EXECUTE FUNCTION tickwheel.stall_row()",
    );
    let mut batch = Task::new(queues[0].send_batch_async(vec![message("slow"); 1000]));
    assert!(batch.poll().is_pending());
    wait_for_waiters(&stalled, "advisory", 1);

    // Two sends that are held back take the other lanes, so the rest gather for one round.
    holds_back.store(true, SeqCst);
    let text = |n| if n == 10 { "slow" } else { "x" };
    let send = |n: usize| {
        let mut send = Task::new(queues[n].send_async(message(text(n))));
        assert!(send.poll().is_pending());
        wait_until(|| held_back.load(SeqCst) >= n.min(2));
        send
    };
    let mut sends = Vec::from_iter((1..30).map(send));
    let slow = sends.remove(9);
    holds_back.store(false, SeqCst);
    sends.into_iter().for_each(|send| _ = send.finish().unwrap());
    wait_for_waiters(&stalled, "advisory", 2);
    held.extend(2 * HOUR).and_then(|()| held.ack()).unwrap();

    drop(stalled);
    assert!(slow.finish().is_ok() && batch.finish().iter().all(Result::is_ok));
    assert_eq!([counts(&queues[0]), counts(&queues[10])], [[0, 1000, 0, 0], [0, 1, 0, 0]]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sixty_queues_go_on_with_the_last_free_connection_also_after_a_restart() {
    let mut server =
        Server::start("-c fsync=off -c max_connections=3 -c superuser_reserved_connections=0");
    let queues = open(&server.url(), 60);
    let receivers = Vec::from_iter(queues.iter().map(|it| Task::waiting(it, it.recv_async())));
    server.restart();
    let admin = Session::open(&server.url());
    let mut _another = None;
    wait_until(|| {
        admin.run(&format!("SELECT pg_terminate_backend(pid) {OURS}"));
        _another = Session::try_open(&server.url()).ok();
        _another.is_some()
    });

    assert!(send_to_each(&queues).iter().all(Result::is_ok));
    receivers.into_iter().for_each(|receiver| receiver.finish().unwrap().ack().unwrap());
    assert_eq!(admin.run(&format!("SELECT count(*) {OURS} AND query NOT LIKE 'LISTEN%'")), "1");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs PostgreSQL"]
fn five_hundred_queues_with_consumers_share_a_few_threads_and_handle_a_message_each() {
    const QUEUES: usize = 500;
    let Some((url, _)) = child::role() else {
        // Other tests have threads too.
        let database = Database::create();
        return assert!(child::Child::start(database.url.as_ref(), 0).wait().success());
    };
    let url = url.to_str().unwrap();
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let (session, before) = (Session::open(url), threads());
    let (wheel, store) = (Wheel::new(), Store::builder().timeout(LIMIT).open(url).unwrap());
    let open = |n| DelayQueue::builder(&wheel).lease(HOUR).open(&store, &format!("q{n}")).unwrap();
    let (queues, (report, handled)) = (Vec::from_iter((0..QUEUES).map(open)), mpsc::channel());
    let run = |queue: &Queue| {
        let report = report.clone();
        runtime.spawn(
            queue.consumer().run_async(move |_| future::ready(report.send(()).map_err(Into::into))),
        )
    };
    let runs = Vec::from_iter(queues.iter().map(run));

    let assert_few = || {
        let (threads, connections) = (threads() - before, connections(&session));
        assert!(threads <= 12 && connections <= 4, "{threads} threads, {connections} connections");
    };
    assert!(send_to_each(&queues).iter().all(Result::is_ok));
    assert_few();
    (0..QUEUES).for_each(|_| handled.recv_timeout(LIMIT).unwrap());
    assert_few();
    store.stop(HOUR);
    runs.into_iter().for_each(|run| runtime.block_on(run).unwrap().unwrap());
    assert_eq!(session.run("SELECT count(*) FROM tickwheel.messages"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_handle_sees_what_its_namesake_has_sent_in_the_commit_that_they_shared() {
    let (database, wheel) = (Database::create(), Wheel::new());
    let store = Store::builder().timeout(LIMIT).open(&database.url).unwrap();
    let open = |name| -> Queue { DelayQueue::builder(&wheel).open(&store, name).unwrap() };
    let (receiver, sender, others) = (open("q"), open("q"), ["0", "1", "2"].map(open));
    let session = database.session();
    let start = |queue, delay| {
        let mut send = Task::new(Queue::send_async(queue, message("x").after(delay)));
        assert!(send.poll().is_pending());
        send
    };
    // A busy machine may need so long for a shared commit that it is given up.
    wait_until(|| {
        session.run("DELETE FROM tickwheel.messages");
        assert!(receiver.try_recv().unwrap().is_none());
        // While all three connections wait, the two sends line up for one round.
        session.run(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended(tickwheel.channel(name), 0))
             FROM unnest('{0,1,2}'::bytea[]) name",
        );
        let mut sends = Vec::new();
        for (other, waiters) in others.iter().zip(1..) {
            sends.push(start(other, HOUR));
            wait_for_waiters(&database.session(), "advisory", waiters);
        }
        sends.extend([start(&receiver, HOUR), start(&sender, Duration::ZERO)]);
        session.run("COMMIT");
        sends.into_iter().for_each(|send| _ = send.finish().unwrap());
        session.run("SELECT count(DISTINCT written) FROM tickwheel.messages WHERE queue = 'q'")
            == "1"
    });
    assert_eq!(drain(&receiver), ["x"]);
}
