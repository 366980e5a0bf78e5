//! What the pages show.

use std::time::{Duration, SystemTime};

use testkit::{HOUR, wait_until};
use tickwheel::queue::{Limit, Message, Recurrence};

use crate::dashboard::{Dashboard, ORDERS, an_hour_ago, another, take};
use crate::site::{Site, message, on_each_store};

on_each_store! {
    the_unhealthy_come_first_with_their_reasons
    a_queue_shows_when_its_messages_fall_due_and_each_list
    dead_letters_are_summed_up_by_error_and_follow_changes
    a_search_finds_a_message_in_any_state_and_tells_its_story
}

fn the_unhealthy_come_first_with_their_reasons(site: &Site) {
    site.bury(message("x"), "bad");
    let [_, paused, slow, waiting] =
        ["a-fine", "paused", "slow", "waiting"].map(|name| another(site, name));
    paused.pause().unwrap();
    slow.send(message("x").at(an_hour_ago())).unwrap();
    take(&slow).postpone(HOUR).unwrap();
    waiting.send(message("x")).unwrap();

    let ui = Dashboard::start(&site.tool, "");
    ui.until("/", "4 of 5 queues need attention").says(&[
        "waiting no consumer 1 ready message",
        "slow late a message that fell due 1h",
        "orders dying 1 dead letter, the newest from",
        "paused paused nothing is handed out",
        "a-fine 0 0 0 0",
    ]);

    let consumer = waiting.consumer().concurrency(3);
    let running = consumer.clone();
    let finish = testkit::spawn(move || running.run(|_| Ok(())));
    ui.until("/", "3 of 5 queues need attention");
    ui.until("/queue?name=waiting", &format!(":{} 3 ", std::process::id()))
        .says(&["healthy", "3 handlers"]);
    consumer.stop(Duration::ZERO);
    finish().unwrap();
}

fn a_queue_shows_when_its_messages_fall_due_and_each_list(site: &Site) {
    let queue = another(site, "calls");
    queue.send(message("first").key("done")).unwrap();
    take(&queue).ack().unwrap();
    queue.send(message("second").key("held").group("bakery")).unwrap();
    let _held = take(&queue);
    queue.limit_group("bakery", Limit::new().at_once(2)).unwrap();
    let soon = SystemTime::now() + 2 * HOUR;
    (0..30).for_each(|n| _ = queue.send(message(format!("soon-{n}.")).at(soon)).unwrap());
    queue.recur("nightly", b"report".into(), Recurrence::every(10 * HOUR)).unwrap();
    queue.send(message("never").after(Duration::MAX)).unwrap();

    let ui = Dashboard::start(&site.tool, "");
    let page = ui.until("/queue?name=calls", "In the chart");
    page.says(&[
        "Delayed 32",
        "Leased 1",
        "30 messages, from",
        "1 message, from",
        "In the chart: 31 . Later: 1 .",
        "soon-24.",
    ]);
    assert!(!page.body.contains("soon-25."));
    ui.get(&page.target("Next page")).says(&["soon-25.", "nightly", "never", "First page"]);
    let from_bar = ui.get(&page.target("1 message, from"));
    assert!(!from_bar.says(&["From the messages due", "nightly"]).body.contains("soon-"));
    ui.until(&page.target("10m"), "In the chart: 0 . Later: 32 . A bar is 15s");

    let list = |name| ui.get(&format!("/queue?name=calls&list={name}"));
    list("leased").says(&["Lease ends", "held #", "second"]);
    list("finished").says(&["Ending", "done #", "acknowledged"]);
    list("series").says(&["nightly", "every 10h"]);
    list("groups").says(&["bakery 0 1 2 at once its own"]);
    list("dead").says(&["No dead letters"]);
    ui.until("/queue?name=orders&list=finished", "Nothing is delayed").says(&["keeps no history"]);
}

fn dead_letters_are_summed_up_by_error_and_follow_changes(site: &Site) {
    let first = site.bury(message("x").key("first"), "status 503");
    // More than the dashboard reads at a time.
    site.service
        .send_batch((0..600).map(|_| message("x").time_to_live(Duration::ZERO)))
        .into_iter()
        .for_each(|it| _ = it.unwrap());
    wait_until(|| site.counts()[3] == 601);
    for order in [10_001, 10_002] {
        site.bury(message("x").key(format!("key-{order}")), &format!("no order {order}"));
    }

    let (ui, list) = (Dashboard::start(&site.tool, ""), "/queue?name=orders&list=dead");
    let page = ui.until(list, "2 no order #");
    page.says(&[
        "600 (expired, with no error)",
        "2 no order #",
        "1 status 503",
        "key-10002",
        "key-10001",
    ]);
    assert!(!ui.get(&page.target("Next page")).says(&["First page"]).body.contains("key-1000"));
    ui.get(&page.target("key-10001")).says(&["no order 10001", "Died: out of attempts"]);
    let alike = ui.get(&page.target("status 503"));
    assert!(!alike.says(&["Show all", "first #"]).body.contains("key-1000"));

    site.service.remove_dead(first).unwrap();
    site.bury(message("x"), "status 429");
    ui.wait(list, |page| page.text().contains("1 status 429") && !page.body.contains("status 503"));
}

