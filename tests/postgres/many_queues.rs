//! The queues of one store: what they share, and what they keep apart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::postgres::proxy::{self, Way};
use testkit::{counts, drain, message};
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

    assert!(send_to_each(&queues).iter().all(Result::is_ok));
    let commits = "SELECT count(DISTINCT written) < 50 AND count(*) = 100 FROM tickwheel.messages";
    assert_eq!(session.run(commits), "t");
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
