//! `queues`, `stats`, `list`, `show`, `dead` and `watch`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::HOUR;
use tickwheel::queue::{Message, Recurrence};

use crate::site::{BINARY, Run, Site, Tool, message, on_each_store};

on_each_store! {
    each_state_is_counted_listed_and_shown
    a_mistyped_name_offers_the_near_one_and_creates_nothing
    a_listing_goes_on_from_its_cursor
    any_payload_is_escaped_for_people_and_whole_for_scripts
    watch_forecasts_past_a_backlog
}

fn each_state_is_counted_listed_and_shown(site: &Site) {
    let tool = &site.tool;
    let dead = site.bury(message("dead").key("d"), "bad");
    site.send(message("leased"));
    let _held = site.receive();
    let ready = site.send(message("ready").key("r").header("trace", "t-1"));
    site.send(message("never").after(Duration::MAX));
    site.service.recur("hourly", b"series".into(), Recurrence::every(HOUR)).unwrap();

    let mut stats = tool.json("stats orders").remove(0);
    assert!(stats["oldest_ready"].take().is_f64());
    let expected = json!({
        "name": "orders", "ready": 1, "delayed": 2, "leased": 1, "dead": 1, "dead_dropped": 0,
        "oldest_ready": null, "paused": false,
    });
    assert_eq!(stats, expected);
    let table = tool.run("queues").ok();
    assert!(table.contains("\norders  1      2        1       1     "), "{table}");

    for (command, payloads) in [
        ("list orders", &["ready", "series", "never"][..]),
        ("list orders delayed", &["series", "never"]),
        ("list orders leased", &["leased"]),
        ("list orders series", &["series"]),
        ("dead orders", &["dead"]),
    ] {
        assert_eq!(tool.column(command, "payload"), payloads);
        let table = tool.run(command).ok();
        let cells = table.lines().skip(1).map(|row| row.rsplit(' ').next().unwrap());
        assert_eq!(Vec::from_iter(cells), payloads);
    }
    assert_eq!(tool.column("list orders series", "recurrence"), ["every 1h"]);

    assert_eq!(tool.column(&format!("show orders {ready}"), "headers"), [json!({"trace": "t-1"})]);
    assert_eq!(tool.column("show orders --key r", "id"), [ready.to_string()]);
    assert_eq!(tool.column(&format!("show orders {dead}"), "reason"), ["rejected"]);
    assert!(tool.run("show orders --key d").ok().contains("\nlast error  bad\n"));
    tool.run("show orders 999").fails(3, "no message or dead letter 999");
    assert_eq!(site.counts(), [1, 2, 1, 1]);
}

fn a_mistyped_name_offers_the_near_one_and_creates_nothing(site: &Site) {
    let tool = &site.tool;
    for command in ["stats ordres", "list Orders", "pause order", "send oders text"] {
        tool.run(command).fails(3, "did you mean \"orders\"?");
    }
    tool.run("send mail text").fails(3, "only with --create");
    assert_eq!(tool.column("queues", "name"), ["orders"]);
    tool.run("send mail text --create").ok();
    tool.run("send orders text --create").ok();
    assert_eq!(tool.column("queues", "name"), ["mail", "orders"]);
    assert_eq!(tool.column("queues", "ready"), [1, 1]);
}

/// Reads a listing in parts, by the cursor on each one's last line.
fn in_parts(tool: &Tool, command: &str) -> Vec<Vec<Value>> {
    let (mut parts, mut cursor) = (Vec::new(), String::new());
    loop {
        let lines = tool.json(&format!("{command}{cursor}"));
        parts.push(lines.iter().map(|line| line["payload"].clone()).collect());
        match lines.last().and_then(|line| line["next"].as_str()) {
            Some(next) => cursor = format!(" --cursor {next}"),
            None => return parts,
        }
    }
}

fn a_listing_goes_on_from_its_cursor(site: &Site) {
    let tool = &site.tool;
    for (n, error) in ["bad", "slow", "bad", "bad", "bad", "slow", "bad"].iter().enumerate() {
        site.bury(message(n), error);
    }
    let parts = in_parts(tool, "dead orders --reason rejected --limit 2");
    assert_eq!(parts, [&["0", "2"][..], &["3", "4"], &["6"]]);

    site.fill(2100, HOUR);
    let all = Vec::from_iter((0..2100).map(|n| n.to_string()));
    assert_eq!(tool.column("list orders", "payload"), all);
    assert_eq!(in_parts(tool, "list orders --limit 1200"), [&all[..1200], &all[1200..]]);

    let first = tool.run("list orders");
    let cursor = first.stderr.trim().rsplit(' ').next().unwrap().to_owned();
    assert_eq!(first.ok().lines().count(), 51);
    assert_eq!(tool.column(&format!("list orders --limit 1 --cursor {cursor}"), "payload"), ["50"]);
}

