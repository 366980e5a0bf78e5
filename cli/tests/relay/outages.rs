//! The broker or the store is in trouble, and other relays share the queue.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use lapin::types::FieldTable;
use testkit::rabbitmq::{Broker, Client, Process, Relay, TARGET, become_relay_if_asked, delayed};
use testkit::wait_until;
use tickwheel::Wheel;
use tickwheel::queue::DelayQueue;
use tickwheel_cli::relay::Envelope;

use crate::example::REDIS_URL;
use crate::receive_once;
use crate::site::Site;

/// A server that keeps its data in `folder`, and listens only on a socket there.
pub fn start_redis(folder: &Path) -> Process {
    let mut server = Command::new("redis-server");
    server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]);
    server.args(["--appendonly", "yes", "--appendfsync", "always"]);
    let server = server.current_dir(folder).stdout(Stdio::null()).spawn();
    Process(server.expect("install redis-server"))
}

pub fn redis_url(folder: &Path) -> String {
    format!("redis+unix://{}", folder.join("socket").display())
}

fn look_at(url: &str) -> DelayQueue<Envelope> {
    DelayQueue::builder(&Wheel::new()).connect_redis(url, "delayed").unwrap()
}

/// An alarm stops every publisher, so this test has a broker to itself.
#[test]
#[ignore = "needs rabbitmq-server and redis-server"]
fn through_a_memory_alarm_the_intake_drains_and_nothing_is_repeated() {
    become_relay_if_asked(crate::example::main);
    let broker = Broker::start();
    let (folder, url) = (broker.folder.path(), broker.url());
    let (_redis, store) = (start_redis(folder), redis_url(folder));
    let start = || {
        let settings = [("RELAY_URL", &*url), ("RELAY_TARGET", TARGET), (REDIS_URL, &store)];
        let relay = Relay::start(folder, &settings);
        relay.wait_for("relaying");
        relay
    };
    let client = Client::connect(&url);
    client.bind("#", FieldTable::default());
    assert!(start().terminate().success());
    client.publish((0..1000).map(|n| ("k", n.to_string(), delayed(n % 2))));

    broker.evaluate("vm_memory_monitor:set_vm_memory_high_watermark(0), file:make_dir(raised)");
    wait_until(|| folder.join("raised").exists());
    let (relay, queue) = (start(), look_at(&store));
    relay.wait_for("alarm (low on memory)");
    let stored = || queue.stats().map(|it| it.ready + it.delayed + it.leased).unwrap();
    wait_until(|| stored() == 1000);
    // The alarm outlasts a lease. Were the lease to lapse, its messages would come twice.
    thread::sleep(Duration::from_secs(11));
    assert!(queue.stats().unwrap().leased > 0);

    broker.evaluate("vm_memory_monitor:set_vm_memory_high_watermark(0.9)");
    relay.wait_for("alarm has ended");
    wait_until(|| stored() == 0);
    assert!(relay.terminate().success());
    let client = Client::connect(&url);
    assert_eq!(["#", "delayed"].map(|queue| client.count(queue)), [1000, 0]);
}

#[test]
#[ignore = "needs rabbitmq-server and redis-server"]
fn two_relays_share_a_redis_queue_and_wait_for_its_server() {
    let site = Site::new(&["#"]);
    let (folder, client) = (site.folder.path(), &site.client);
    let store = redis_url(folder);
    let [first, second] = [(); 2].map(|()| site.start_relay(&[(REDIS_URL, &store)]));
    first.wait_for("trying again");
    let redis = start_redis(folder);
    first.wait_for("relaying");
    second.wait_for("relaying");

    let (mut inbox, queue) = (client.subscribe("#"), look_at(&store));
    let live = || queue.stats().map(|it| it.ready + it.delayed + it.leased).unwrap();
    client.publish((0..1000).map(|n| ("k", n.to_string(), delayed(n % 5 * 50))));
    receive_once(&mut inbox, 0..1000);
    wait_until(|| live() == 0);

    drop(redis);
    client.publish((1000..1100).map(|n| ("k", n.to_string(), delayed(1))));
    first.wait_for("intake: ");
    let _redis = start_redis(folder);
    receive_once(&mut inbox, 1000..1100);
    wait_until(|| live() == 0);

    // What one relay has stored, another publishes.
    assert!(second.terminate().success());
    client.publish([("k", "1100", delayed(3_600_000))]);
    wait_until(|| live() == 1);
    assert!(first.terminate().success());
    let successor = site.ready_relay(&[(REDIS_URL, &store)]);
    let id = queue.list(None, 1).unwrap().items[0].id();
    queue.reschedule(id, Duration::ZERO).unwrap();
    receive_once(&mut inbox, [1100]);
    assert!(successor.terminate().success());
    assert_eq!((live(), client.count("delayed")), (0, 0));
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_dead_letter_with_nowhere_to_go_waits_and_repeats_no_other() {
    let site = Site::new(&["good"]);
    let relay = site.ready_relay(&[]);
    let (mut inbox, client) = (site.client.subscribe("good"), &site.client);
    // Once this is through, the relay has declared all that it is going to.
    client.publish([("good", "0", delayed(1))]);
    receive_once(&mut inbox, [0]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = lapin::Connection::connect(&site.url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.exchange_delete("delayed.dead".into(), Default::default()).await.unwrap();
    });

    let key = |n| if n == 3 { "astray" } else { "good" };
    client.publish((1..=5).map(|n| (key(n), n.to_string(), delayed(100))));
    relay.wait_for("dead-lettered");
    client.publish([("good", "6", delayed(1))]);
    receive_once(&mut inbox, [1, 2, 4, 5, 6]);
    site.finish(relay, &[("delayed.dead", 1)]);
}
