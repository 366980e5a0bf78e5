//! What people type and pipe: JSON lines, durations and times.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use tickwheel::queue::MAX_PAYLOAD_LEN;

use crate::site::{BINARY, Site, on_each_store};

on_each_store!(lines_are_sent_in_order_past_one_that_is_refused);

fn lines_are_sent_in_order_past_one_that_is_refused(site: &Site) {
    let line =
        |n| format!("{{\"payload\": \"{n}\", \"key\": \"{}\"}}\n", if n == 1500 { 7 } else { n });
    let lines = String::from_iter((0..2500).map(line));
    let printed = site.tool.feed("send orders", lines).fails(4, "line 1501: message");
    assert_eq!(printed, "sent 2499 messages\n");
    let sent = (0..2500).filter(|&n| n != 1500).map(|n| n.to_string());
    assert_eq!(site.tool.column("list orders", "payload"), Vec::from_iter(sent));
}

#[test]
fn lines_may_come_from_windows_and_override_the_options() {
    let site = Site::sqlite();
    let lines = "\u{feff}{\"payload\": {\"n\": 12345678901234567890.10}, \"key\": 42}\r\n \r\n\
        \u{feff} {\"payload\": \"b\", \"after\": \"0 Sec\", \"key\": null, \"headers\": {\"h\": 2}}";
    assert_eq!(
        site.tool.feed("send orders --after 1h --header h:1", lines).ok(),
        "sent 2 messages\n"
    );
    let column = |field| site.tool.column("list orders", field);
    assert_eq!(column("payload"), ["b", r#"{"n": 12345678901234567890.10}"#]);
    assert_eq!(column("state"), ["ready", "delayed"]);
    assert_eq!(column("key"), [Value::Null, "42".into()]);
    assert_eq!(column("headers"), [json!({"h": "2"}), json!({"h": "1"})]);
}

#[test]
fn a_line_that_cannot_be_read_stops_the_rest_and_names_its_cause() {
    let site = Site::sqlite();
    let cases: [(&[u8], _); 16] = [
        (br#"{"payload": "a", "dealy": "1h"}"#, "the field `dealy` is unknown"),
        (br#"{"payload": "a", "after": 30}"#, "bad `after`: it has no unit"),
        (br#"{"payload": "a", "at": "2030-01-31 09:00"}"#, "an offset"),
        (br#"{"payload": "a", "after": "1s", "at": "2030-01-31T09:00Z"}"#, "both a delay"),
        (br#"{"payload": "a", "payload": "b"}"#, "duplicate field"),
        (br#"{"payload": "a", "key": ["k"]}"#, "bad `key`"),
        (br#"{"payload": "a", "recurrence": "every 1h"}"#, "it is a series"),
        (br#"{"payload_base64": "?"}"#, "bad `payload_base64`"),
        (br#"{"key": "k"}"#, "no payload"),
        (br#"[{"payload": "a"}]"#, "an array"),
        (b"{", "on one line"),
        (b"{\"payload\": 1}\r{\"payload\": 2}", "on one line"),
        (br#"{"payload": [NaN]}"#, "expected value, at `NaN]}`"),
        (b"close order 42", "not a JSON object"),
        (b"{\"payload\": \"caf\xe9\"}", "not UTF-8"),
        (b"{\0}\0", "not UTF-8"),
    ];
    for (line, cause) in cases {
        let run = site
            .tool
            .feed("send orders", [br#"{"payload": 1}"#, line, br#"{"payload": 3}"#].join(&b'\n'));
        assert!(run.stderr.starts_with("error: stopped at line 2: "), "{}", run.stderr);
        assert_eq!(run.fails(2, cause), "sent 1 message\n");
    }
    assert_eq!(site.tool.column("list orders", "payload"), ["1"; 16]);
}

#[test]
fn a_huge_line_is_refused_in_little_memory_and_few_words() {
    let site = Site::sqlite();
    let (zeros, long) = ("0,".repeat(5 << 20), "x".repeat(1 << 20));
    let members = String::from_iter((0..1_000_000).map(|n| format!(r#""{n}":0,"#)));
    for (fields, code, cause) in [
        (format!(r#""extra": [{zeros}0]"#), 2, "the field `extra` is unknown"),
        (format!(r#""id": [{zeros}0], "key": []"#), 2, "bad `key`"),
        (format!(r#"{members}"last": 0"#), 2, "the field `0` is unknown"),
        (format!(r#""{long}": 0"#), 2, "x…` is unknown"),
        (format!(r#""headers": {{{members}"last": 0}}"#), 2, "too many headers"),
        (format!(r#""headers": {{"{long}": []}}"#), 2, "bad header `x"),
        (format!(r#""headers": "{long}""#), 2, "bad `headers`"),
        (format!(r#""headers": {{"h": "{long}"}}"#), 4, "over the limit"),
        (format!(r#""key": "{long}""#), 4, "key"),
        (format!(r#""after": "{}""#, "1s ".repeat(3 << 20)), 2, "bad `after`"),
    ] {
        let file = site.tool.folder.path().join("line");
        std::fs::write(&file, format!(r#"{{"payload": 1, {fields}}}"#)).unwrap();
        let mut shell = site.tool.command("/bin/sh");
        shell.args(["-c", r#"ulimit -d 150000 && exec "$0" send orders <line"#, BINARY]);
        let run = crate::site::Run::from(shell.output().unwrap());
        assert!(run.stderr.len() < 300, "{cause}: {} bytes", run.stderr.len());
        run.fails(code, cause);
    }
    assert_eq!(site.counts(), [0; 4]);
}

#[test]
fn a_slow_producer_s_line_is_sent_before_the_next_comes() {
    let site = Site::sqlite();
    let mut command = site.tool.command(BINARY);
    command.args(["send", "orders"]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    for (part, payload) in [("{\"payload\": 1}\n{\"pay", b"1"), ("load\": 2}\n", b"2")] {
        input.write_all(part.as_bytes()).unwrap();
        let delivery = site.receive();
        assert_eq!(delivery.payload(), payload);
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_file_is_one_payload_and_endless_input_is_refused() {
    let site = Site::sqlite();
    let largest = vec![0xff; MAX_PAYLOAD_LEN];
    site.tool.feed("send orders --file -", &largest).ok();
    assert!(*site.receive().payload() == largest);
    site.tool.run("send orders --file /dev/zero").fails(2, "at most 16777216 bytes");
    let mut command = site.tool.command(BINARY);
    command.args(["send", "orders"]).stdin(std::fs::File::open("/dev/zero").unwrap());
    crate::site::Run::from(command.output().unwrap()).fails(2, "over the limit");
}

#[test]
fn a_bad_argument_names_its_cause_and_sends_nothing() {
    let site = Site::sqlite();
    for (arguments, cause) in [
        ("send orders x --after 30", "has no unit"),
        ("send orders x --after 1h,30m", "one duration"),
        ("send orders x --after none", "one duration"),
        ("send orders x --at 2030-01-31", "an offset"),
        ("send orders x --after 1s --at 2030-01-31T09:00:00Z", "cannot be used with"),
        ("send orders x --header trace", "name=value"),
        ("send orders x --key=", "the key is empty"),
        ("send orders - --key k", "for one message"),
        ("reschedule orders 1", "--after"),
        ("cancel orders order-42", "not a message id"),
        ("dead orders --reason poison", "the reasons are"),
        ("watch orders --interval 0s", "above zero"),
    ] {
        site.tool.run(arguments).fails(2, cause);
    }
    assert_eq!(site.counts(), [0; 4]);
}
