//! `relay::main`, which is all of the example `rabbitmq_relay`, against a real broker.

#![cfg(target_os = "linux")]
#![allow(clippy::manual_is_multiple_of, reason = "the released tests stay as they are")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use testkit::rabbitmq::{
    Broker, Client, Inbox, Relay, TARGET, become_relay_if_asked, delayed, table, text,
};
use tickwheel::queue::MAX_PAYLOAD_LEN;

fn start_relay(broker: &Broker) -> Relay {
    Relay::start(broker.folder.path(), &[("RELAY_URL", &broker.url()), ("RELAY_TARGET", TARGET)])
}

/// A broker with a queue for each pattern, and a relay that is ready.
fn set_up(patterns: &[&str]) -> (Broker, Client, Relay) {
    become_relay_if_asked(tickwheel_cli::relay::main);
    let broker = Broker::start();
    let client = Client::connect(&broker.url());
    patterns.iter().for_each(|pattern| client.bind(pattern, FieldTable::default()));
    let relay = start_relay(&broker);
    relay.wait_for("relaying");
    (broker, client, relay)
}

fn header(delivery: &Delivery, name: &str) -> String {
    let headers = delivery.properties.headers().as_ref().unwrap();
    headers.inner()[name].as_long_string().unwrap().to_string()
}

