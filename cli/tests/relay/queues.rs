//! Quorum queues, and queues that someone else has declared.

use lapin::types::FieldTable;
use testkit::rabbitmq::{
    Broker, Client, Relay, TARGET, become_relay_if_asked, delayed, table, text,
};
use testkit::wait_until;

use crate::example::REDIS_URL;
use crate::outages::{redis_url, start_redis};
use crate::proxy::{Proxy, replace};
use crate::site::Site;
use crate::{header, receive_once};

const DEAD: &str = "delayed.dead";

fn quorum() -> FieldTable {
    table("x-queue-type", text("quorum"))
}

/// RabbitMQ 4 gives a quorum queue a limit of 20 deliveries.
#[test]
#[ignore = "needs rabbitmq-server"]
fn quorum_queues_by_default_keep_a_message_however_often_it_is_delivered() {
    let site = Site::with_quorum_queues(&["good"]);
    let (client, relay) = (&site.client, site.ready_relay(&[]));
    client.publish([("astray", "dead", delayed(1))]);
    relay.wait_for("dead-lettered");
    assert!(relay.terminate().success());

    client.publish([("good", "live", delayed(1))]);
    for queue in ["delayed", DEAD] {
        (0..25).for_each(|_| wait_until(|| client.peek(queue).is_some()));
    }
    let _relay = site.ready_relay(&[]);
    let live = client.subscribe("good").receive();
    // The intake's count of deliveries would mislead a consumer who keeps its own.
    assert_eq!((&live.data[..], live.properties), (&b"live"[..], delayed(-1)));
    assert_eq!(client.subscribe(DEAD).next_body(), "dead");
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn queues_that_were_declared_beforehand_are_used_and_lose_no_message() {
    let site = Site::new(&["#"]);
    // This intake has no dead-letter exchange, so it drops what is rejected.
    ["delayed", DEAD].into_iter().for_each(|queue| site.client.declare(queue, quorum()));
    let relay = site.start_relay(&[]);
    relay.wait_for("the queue delayed.dead may drop a message at its delivery limit");
    relay.wait_for("relaying");
    site.client.publish((0..600).map(|n| ("k", n.to_string(), delayed(n % 3))));
    receive_once(&mut site.client.subscribe("#"), 0..600);

    let garbles =
        Proxy { to_broker: |_, it| replace(it, b"<raw>", b"\xff\xfe\x00\x80\xc3"), ..Proxy::PLAIN };
    let unreadable = ("k", "odd", delayed(1).with_message_id("<raw>".into()));
    Client::connect(&garbles.before(&site.url)).publish([unreadable]);
    let letter = site.client.subscribe(DEAD).receive();
    assert_eq!((letter.routing_key.as_str(), &letter.data[..]), ("k", &b"odd"[..]));
    let cause = header(&letter, "x-relay-error").unwrap().as_long_string().unwrap();
    assert!(cause.to_string().contains("not UTF-8"), "{cause}");
    site.finish(relay, &[]);
}

/// This closes every connection, so it has a broker to itself.
#[test]
#[ignore = "needs rabbitmq-server and redis-server"]
fn while_the_store_is_away_a_new_connection_spends_no_delivery() {
    become_relay_if_asked(crate::example::main);
    let broker = Broker::start();
    let (folder, url) = (broker.folder.path(), broker.url());
    let (redis, store) = (start_redis(folder), redis_url(folder));
    let client = Client::connect(&url);
    client.bind("#", FieldTable::default());
    client.declare("delayed", quorum().insert("x-delivery-limit".into(), 1.into()).clone());
    let settings = [("RELAY_URL", &*url), ("RELAY_TARGET", TARGET), (REDIS_URL, &store)];
    let relay = Relay::start(folder, &settings);
    relay.wait_for("relaying");

    drop(redis);
    client.publish([("k", "0", delayed(1))]);
    for _ in 0..2 {
        relay.wait_for("intake: the store");
        broker.evaluate(r#"rabbit_networking:close_all_connections("test")"#);
        while relay.wait_for("intake: ").contains("the store") {}
    }
    let _redis = start_redis(folder);
    receive_once(&mut Client::connect(&url).subscribe("#"), [0]);
}
