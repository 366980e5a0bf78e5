//! `send`, `cancel`, `reschedule`, `resend`, `purge`, `pause` and `resume`, beside a running service.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;
use testkit::HOUR;
use tickwheel::queue::QueueError;

use crate::site::{Site, message, on_each_store};

on_each_store! {
    a_message_is_sent_moved_and_cancelled
    a_pause_holds_the_service_and_its_end_wakes_it
    dead_letters_are_resent_by_id_or_by_filter
    a_resend_ends_though_its_letters_die_again
    a_purge_needs_consent_and_takes_only_its_part
}

fn a_message_is_sent_moved_and_cancelled(site: &Site) {
    let tool = &site.tool;
    tool.run("send orders first --key k --after 1h30m").ok();
    tool.run("send orders second --key k").fails(4, "already has this key");
    let id = tool.run("send orders third --key k --replace --after 1h --header trace=a=b").ok();
    assert_eq!(site.counts(), [0, 1, 0, 0]);

    tool.run("reschedule orders --key k --at 2100-01-01T01:00:00+01:00").ok();
    let due = site.service.get_key("k").unwrap().unwrap().due();
    assert_eq!(due, UNIX_EPOCH + Duration::from_secs(4_102_444_800));
    tool.run(&format!("reschedule orders {} --after 0s", id.trim())).ok();
    let delivery = site.receive();
    assert_eq!((&delivery.payload()[..], delivery.header("trace")), (&b"third"[..], Some("a=b")));

    tool.run("reschedule orders --key k --after 1h").fails(4, "a consumer holds");
    tool.run("cancel orders --key k").fails(4, "--revoke");
    tool.run("cancel orders --key k --revoke").ok();
    assert_eq!(delivery.ack(), Err(QueueError::LeaseLost));

    let id = site.send(message("fourth"));
    tool.run(&format!("cancel orders {id}")).ok();
    tool.run(&format!("cancel orders {id}")).fails(3, "no live message");
    tool.run("send orders stale --time-to-live 0s").ok();
    assert_eq!(tool.column("dead orders", "reason"), ["expired"]);
    assert_eq!(site.counts(), [0, 0, 0, 1]);
}

fn a_pause_holds_the_service_and_its_end_wakes_it(site: &Site) {
    site.fill(2, Duration::ZERO);
    let _held = site.receive();
    assert_eq!(site.tool.json("pause orders"), [json!({"paused": true, "leased": 1})]);
    assert_eq!(site.tool.column("stats orders", "paused"), [true]);
    assert!(site.service.try_recv().unwrap().is_none());
    thread::scope(|scope| {
        let receiver = scope.spawn(|| site.receive());
        site.tool.run("resume orders").ok();
        assert_eq!(receiver.join().unwrap().payload(), b"1");
    });
}

fn dead_letters_are_resent_by_id_or_by_filter(site: &Site) {
    let tool = &site.tool;
    let letters = [("a", "bad"), ("b", "bad"), ("c", "slow"), ("d", "gone"), ("e", "slow")];
    let [a, ..] = letters.map(|(key, error)| site.bury(message(key).key(key), error));
    tool.run("resend orders").fails(2, "--all");
    for (filter, keys) in [
        ("--reason OUT_OF_ATTEMPTS", &["c", "d", "e"][..]),
        ("--reason expired,rejected", &["a", "b"]),
        ("--error slo --newer-than 1h", &["c", "e"]),
        ("--key d --older-than 2100-01-01T00:00:00Z", &["d"]),
        ("--older-than 1h", &[]),
        ("--newer-than 2100-01-01T00:00:00Z", &[]),
    ] {
        assert_eq!(tool.column(&format!("dead orders {filter}"), "key"), keys, "{filter}");
    }

    let printed = tool.run(&format!("resend orders {a} 999")).fails(3, "no such dead letter: 999");
    assert!(printed.starts_with("resent 1 dead letter, as message "), "{printed}");
    assert_eq!(tool.column("resend orders --error slow", "resent"), [2]);
    site.send(message("taken").key("b"));
    let printed = tool.run("resend orders --all").fails(4, "stays: message");
    assert!(printed.starts_with("resent 1 "), "{printed}");
    assert_eq!(tool.column("list orders", "payload"), ["a", "c", "e", "taken", "d"]);
    assert_eq!(tool.column("dead orders", "payload"), ["b"]);
}

/// More than a page, since a later page would hold the letters that have died again.
fn a_resend_ends_though_its_letters_die_again(site: &Site) {
    let stale = (0..1010).map(|n| message(n).time_to_live(Duration::ZERO));
    assert!(site.service.send_batch(stale).iter().all(Result::is_ok));
    assert_eq!(site.tool.column("resend orders --all", "resent"), [1010]);
    assert_eq!(site.counts(), [0, 0, 0, 1010]);
}

fn a_purge_needs_consent_and_takes_only_its_part(site: &Site) {
    let tool = &site.tool;
    let [first, ..] = ["bad", "bad", "slow", "slow"].map(|error| site.bury(message(error), error));
    site.fill(2, Duration::ZERO);
    site.fill(2, HOUR);
    let _held = site.receive();

    tool.feed("purge orders", "y\n")
        .fails(4, "remove 3 waiting messages from \"orders\"; add --yes");
    tool.run("purge orders --dead").fails(4, "remove 4 dead letters");
    tool.run("purge orders --dead --reason rejected").fails(4, "remove 2 dead letters");
    // Without `--dead`, a filter would be ignored and every waiting message lost.
    for filter in ["--reason rejected", "--key k", "--older-than 1h", "17"] {
        tool.run(&format!("purge orders --yes {filter}")).fails(2, "--dead");
    }
    assert_eq!(site.counts(), [1, 2, 1, 4]);

    for (command, purged, left) in [
        (&*format!("purge orders --dead {first}"), 1, [1, 2, 1, 3]),
        ("purge orders --dead --reason rejected --yes", 1, [1, 2, 1, 2]),
        ("purge orders --yes", 3, [0, 0, 1, 2]),
        ("purge orders --dead -y", 2, [0, 0, 1, 0]),
    ] {
        assert_eq!((tool.json(command), site.counts()), (vec![json!({"purged": purged})], left));
    }
}