/// Reads until each of the numbers has come, once or more.
fn receive_all(inbox: &mut Inbox<'_>, mut missing: BTreeSet<u32>) {
    while !missing.is_empty() {
        missing.remove(&inbox.next_body().parse().unwrap());
    }
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_short_delay_overtakes_a_long_one_and_topics_route_both_unchanged() {
    let (_broker, client, relay) = set_up(&["order.*", "*.paid"]);
    let mut headers = table("x-delay", 500.into());
    headers
        .insert("nested".into(), table("bytes", AMQPValue::ByteArray(vec![0, 255].into())).into());
    let properties = (delayed(0).with_headers(headers).with_priority(3).with_timestamp(7))
        .with_content_type("application/octet-stream".into())
        .with_message_id("m-1".into())
        .with_expiration("60000".into())
        .with_user_id("guest".into());

    let start = Instant::now();
    client.publish([
        ("order.closed", &b"long"[..], delayed(5000)),
        ("order.paid", b"\0\xffshort", properties.clone()),
    ]);
    let mut orders = client.subscribe("order.*");
    let short = orders.receive();
    assert!(start.elapsed() >= Duration::from_millis(500));
    assert_eq!((short.exchange.as_str(), short.routing_key.as_str()), (TARGET, "order.paid"));
    assert_eq!((&short.data[..], short.properties), (&b"\0\xffshort"[..], properties));
    assert_eq!(orders.next_body(), "long");
    assert!(start.elapsed() >= Duration::from_secs(5));

    assert!(relay.terminate().success());
    assert_eq!(["*.paid", "delayed", "delayed.dead"].map(|queue| client.count(queue)), [1, 0, 0]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn each_form_of_delay_is_held_passed_through_or_dead_lettered() {
    use AMQPValue::*;
    let (_broker, client, _relay) = set_up(&["#"]);
    let (mut inbox, mut dead) = (client.subscribe("#"), client.subscribe("delayed.dead"));

    let none = [ShortInt(0), LongInt(-5), LongLongInt(i64::MIN), text("-1"), Void].map(delayed);
    client.publish([("k", "never", delayed(LongLongInt(i64::MAX)))]);
    for properties in none.into_iter().chain([BasicProperties::default()]) {
        client.publish([("k", "", properties.clone())]);
        assert_eq!(inbox.receive().properties, properties);
    }

    let small = [ShortShortInt(120), ShortShortUInt(120), ShortInt(120), ShortUInt(120)];
    let large = [LongInt(120), LongUInt(120), LongLongInt(120), Float(120.0), Double(119.5)];
    let texts = [text("120"), text(" +120.0 "), ByteArray(b"120".to_vec().into())];
    for delay in small.into_iter().chain(large).chain(texts) {
        let start = Instant::now();
        client.publish([("k", "held", delayed(delay.clone()))]);
        assert_eq!(inbox.next_body(), "held");
        assert!(start.elapsed() >= Duration::from_millis(120), "{delay:?}");
    }

    let unreadable = ["5s", "", "inf", "NaN", "1,000", &"x".repeat(100_000)].map(text);
    for delay in unreadable.into_iter().chain([Boolean(true), Timestamp(120)]) {
        client.publish([("some.key", "unreadable", delayed(delay))]);
        let letter = dead.receive();
        assert_eq!(
            (letter.routing_key.as_str(), &letter.data[..]),
            ("some.key", &b"unreadable"[..])
        );
        assert!(header(&letter, "x-relay-error").contains("x-delay is not a number"));
    }

    client.publish([("k", vec![1; MAX_PAYLOAD_LEN], delayed(1))]);
    let letter = dead.receive();
    assert!(header(&letter, "x-relay-error").contains("over the limit"));
    assert_eq!(letter.data.len(), MAX_PAYLOAD_LEN);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn what_is_unroutable_is_dead_lettered_and_what_meets_a_passing_fault_comes_again() {
    let (broker, client, relay) = set_up(&["routed"]);
    let (mut inbox, mut dead) = (client.subscribe("routed"), client.subscribe("delayed.dead"));

    // In one batch, so that confirms and returns interleave.
    for delay in [0, 300] {
        let key = |n: u32| if n % 3 == 0 { "astray" } else { "routed" };
        let properties = delayed(delay).with_expiration("600000".into()).with_app_id("shop".into());
        client.publish((0..300).map(|n| (key(n), n.to_string(), properties.clone())));
        for n in 0..300 {
            let message = if key(n) == "routed" { inbox.receive() } else { dead.receive() };
            assert_eq!(message.data, n.to_string().as_bytes());
            assert_eq!(message.properties.app_id(), properties.app_id());
            if key(n) == "astray" {
                assert!(header(&message, "x-relay-error").contains("no queue is bound"));
                assert_eq!(header(&message, "x-relay-expiration"), "600000");
                assert_eq!(*message.properties.expiration(), None);
            }
        }
    }

    let mut holds_one = table("x-max-length", 1.into());
    holds_one.insert("x-overflow".into(), text("reject-publish"));
    client.bind("narrow", holds_one);
    client.publish((0..6).map(|n| ("narrow", n.to_string(), delayed(n % 2 * 100))));
    // By the time that this comes, the queue has declined all of those but the first.
    client.publish([("routed", "after", delayed(300))]);
    assert_eq!(inbox.next_body(), "after");
    receive_all(&mut client.subscribe("narrow"), (0..6).collect());

    let file = rusqlite::Connection::open(broker.folder.path().join("relay.db")).unwrap();
    let fault =
        "CREATE TRIGGER fault BEFORE INSERT ON messages BEGIN SELECT raise(FAIL, 'worn'); END";
    file.execute_batch(fault).unwrap();
    client.publish([("routed", "not stored at first", delayed(1))]);
    relay.wait_for("worn");
    file.execute_batch("DROP TRIGGER fault").unwrap();
    assert_eq!(inbox.next_body(), "not stored at first");
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_message_in_another_user_s_name_is_dead_lettered_and_holds_up_no_other() {
    let (broker, client, _relay) = set_up(&["#"]);
    let shop = Client::connect(&broker.url().replace("//", "//shop:shop@"));
    let signed = delayed(200).with_user_id("shop".into());
    shop.publish([("k", "a", delayed(200)), ("k", "signed", signed), ("k", "b", delayed(200))]);

    let letter = client.subscribe("delayed.dead").receive();
    assert!(header(&letter, "x-relay-error").contains("user_id"));
    assert_eq!((header(&letter, "x-relay-user-id"), letter.data), ("shop".into(), "signed".into()));
    let mut inbox = client.subscribe("#");
    assert_eq!([inbox.next_body(), inbox.next_body()], ["a", "b"]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn killing_the_relay_loses_nothing_and_makes_nothing_early() {
    let (broker, client, first) = set_up(&["#"]);
    drop(first);
    let (mut rng, mut due) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    let mut inbox = client.subscribe("#");
    let mut receive = |due: &mut BTreeMap<u32, Instant>| {
        let number = inbox.next_body().parse().unwrap();
        assert!(due.remove(&number).is_none_or(|due| due <= Instant::now()), "{number} is early");
    };
    // Each relay dies with messages in the intake, in the file, and on their way to either side.
    for round in 0..12 {
        client.publish((round * 1000..(round + 1) * 1000).map(|number| {
            let delay = rng.u32(0..5) * 20;
            due.insert(number, Instant::now() + Duration::from_millis(delay.into()));
            ("k", number.to_string(), delayed(delay))
        }));
        let relay = start_relay(&broker);
        relay.wait_for("relaying");
        let left = due.len() - rng.usize(1..500);
        while due.len() > left {
            receive(&mut due);
        }
    }
    let _relay = start_relay(&broker);
    while !due.is_empty() {
        receive(&mut due);
    }
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn the_relay_waits_for_its_target_and_outlives_the_broker() {
    become_relay_if_asked(tickwheel_cli::relay::main);
    let mut broker = Broker::start();
    let relay = start_relay(&broker);
    relay.wait_for("no exchange 'events'");
    let client = Client::connect(&broker.url());
    ["#", "last"].into_iter().for_each(|pattern| client.bind(pattern, FieldTable::default()));
    relay.wait_for("relaying");

    client.publish((0..100).map(|n| ("k", n.to_string(), delayed(2000))));
    // When this has come through, those before it are in the file, or on a slow machine past it.
    client.publish([("last", "100", delayed(1))]);
    receive_all(&mut client.subscribe("last"), [100].into());
    broker.kill_server();
    relay.wait_for("cannot connect");
    broker.start_server();

    let client = Client::connect(&broker.url());
    receive_all(&mut client.subscribe("#"), (0..100).collect());
}

#[test]
fn a_wrong_setting_ends_the_relay_with_its_cause() {
    become_relay_if_asked(tickwheel_cli::relay::main);
    let folder = tempfile::tempdir().unwrap();
    // Should the relay start after all, it can reach nothing but this.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let url = |scheme| format!("{scheme}://user:secret@{address}");
    let (plain, long) = (url("amqp"), "x".repeat(255));
    for (name, value, cause) in [
        ("RELAY_URL", &*url("http"), "RELAY_URL is not of the form"),
        ("RELAY_URL", &url("amqps"), "TLS"),
        ("RELAY_TARGET", "delayed", "the relay's own exchanges"),
        ("RELAY_INTAKE", &long, "RELAY_INTAKE is too long"),
        ("RELAY_FILE", "missing/relay.db", "the folder does not exist"),
    ] {
        let settings = [("RELAY_URL", &*plain), ("RELAY_TARGET", TARGET), (name, value)];
        let relay = Relay::start(folder.path(), &settings);
        assert!(!relay.wait_for(cause).contains("secret"));
        assert!(!relay.wait().success());
    }
}
