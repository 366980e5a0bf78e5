//! No single message stalls the rest, or multiplies them.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable};
use testkit::rabbitmq::{Client, delayed, table, text};
use testkit::wait_until;
use tickwheel::queue::{MAX_PAYLOAD_LEN, Message};
use tickwheel_cli::relay::Envelope;

use crate::proxy::{Proxy, replace};
use crate::site::Site;
use crate::{header, open_file, receive_once};

const DEAD: &str = "delayed.dead";

/// RabbitMQ's default.
const FRAME_MAX: usize = 131_072;

fn five_good<'a>() -> impl Iterator<Item = (&'a str, String, BasicProperties)> {
    (0..5).map(|n| ("good", n.to_string(), delayed(1)))
}

fn error(letter: &lapin::message::Delivery) -> String {
    header(letter, "x-relay-error").unwrap().as_long_string().unwrap().to_string()
}

/// Properties whose frame is this long.
fn filling(frame_len: usize) -> BasicProperties {
    let with = |len| {
        let mut headers = table("filler", text(&"x".repeat(len)));
        headers.insert("x-delay".into(), 1.into());
        delayed(1).with_headers(headers).with_expiration("600000".into())
    };
    let empty = gen_properties(&with(0))(Vec::new().into()).unwrap().write.len();
    with(frame_len - 20 - empty)
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn over_a_slow_network_each_message_comes_once_whatever_the_broker_refuses() {
    let site = Site::new(&["good.*", "secret.*"]);
    let far = Proxy { latency: Duration::from_millis(25), ..Proxy::PLAIN }.before(&site.url);
    let relay = site.ready_relay(&[("RELAY_URL", &far)]);
    let shop = Client::connect(&site.url.replace("//", "//shop:shop@"));
    let (mut inbox, mut dead) = (site.client.subscribe("good.*"), site.client.subscribe(DEAD));

    let signed = |user: &str| delayed(1).with_user_id(user.into());
    site.client.publish((0..600).map(|n| ("good.k", n.to_string(), signed("guest"))));
    receive_once(&mut inbox, 0..600);
    site.client.publish((0..600).map(|n| ("astray", n.to_string(), delayed(1))));
    receive_once(&mut dead, 0..600);

    // Refused for the user, refused for the key, and unroutable, among good ones with many keys.
    let keys = Vec::from_iter((0..600).map(|n| match n % 6 {
        1 => format!("secret.{n}"),
        3 => "astray".into(),
        _ => format!("good.{}", n % 60),
    }));
    let properties = |n| if n % 6 == 5 { signed("shop") } else { delayed(1) };
    shop.publish(keys.iter().enumerate().map(|(n, key)| (&**key, n.to_string(), properties(n))));
    receive_once(&mut inbox, (0..600).step_by(2));
    receive_once(&mut dead, (1..600).step_by(2));

    // Any repeat would come before these.
    site.client.publish([("good.k", "600", delayed(1)), ("astray", "600", delayed(1))]);
    [&mut inbox, &mut dead].into_iter().for_each(|inbox| receive_once(inbox, [600]));
    site.finish(relay, &[("secret.*", 0)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_refusal_that_the_broker_cuts_inside_a_character_holds_up_nothing() {
    let site = Site::new(&["good"]);
    let relay = site.ready_relay(&[]);
    let keys = ["secret", "secret.", "secret.."].map(|start| start.to_owned() + &"订".repeat(80));
    let refused = keys.iter().map(|key| (&**key, String::new(), delayed(1)));
    site.client.publish(refused.chain(five_good()));
    wait_until(|| site.client.count("good") >= 5 && site.client.count(DEAD) >= 3);
    site.finish(relay, &[("good", 5), (DEAD, 3)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_long_routing_key_passes_beside_one_that_is_refused() {
    let site = Site::new(&["good.*"]);
    let relay = site.ready_relay(&[]);
    let [good, secret] = ["good.", "secret."].map(|start| start.to_owned() + &"订".repeat(80));
    let long_ascii = format!("secret.{}", "x".repeat(240));
    site.client.publish([&good, &secret, &long_ascii, &good].map(|key| (&**key, "", delayed(100))));
    wait_until(|| site.client.count("good.*") >= 2 && site.client.count(DEAD) >= 2);
    site.finish(relay, &[("good.*", 2), (DEAD, 2)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn what_the_client_library_cannot_read_is_kept_intact_and_holds_up_nothing() {
    // lapin cannot write these either, so a proxy puts them in and takes them out.
    let proxy = Proxy {
        to_broker: |_, payload| replace(payload, b"<raw>", b"\xff\xfe\x00\x80\xc3"),
        from_broker: |_, payload| replace(payload, b"\xff\xfe\x00\x80\xc3", b"<raw>"),
        ..Proxy::PLAIN
    };
    let site = Site::new(&["#"]);
    let relay = site.ready_relay(&[]);
    let other = Client::connect(&proxy.before(&site.url));
    let odd = [
        ("k", delayed(1).with_correlation_id("<raw>".into())),
        ("k", delayed(1).with_message_id("<raw>".into())),
        ("k", delayed(1).with_headers(table("<raw>", text("value")))),
        ("<raw>", delayed(1)),
    ];
    let messages = odd.iter().map(|(key, it)| (*key, "odd".to_owned(), it.clone()));
    other.publish(messages.chain(five_good()));

    relay.wait_for("not UTF-8");
    let mut dead = other.subscribe(DEAD);
    for (key, properties) in odd {
        let letter = dead.receive();
        assert_eq!((letter.routing_key.as_str(), &letter.data[..]), (key, &b"odd"[..]));
        for (name, value) in properties.headers().as_ref().unwrap().inner() {
            assert_eq!(header(&letter, name.as_str()), Some(value));
        }
        let none = FieldTable::default;
        assert_eq!(letter.properties.with_headers(none()), properties.with_headers(none()));
    }
    wait_until(|| site.client.count("#") >= 5);
    site.finish(relay, &[("#", 5)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn headers_that_fill_a_frame_are_dead_lettered_whole() {
    let site = Site::new(&["good"]);
    let relay = site.ready_relay(&[]);
    let mut dead = site.client.subscribe(DEAD);
    for (spare, note) in [(0, None), (50, Some("no queue")), (200, Some("(NO_ROUTE)"))] {
        let full = filling(FRAME_MAX - spare);
        site.client
            .publish([("astray", "full".into(), full.clone())].into_iter().chain(five_good()));
        let letter = dead.receive();
        assert_eq!(
            header(&letter, "filler"),
            full.headers().as_ref().unwrap().inner().get("filler")
        );
        assert!(note.is_none_or(|note| error(&letter).contains(note)), "{}", error(&letter));
    }
    wait_until(|| site.client.count("good") >= 15);
    site.finish(relay, &[("good", 15)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn headers_that_overflow_the_relay_s_frame_are_kept_and_hold_up_nothing() {
    let site = Site::new(&["good"]);
    // One was stored while frames were larger, and one comes from a producer whose frames still are.
    let stored = Envelope { routing_key: "good".into(), properties: filling(20_000), body: vec![] };
    open_file(site.folder.path()).send(Message::new(stored.clone())).unwrap();
    let relay = site.start_relay(&[("RELAY_URL", &format!("{}?frame_max=8192", site.url))]);
    relay.wait_for("stays among the store's dead letters");
    site.client.publish([("good", String::new(), filling(20_000))].into_iter().chain(five_good()));

    let letter = site.client.subscribe(DEAD).receive();
    assert!(header(&letter, "filler").is_some());
    wait_until(|| site.client.count("good") >= 5);
    assert!(relay.terminate().success());
    assert_eq!(site.client.count("good"), 5);
    let kept = open_file(site.folder.path()).list_dead(None, 10).unwrap().items;
    assert_eq!(Vec::from_iter(kept.iter().map(|it| it.payload())), [Some(&stored)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn an_unroutable_message_that_comes_back_changed_repeats_no_other() {
    let site = Site::new(&["good"]);
    // The broker strips `BCC` from what it returns.
    let hidden = table("BCC", AMQPValue::FieldArray(vec![text("nobody")].into()));
    let queue = open_file(site.folder.path());
    for (n, key) in ["good", "astray", "good"].into_iter().enumerate() {
        let properties = BasicProperties::default().with_headers(hidden.clone());
        let envelope = Envelope { routing_key: key.into(), properties, body: vec![n as u8] };
        queue.send(Message::new(envelope)).unwrap();
    }
    drop(queue);
    let relay = site.start_relay(&[]);
    relay.wait_for("dead-lettered");
    site.finish(relay, &[("good", 2), (DEAD, 1)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_message_too_large_to_store_passes_if_it_has_no_delay() {
    let site = Site::new(&["good"]);
    let relay = site.ready_relay(&[]);
    let large = ("good", "x".repeat(MAX_PAYLOAD_LEN), delayed(0));
    site.client.publish([large].into_iter().chain(five_good()));
    wait_until(|| site.client.count("good") >= 6);
    site.finish(relay, &[("good", 6), (DEAD, 0)]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_served_delay_is_negated_and_so_not_served_again() {
    let site = Site::new(&["#"]);
    let _relay = site.ready_relay(&[]);
    let mut inbox = site.client.subscribe("#");
    for delay in [AMQPValue::LongInt(200), AMQPValue::ShortShortUInt(200), text("200")] {
        site.client.publish([("k", "first", delayed(delay))]);
        let served = inbox.receive().properties;
        assert_eq!(served, delayed(-200));
        // Held again, it would be overtaken.
        site.client.publish([("k", "again", served.clone()), ("k", "later", delayed(1))]);
        let again = inbox.receive();
        assert_eq!((&again.data[..], again.properties), (&b"again"[..], served));
        assert_eq!(inbox.next_body(), "later");
    }
}

/// The broker removes `BCC` before the relay sees the message, which the manual states as a limit.
#[test]
#[ignore = "needs rabbitmq-server"]
fn cc_reaches_its_recipients_and_bcc_does_not() {
    let site = Site::new(&["to", "cc", "bcc"]);
    let relay = site.ready_relay(&[]);
    let mut headers = table("x-delay", 1.into());
    for (name, key) in [("CC", "cc"), ("BCC", "bcc")] {
        headers.insert(name.into(), AMQPValue::FieldArray(vec![text(key)].into()));
    }
    site.client.publish([("to", "", delayed(1).with_headers(headers))]);
    wait_until(|| site.client.count("to") >= 1);
    site.finish(relay, &[("to", 1), ("cc", 1), ("bcc", 0)]);
}
