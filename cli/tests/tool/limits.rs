//! `groups`, `limit`, and the groups and chains that `send` gives.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::HOUR;
use tickwheel::queue::Limit;

use crate::site::{Site, message, on_each_store};

on_each_store! {
    a_limit_is_set_part_by_part_and_removed
    a_held_group_is_counted_listed_and_let_go
    groups_are_listed_in_parts_and_found_by_any_name
}

fn a_limit_is_set_part_by_part_and_removed(site: &Site) {
    let tool = &site.tool;
    for (arguments, printed) in [
        ("--rate 100/minute", "the whole queue: 100/m"),
        ("--at-once 8", "the whole queue: 8 at once, 100/m"),
        ("--groups --at-once 2 --rate 5/s", "each group: 2 at once, 5/s"),
        ("--group slow", "the group \"slow\": 2 at once, 5/s, as for each group"),
        ("--group slow --rate 3/10s", "the group \"slow\": 2 at once, 3/10s"),
        ("--group slow --at-once NONE", "the group \"slow\": 3/10s"),
    ] {
        assert_eq!(tool.run(&format!("limit orders {arguments}")).ok(), format!("{printed}\n"));
    }
    let stats = site.service.stats().unwrap();
    assert_eq!(stats.limit, Limit::new().at_once(8).rate(100, HOUR / 60));
    assert_eq!(stats.group_limit, Limit::new().at_once(2).rate(5, Duration::from_secs(1)));
    assert_eq!(tool.column("limit orders", "scope"), ["queue", "groups", "group"]);
    let slow = json!({
        "scope": "group", "group": "slow", "at_once": null, "rate": {"count": 3, "span": 10.0},
        "has_own_limit": true,
    });
    assert_eq!(tool.json("limit orders --group slow"), [slow]);

    for scope in [" --group slow", " --groups", ""] {
        assert_eq!(tool.column(&format!("limit orders --remove{scope}"), "has_own_limit"), [false]);
    }
    assert_eq!(tool.run("limit orders").ok(), "the whole queue: no limit\neach group: no limit\n");
}

fn a_held_group_is_counted_listed_and_let_go(site: &Site) {
    let tool = &site.tool;
    let run = tool.run("limit orders --group slow --at-once 0");
    assert!(run.stderr.contains("has no messages now"), "{}", run.stderr);
    tool.run("send orders first --group slow --chain order-1").ok();
    let lines = r#"{"payload": "second", "chain": "order-1"}
        {"payload": "third", "group": 7}"#;
    tool.feed("send orders --group slow", lines).ok();
    let held = site.receive();
    assert_eq!((&held.payload()[..], held.group(), held.chain()), (&b"third"[..], Some("7"), None));

    assert_eq!(tool.column("stats orders", "held"), [2]);
    assert_eq!(
        tool.run("groups orders").ok(),
        "GROUP  WAITING  LEASED  AT ONCE  RATE  OWN LIMIT\n\
         7      0        1       -        -     no\n\
         slow   2        0       0        -     yes\n"
    );
    let table = tool.run("list orders").ok();
    assert!(table.contains("GROUP  CHAIN") && table.contains("slow   order-1"), "{table}");
    let table = tool.run("list orders leased").ok();
    assert!(table.contains("GROUP") && !table.contains("CHAIN"), "{table}");
    tool.run("purge orders").fails(4, "remove 2 waiting messages");

    tool.feed("send copy --create", tool.run("list orders --json").ok()).ok();
    assert_eq!(tool.column("list copy", "group"), ["slow"; 2]);
    assert_eq!(tool.column("list copy", "chain"), ["order-1"; 2]);

    tool.run("limit orders --group slow --remove").ok();
    assert_eq!(site.receive().payload(), b"first");
}

fn groups_are_listed_in_parts_and_found_by_any_name(site: &Site) {
    let tool = &site.tool;
    let names = ["\u{1}", "a", "a\u{10ffff}z", "b", "b\x1b[2J", "it's", "\u{e000}"];
    for (leases, name) in names.iter().enumerate() {
        site.service.limit_group(name, Limit::new().at_once(leases as u32)).unwrap();
    }
    for (leases, name) in names.iter().enumerate() {
        assert_eq!(tool.column(&format!("limit orders --group {name}"), "at_once"), [leases]);
    }
    assert!(!tool.run("groups orders").ok().contains('\x1b'));
    assert_eq!(tool.column("groups orders --limit 2", "next"), [Value::Null, "a".into()]);
    assert_eq!(tool.column("groups orders --cursor a", "name"), names[2..]);
    assert_eq!(tool.run("groups orders --limit 6").stderr, "To go on, add --cursor 'it'\\''s'\n");

    let many = (0..1200).map(|n| message(n).group(format!("m{n}")).after(HOUR));
    assert!(site.service.send_batch(many).iter().all(Result::is_ok));
    assert_eq!(tool.json("groups orders").len(), 1207);
}

#[test]
fn a_bad_limit_names_its_cause_and_sets_nothing() {
    let site = Site::sqlite();
    for (arguments, cause) in [
        ("limit orders --rate 5", "such as `5/s`"),
        ("limit orders --rate 0.5/s", "`1/2s`"),
        ("limit orders --at-once -1", "a whole number"),
        ("limit orders --at-once 1 --remove", "cannot be used with"),
        ("limit orders --groups --group a --at-once 1", "cannot be used with"),
        ("limit orders --group= --at-once 1", "a group's name has 1 to"),
        ("send orders x --chain=", "a chain's name has 1 to"),
    ] {
        site.tool.run(arguments).fails(2, cause);
    }
    assert_eq!(site.tool.column("limit orders", "has_own_limit"), [false; 2]);
}