fn a_search_finds_a_message_in_any_state_and_tells_its_story(site: &Site) {
    let (queue, letter) = (another(site, "calls"), site.bury(message("x").key("order-42"), "bad"));
    let json = r#"{"b":[1.10,{}],"a":"\"},"}"#;
    queue.send(message(json).key("order-42").header("shop", "berlin")).unwrap();
    take(&queue).with_error("status 503").retry().unwrap();
    take(&queue).ack().unwrap();
    queue.send(message("again").key("order-42").after(HOUR)).unwrap();

    let ui = Dashboard::start(&site.tool, "");
    let hits = ui.until("/search?q=+order-42+", "orders dead");
    hits.says(&["calls delayed", "calls acknowledged", "orders dead"]);
    let stories = Vec::from_iter(
        hits.targets().iter().filter(|it| it.starts_with("/message")).map(|it| ui.get(it)),
    );
    stories[0].says(&["Sent", "Attempt 1 falls due in 5", "Text, 5 bytes again"]);
    stories[1].says(&[
        "First fell due",
        "Attempt 1 failed on",
        "status 503",
        "Attempt 2 was acknowledged",
    ]);
    stories[1].says(&[r#"JSON, 26 bytes { "b" : [ 1.10 , {} ], "a" : "\"}," }"#, "shop berlin"]);
    assert!(stories[1].body.contains("[\n    <span"));
    stories[2].says(&["Attempt 1 failed", "bad", "Died: rejected"]);

    ui.until(&format!("/search?q=%23{letter}"), "orders dead");
    ui.until("/search?q=CALL", "Queues of this name calls")
        .says(&["No message has this key or id"]);
}

#[test]
fn bytes_are_shown_in_hex_and_a_large_payload_is_cut() {
    let site = Site::sqlite();
    let large = format!("[\"{}\",\"the end\"]", "é".repeat(1 << 20)).into_bytes();
    let payloads = [b"\xff\0A".to_vec(), large, vec![b'['; 100_000], "a\u{202e}b\x1b".into()];
    let ids = payloads.map(|payload| site.send(Message::new(payload).after(HOUR)));
    let ui = Dashboard::start(&site.tool, "");
    let pages = ids.map(|id| ui.get(&format!("/message?queue=orders&id={id}")));

    pages[0].says(&["Binary, 3 bytes 0000 ff 00 41 ..A"]);
    pages[1].says(&["JSON, 2,097,166 bytes", "éé", "These are its first 32,768 bytes"]);
    pages[2].says(&["Text, 100,000 bytes"]);
    pages[3].says(&[r"a\u{202e}b\u{1b}"]);
    assert!(pages.iter().chain([&ui.get(ORDERS)]).all(|page| page.body.len() < 50_000));
}

#[test]
fn rates_and_lateness_are_charted_as_counts_come_in() {
    let site = Site::sqlite();
    let ui = Dashboard::start(&site.tool, "");
    site.send(message("x").at(an_hour_ago()));
    // The line of the sends is drawn only if it rises above zero.
    let page = ui.wait(ORDERS, |page| page.body.contains("class=\"line info\""));
    page.says(&["Acknowledged 0 Failed 0 Dead 0 1 0.5 0", "Since the dashboard started 2h 1h 0"]);

    // The legend has the rate of the last seconds, so the sends go on.
    ui.wait(ORDERS, |page| {
        site.send(message("x"));
        page.text().split_once("per second Sent ").is_some_and(|it| !it.1.starts_with("0 "))
    });
}

#[test]
fn a_bad_address_gets_a_page_that_says_so() {
    let site = Site::sqlite();
    let ui = Dashboard::start(&site.tool, "--allow-changes");
    for (path, status, words) in [
        ("/nothing", 404, "no page at this address"),
        ("/queue", 400, "has no `name`"),
        ("/queue?name=%ff%00", 404, "no queue"),
        ("/queue?name=orders&list=x", 400, "bad `list`"),
        ("/queue?name=orders&ahead=x", 400, "bad `ahead`"),
        ("/queue?name=orders&after=x", 400, "not a cursor"),
        ("/queue?name=orders&list=dead&after=1_x", 400, "bad `after`"),
        ("/queue?name=orders&from=18446744073709551615", 200, "Nothing is left"),
        ("/message?queue=orders&id=x", 400, "not a message id"),
        ("/message?queue=orders&id=7-7", 404, "no such message"),
        ("/search?q=", 200, "No message has"),
        ("/act?queue=orders&do=x", 400, "no action"),
        ("/?notice=x", 200, "1 queue, all healthy"),
    ] {
        assert_eq!(ui.until(path, words).status, status, "{path}");
    }
}
