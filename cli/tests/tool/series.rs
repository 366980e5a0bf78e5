//! What `cancel`, `skip` and `purge` do to a series, and say of it.

use std::time::Duration;

use serde_json::json;
use testkit::HOUR;
use tickwheel::queue::{MessageId, Recurrence};

use crate::site::{Site, message, on_each_store};

on_each_store! {
    a_command_names_each_series_that_it_ends
    a_replacement_names_the_series_that_it_ends
    a_skip_drops_one_occurrence
    a_purge_can_keep_the_series
}

fn recur(site: &Site, key: &str, recurrence: Recurrence) -> MessageId {
    site.service.recur(key, Vec::new(), recurrence).unwrap()
}

fn hourly() -> Recurrence {
    Recurrence::every(HOUR)
}

fn a_command_names_each_series_that_it_ends(site: &Site) {
    let tool = &site.tool;
    let [a, ..] = ["a", "b", "c", "d"].map(|key| recur(site, key, hourly()));
    recur(site, "held", hourly().first_after(Duration::ZERO));
    let _held = site.receive();
    site.send(message("plain").key("plain"));
    site.fill(1, HOUR);

    assert_eq!(tool.json("cancel orders --key plain"), [json!({"cancelled": 1})]);
    let printed = tool.run(&format!("cancel orders {a}")).ok();
    assert_eq!(printed, format!("cancelled the message {a}\nended the series \"a\"\n"));
    assert_eq!(tool.column("cancel orders --key b", "ended_series"), [json!(["b"])]);
    let printed = tool.run("purge orders --yes").ok();
    assert_eq!(printed, "purged 3 messages\nended the series \"c\"\nended the series \"d\"\n");

    recur(site, "e", hourly());
    assert_eq!(tool.json("purge orders --yes"), [json!({"purged": 1, "ended_series": ["e"]})]);
    assert_eq!(tool.column("cancel orders --key held --revoke", "ended_series"), [json!(["held"])]);
    assert_eq!(site.counts(), [0; 4]);
}

fn a_replacement_names_the_series_that_it_ends(site: &Site) {
    let tool = &site.tool;
    _ = ["a", "b", "c", "d"].map(|key| recur(site, key, hourly()));
    assert_eq!(tool.column("send orders x --replace --key a", "ended_series"), [json!(["a"])]);
    let run = tool.run("send orders x --replace --key b");
    assert_eq!(run.stderr, "ended the series \"b\"\n");
    assert!(run.ok().trim().parse::<MessageId>().is_ok());

    let lines = ["a", "c", "c"].map(|key| json!({"payload": "y", "key": key}).to_string());
    let printed = tool.feed("send orders --replace", lines.join("\n")).ok();
    assert_eq!(printed, "sent 3 messages\nended the series \"c\"\n");
    assert_eq!(tool.column("list orders series", "key"), ["d"]);
}

fn a_skip_drops_one_occurrence(site: &Site) {
    let tool = &site.tool;
    let id = recur(site, "k", hourly().times(3));
    let due = || site.service.get_key("k").unwrap().map(|occurrence| occurrence.due());
    let first = due().unwrap();

    let printed = tool.run(&format!("skip orders {id}")).ok();
    assert!(
        printed.starts_with("skipped an occurrence of \"k\"; the next is due at 2"),
        "{printed}"
    );
    assert_eq!(due(), Some(first + HOUR));
    assert_eq!(tool.column("skip orders --key k", "next_due"), tool.column("list orders", "due"));
    assert_eq!(due(), Some(first + 2 * HOUR));
    assert_eq!(tool.json("skip orders --key k"), [json!({"skipped": 1, "ended_series": ["k"]})]);
    tool.run("skip orders --key k").fails(3, "no live message");

    site.send(message("plain").key("plain").after(HOUR));
    tool.run("skip orders --key plain").fails(4, "is of no series");
    recur(site, "held", hourly().first_after(Duration::ZERO));
    let _held = site.receive();
    tool.run("skip orders --key held").fails(4, "a consumer holds");
    assert_eq!(site.counts(), [0, 1, 1, 0]);
}

fn a_purge_can_keep_the_series(site: &Site) {
    let tool = &site.tool;
    site.send(message("held"));
    let _held = site.receive();
    recur(site, "later", hourly());
    recur(site, "now", hourly().first_after(Duration::ZERO));
    site.send(message("plain").key("plain"));
    site.fill(1500, HOUR);
    let series = tool.json("list orders series");

    tool.run("purge orders --keep-series").fails(4, "remove 1501 waiting messages from");
    tool.run("purge orders --keep-series --dead --yes").fails(2, "cannot be used with");
    tool.run("purge orders --keep-series --key k --yes").fails(2, "cannot be used with");
    assert_eq!(tool.json("purge orders --keep-series --yes"), [json!({"purged": 1501})]);
    assert_eq!((tool.json("list orders series"), site.counts()), (series, [1, 1, 1, 0]));
}
