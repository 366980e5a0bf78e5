//! `move`, between each two stores.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use testkit::HOUR;
use tickwheel::queue::{Limit, Message, Recurrence};

use crate::site::{BINARY, Site, Tool, message, on_each_store};

/// Makes tests of scenarios, each a `fn(&Site, &Site)`.
macro_rules! between_each_two_stores {
    ($($scenario:ident)*) => {$(
        mod $scenario {
            between_each_two_stores!(@ $scenario; #[test] sqlite_to_sqlite: sqlite sqlite);
            between_each_two_stores!(@ $scenario;
                sqlite_to_redis: sqlite redis, sqlite_to_postgres: sqlite postgres,
                redis_to_sqlite: redis sqlite, redis_to_redis: redis redis, redis_to_postgres: redis postgres,
                postgres_to_sqlite: postgres sqlite, postgres_to_redis: postgres redis,
                postgres_to_postgres: postgres postgres);
        }
    )*};
    (@ $scenario:ident; $(#[$mark:meta])+ $name:ident: $from:ident $to:ident) => {
        $(#[$mark])+
        fn $name() {
            super::$scenario(&super::Site::$from(), &super::Site::$to());
        }
    };
    (@ $scenario:ident; $($name:ident: $from:ident $to:ident),*) => {$(
        between_each_two_stores!(@ $scenario; #[test] #[ignore = "needs a server"] $name: $from $to);
    )*};
}

between_each_two_stores! {
    each_state_arrives_as_it_was
    kills_lose_and_double_nothing
}

on_each_store! {
    a_queue_is_not_moved_to_itself
    a_taken_key_stays_and_is_named
}

fn command(to: &Site) -> String {
    format!("move orders --to {} --yes --wait 0s", to.address())
}

/// All that the tool can say of a queue's contents and settings, but for ids and leases.
fn contents(tool: &Tool) -> Vec<Value> {
    let listings =
        ["list orders", "list orders series", "dead orders", "limit orders", "groups orders"];
    let mut lines = listings.map(|command| tool.json(command));
    lines[1].sort_by_key(|line| line["key"].to_string());
    let mut lines = lines.concat();
    for line in lines.iter_mut().filter_map(Value::as_object_mut) {
        line.retain(|name, _| name != "id" && name != "resent_from");
    }
    let stats = tool.json("stats orders --full").remove(0);
    lines.extend(["retrying", "history", "max_history", "paused"].map(|name| stats[name].clone()));
    lines
}

fn each_state_arrives_as_it_was(from: &Site, to: &Site) {
    let (source, target) = (&from.open(Site::builder().retry("1h".parse().unwrap())), &to.service);
    from.tool.run("history orders --keep 3d --keep-at-most 77").ok();
    from.bury(message("rejected").key("k").header("a", "b").group("g").chain("c"), "bad");
    source.resend_dead(from.bury(message("resent"), "slow")).unwrap();
    source.recv().unwrap().postpone(2 * HOUR).unwrap();
    from.send(message("expired").time_to_live(Duration::ZERO));
    from.send(message("retried").chain("c"));
    source.recv().unwrap().with_error("502").retry().unwrap();
    source
        .recur(
            "nightly",
            "next".into(),
            Recurrence::every(24 * HOUR).first_after(Duration::ZERO).times(3),
        )
        .unwrap();
    source.recv().unwrap().ack().unwrap();
    source.limit_group("held", Limit::new().at_once(0)).unwrap();
    from.send(message("held").group("held"));
    from.send(message("behind").chain("c").at(SystemTime::now() - HOUR));
    assert!(source.try_recv().unwrap().is_none());
    from.send(message("leased").key("l"));
    let leased = from.receive();
    source.limit(Limit::new().at_once(9)).unwrap();
    source.limit_groups(Limit::new().rate(500, HOUR)).unwrap();
    source.recur("hourly", "first".into(), Recurrence::every(HOUR)).unwrap();
    from.send(
        Message::new(Vec::from_iter(0..=255)).key("k").header("é", "\x1b").after(Duration::MAX),
    );
    from.send(message("perishable").key("p").after(HOUR).time_to_live(HOUR));
    from.send(message("ready"));

    from.tool
        .run(&command(to).replace(" --yes", ""))
        .fails(4, "move its 10 messages and 2 dead letters");
    let (mut before, held) = (contents(&from.tool), from.tool.json("show orders --key l"));
    let printed = from.tool.run(&command(to)).fails(4, "consumers still hold 1 message");
    assert_eq!(printed, "moved 9 messages and 2 dead letters\n");
    assert!(source.stats().unwrap().paused && target.stats().unwrap().paused);
    assert_eq!(from.tool.json("list orders leased")[0]["id"], held[0]["id"]);

    leased.with_error("cut off").reject().unwrap();
    let done = json!({"messages": 0, "dead_letters": 1, "left": 0, "leased": 0, "taken_keys": [], "paused": false});
    assert_eq!(from.tool.json(&command(to)), [done]);
    let mut after = contents(&to.tool);
    let late = after.remove(after.iter().position(|line| line["key"] == "l").unwrap());
    assert_eq!(late["failures"][0]["error"], "cut off");
    assert_eq!(after.len(), before.len());
    before.drain(..).zip(after).for_each(|(before, after)| assert_eq!(before, after));
    assert_eq!((from.counts(), source.stats().unwrap().paused), ([0; 4], false));
    assert_eq!(from.tool.column("show orders --key p", "ending"), ["moved"]);

    // What no listing shows: a chain's turn, a time to live, and the occurrences that a series has left.
    assert_eq!(deliverable(to), ["ready"]);
    target.reschedule_key("p", SystemTime::now() - 2 * HOUR).unwrap();
    assert_eq!(to.tool.column("show orders --key p", "reason"), ["expired"]);
    assert!(to.tool.run("skip orders --key nightly").ok().contains("the next is due"));
    assert!(to.tool.run("skip orders --key nightly").ok().contains("ended the series"));
}

fn deliverable(site: &Site) -> Vec<String> {
    let deliveries = std::iter::from_fn(|| site.service.try_recv().unwrap());
    Vec::from_iter(deliveries)
        .iter()
        .map(|it| String::from_utf8_lossy(it.payload()).into())
        .collect()
}

/// `MOVE_SEED` gives other times for the kills.
fn kills_lose_and_double_nothing(from: &Site, to: &Site) {
    let seed = std::env::var("MOVE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut kills, mut sent) = (fastrand::Rng::with_seed(seed), 0, 0);
    let mut send = |count| {
        let new = |n: u32| match n % 4 {
            0 => message(n).time_to_live(Duration::ZERO),
            1 => message(n).key(n.to_string()).after(HOUR),
            2 => message(n).group(format!("g{}", n % 7)).after(HOUR),
            _ => message(n),
        };
        assert!(from.service.send_batch((sent..sent + count).map(new)).iter().all(Result::is_ok));
        sent += count;
    };
    // The kills are spread over the time that a whole move takes, and some come as soon as the target grows.
    send(1500);
    let start = Instant::now();
    from.tool.run(&command(to)).ok();
    let whole = start.elapsed();
    while kills < 8 {
        let left = from.counts().iter().sum::<u64>();
        send(if left < 500 { 1500 } else { 10 });
        let (before, mut child) = (to.counts(), from.tool.command(BINARY));
        child.args(command(to).split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = child.spawn().unwrap();
        if random.bool() {
            thread::sleep(whole.mul_f64(random.f64()));
        } else {
            while to.counts() == before && child.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_millis(random.u64(1..5)));
            }
        }
        child.kill().unwrap();
        kills += u32::from(child.wait().unwrap().code().is_none());
    }
    from.tool.run(&command(to)).ok();

    let mut found = BTreeMap::<u32, Vec<_>>::new();
    for line in [to.tool.json("list orders"), to.tool.json("dead orders")].concat() {
        let n = line["payload"].as_str().unwrap().parse().unwrap();
        found.entry(n).or_default().push(line["state"] == "dead");
    }
    (0..sent).for_each(|n| assert_eq!(found.get(&n), Some(&vec![n % 4 == 0]), "{n}, seed {seed}"));
    assert_eq!(from.counts(), [0; 4]);
    assert_eq!([from, to].map(|site| site.service.stats().unwrap().paused), [false; 2]);
}

fn a_queue_is_not_moved_to_itself(site: &Site) {
    site.fill(3, HOUR);
    let address = site.address().replace("/shop.db", "/./shop.db").replace("redis://", "REDIS://");
    site.tool.run(&format!("move orders --yes --to {address}")).fails(2, "are one queue");
    assert_eq!((site.counts(), site.service.stats().unwrap().paused), ([0, 3, 0, 0], false));
}

fn a_taken_key_stays_and_is_named(to: &Site) {
    let from = Site::sqlite();
    for (site, keys) in [(&from, ["a", "b"]), (to, ["b", "c"])] {
        keys.iter().for_each(|key| _ = site.send(message(&site.tool.place).key(key).after(HOUR)));
        site.service.recur("hourly", Vec::new(), Recurrence::every(HOUR)).unwrap();
    }
    let printed = from.tool.run(&command(to)).fails(4, "the message with the key \"b\" stays");
    assert_eq!(printed, "moved 2 messages and 0 dead letters\n");
    assert_eq!(from.tool.column("list orders", "key"), ["b"]);
    assert_eq!((to.counts(), to.service.stats().unwrap().paused), ([0, 4, 0, 0], false));

    to.service.cancel_key("b").unwrap();
    assert_eq!(from.tool.column(&command(to), "messages"), [1]);
}

#[test]
fn a_move_waits_for_a_lease_and_carries_a_pause_and_large_payloads_to_a_new_file() {
    let site = Site::sqlite();
    site.send(message("leased"));
    let delivery = site.receive();
    (0..5).for_each(|n| _ = site.send(Message::new(vec![n; 6 << 20]).key(n.to_string())));
    site.service.pause().unwrap();

    let mut command = site.tool.command(BINARY);
    command.args(["move", "orders", "-y", "--wait", "1m"]).env("TICKWHEEL_MOVE_TO", "new.db");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    assert_eq!(
        notes.next().unwrap().unwrap(),
        "waiting up to 1m for consumers to settle 1 message"
    );
    delivery.release().unwrap();
    assert!(notes.next().unwrap().unwrap().contains("is paused in the new store"));
    assert!(child.wait().unwrap().success());

    let stats = site.tool.json("stats orders --store new.db").remove(0);
    assert_eq!((&stats["ready"], &stats["paused"]), (&json!(6), &json!(true)));
    assert!(site.tool.run("show orders --key 4 --raw --store new.db").stdout == vec![4; 6 << 20]);
}

#[test]
fn an_unfinished_move_keeps_its_target_until_it_is_abandoned() {
    let site = Site::sqlite();
    let tool = &site.tool;
    site.fill(2, Duration::ZERO);
    let held = site.receive();
    tool.run("move orders --abandon -y").fails(3, "no unfinished move");
    tool.run("move orders -y").fails(2, "--to");
    tool.run("move orders --to first.db\r").fails(4, r#"to "first.db\r"; add --yes"#);
    tool.run("move orders --to redis://:s3cret@db.invalid").fails(4, r#"to "Redis db.invalid""#);
    tool.run("move orders -y --to mysql://app:s3cret@db.invalid").fails(2, "the target: ");
    tool.run("move orders -y --wait 0s --to first.db").fails(4, "stay paused");
    held.release().unwrap();

    tool.run("move orders -y --to second.db").fails(4, "`move --abandon`");
    tool.run("move orders --abandon").fails(4, "add --yes");
    tool.run("move orders --abandon -y").ok();
    assert!(!site.service.stats().unwrap().paused);
    assert_eq!(tool.column("move orders -y --to second.db", "messages"), [1]);
}

#[test]
fn a_lease_that_the_first_release_has_left_to_lapse_holds_up_no_move() {
    let tool = Tool::at("old.db");
    let path = tool.folder.path().join("old.db");
    std::fs::write(&path, include_bytes!("../../../tests/fixtures/format-1.db")).unwrap();
    // On whichever day this runs, the lease has lapsed and no message has expired.
    let sql = "UPDATE messages SET leased_until = 1 WHERE leased_until IS NOT NULL;
        UPDATE messages SET expires = NULL, time_to_live = NULL";
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
    assert_eq!(tool.column("stats orders", "leased"), [1]);
    assert_eq!(tool.column("move orders --to new.db --yes --wait 0s", "messages"), [5]);
    assert_eq!(tool.column("show orders --key order-1 --store new.db", "attempts"), [1]);
}