fn any_payload_is_escaped_for_people_and_whole_for_scripts(site: &Site) {
    let (tool, text) = (&site.tool, "é 订单\x1b[2J\u{9b}\u{202e}\n");
    let id = site.bury(message(text).key(text).header(text, text), text);
    let bytes = Vec::from_iter(0..=255);
    let binary = site.send(Message::new(bytes.clone()).after(HOUR).key("k").header("a", "b"));
    site.send(message(text).after(2 * HOUR));
    site.send(message("").after(Duration::MAX));

    for command in ["dead orders", "list orders", &format!("show orders {id}")] {
        let table = tool.run(command).ok();
        assert!(table.contains(r"é 订单\u{1b}[2J\u{9b}\u{202e}\n"), "{table}");
        for shown in [table, tool.run(&format!("{command} --json")).ok()] {
            assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\0']), "{shown:?}");
        }
    }
    assert_eq!(tool.column("dead orders", "last_error"), [text]);
    assert_eq!(tool.run(&format!("show orders {binary} --raw")).stdout, bytes);

    tool.feed("send copy --create", tool.run("list orders --json").ok()).ok();
    for field in ["payload", "payload_base64", "due", "key", "headers"] {
        assert_eq!(tool.column("list copy", field), tool.column("list orders", field));
    }
    assert_eq!(tool.run("show copy --key k --raw").stdout, bytes);
}

fn watch_forecasts_past_a_backlog(site: &Site) {
    site.fill(50, Duration::ZERO);
    for (count, delay) in [(1, HOUR / 7), (2, HOUR / 2), (3, 5 * HOUR), (4, 48 * HOUR)] {
        site.fill(count, delay);
    }
    let due = |ahead| site.tool.column(&format!("watch orders --count 1 --ahead {ahead}"), "due");
    let spans = |within_1d, later, unread| {
        [json!({
            "within_1m": 0, "within_10m": 1, "within_1h": 2, "within_1d": within_1d,
            "later": later, "unread": unread,
        })]
    };
    assert_eq!([due(100), due(7), due(4)], [spans(3, 4, 0), spans(3, 4, 0), spans(1, 0, 6)]);
    assert_eq!(site.tool.run("watch orders --count 2 --interval 1ms").ok().lines().count(), 3);
}

#[test]
fn watch_sees_a_backlog_grow_and_ends_with_its_pipe() {
    let site = Site::sqlite();
    let mut command = site.tool.command(BINARY);
    command.args(["watch", "orders", "--json", "--interval", "10ms"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut looks = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(looks.next().unwrap()["per_second"], Value::Null);
    site.fill(100, Duration::ZERO);
    let grown = looks.find(|look| look["ready"] == 100).unwrap();
    assert!(grown["per_second"]["ready"].as_f64().unwrap() > 0.0);
    assert_eq!(looks.next().unwrap()["per_second"]["ready"], 0.0);

    drop(looks);
    let run = Run::from(child.wait_with_output().unwrap());
    assert_eq!((run.code, &*run.stderr), (Some(0), ""));
}

#[test]
fn looking_creates_no_file_and_leaves_one_of_the_first_format_as_it_is() {
    let tool = Tool::at("old.db");
    for command in ["queues", "stats orders", "send orders text"] {
        tool.run(command).fails(3, "no such file");
    }
    assert_eq!(fs::read_dir(&tool.folder).unwrap().count(), 0);

    let (path, old) =
        (tool.folder.path().join("old.db"), include_bytes!("../../../tests/fixtures/format-1.db"));
    fs::write(&path, old).unwrap();
    let names = tool.column("queues", "name");
    assert!(!names.is_empty());
    for name in names.iter().map(|name| name.as_str().unwrap()) {
        for command in [
            "stats Q",
            "list Q",
            "list Q leased",
            "list Q series",
            "dead Q",
            "watch Q --count 1",
            "stats Q --full",
            "groups Q",
            "limit Q",
            "history Q",
        ] {
            tool.run(&command.replace('Q', name)).ok();
        }
    }
    assert!(fs::read(&path).unwrap() == old);
    assert_eq!(fs::read_dir(&tool.folder).unwrap().count(), 1);
}
