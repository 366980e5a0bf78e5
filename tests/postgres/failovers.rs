//! What a standby must have before a call returns, and what a promoted one must not give out again.

use std::collections::BTreeSet;

use testkit::postgres::Replication;
use testkit::{dead, drain, message, take};

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn no_answer_rests_on_a_commit_that_the_synchronous_standby_lacks() {
    let mut primary = Server::start(&format!("{QUICK} -c synchronous_standby_names=sync"));
    let mut standby = primary.standby(Replication::Synchronous);
    let [sender, second, canceller] = [(); 3].map(|()| connect(&primary.url()));
    let cancelled = sender.send(message("cancelled")).unwrap();
    standby.kill();
    let first_cancel = canceller.clone();
    let first_cancel = testkit::spawn(move || first_cancel.cancel(cancelled));
    let send = testkit::spawn(move || sender.send(message("x").key("k")));
    wait_for_waiters(&Session::open(&primary.url()), "SyncRep", 2);

    // Now both commits can be seen, and the repeats find their memos.
    primary.restart();
    let admin = Session::open(&primary.url());
    wait_for_waiters(&admin, "SyncRep", 2);
    let duplicate = testkit::spawn(move || second.send(message("y").key("k")));
    wait_for_waiters(&admin, "SyncRep", 3);

    // The server reports a commit whose wait is cancelled as a success.
    let pids = admin.run(&format!("SELECT array_agg(pid) {OURS} AND wait_event = 'SyncRep'"));
    admin.run(&format!("SELECT pg_cancel_backend(unnest('{pids}'::int[]))"));
    let anew =
        format!("SELECT count(*) {OURS} AND wait_event = 'SyncRep' AND pid <> ALL ('{pids}')");
    wait_until(|| admin.run(&anew) == "3");

    standby.restart();
    let id = send().unwrap();
    assert_eq!(duplicate().unwrap_err().reason(), &QueueError::Duplicate(id));
    assert_eq!(first_cancel(), Ok(tickwheel::queue::Outcome::Done));
    primary.kill();
    standby.promote();
    let kept = "SELECT string_agg(id::text, ' ') FROM tickwheel.messages";
    assert_eq!(Session::open(&standby.url()).run(kept), id.to_string());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failover_that_loses_commits_gives_no_id_or_rank_twice() {
    for first_by_sql in [false, true] {
        let mut primary = Server::start(QUICK);
        let mut standby = primary.standby(Replication::Asynchronous);
        let admin = Session::open(&primary.url());
        admin.run(tickwheel::queue::POSTGRES_SCHEMA);
        admin.run("CREATE ROLE shop LOGIN");
        let manual = include_str!("../../docs/postgres.md").lines();
        admin.run(&String::from_iter(manual.filter(|line| line.starts_with("GRANT "))));
        let hosts = format!("127.0.0.1:{},127.0.0.1:{}", primary.port, standby.port);
        let queue = connect(&format!("postgres://shop@{hosts}/postgres"));
        standby.catch_up_with(&primary);
        standby.kill();

        let send = || Vec::from_iter((0..100).map(|n| queue.send(message(n)).unwrap()));
        let mut ids = BTreeSet::from_iter(send());
        (0..3).for_each(|_| take(&queue).reject().unwrap());
        let mut watch = queue.watch_dead();
        (0..3).for_each(|_| drop(watch.recv().unwrap()));
        primary.kill();
        standby.restart();
        standby.promote();

        // This stays open, and must hold up nobody.
        let caller = Session::open(&standby.tcp_url("shop"));
        if first_by_sql {
            let id = caller.run("BEGIN; SELECT tickwheel.send('q', 'x')").parse().unwrap();
            assert!(Some(&id) > ids.last());
        }
        ids.extend(send());
        assert_eq!(ids.len(), 200);
        take(&queue).reject().unwrap();
        let letter = dead(&queue)[0].id();
        assert_eq!(testkit::spawn(move || watch.recv().unwrap().id())(), letter);
        assert_eq!(drain(&queue).len(), 99);
    }
}
