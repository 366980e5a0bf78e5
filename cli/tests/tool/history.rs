//! `show`'s stories, `history`, and the rates, lateness and consumers of a queue.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testkit::{HOUR, wait_until};
use tickwheel::queue::Failure;

use crate::site::{BINARY, Site, message, on_each_store};

on_each_store! {
    a_story_outlives_its_message
    a_key_is_found_in_any_queue
    the_history_is_set_listed_and_filtered
    a_busy_queue_shows_its_rates_lateness_and_consumers
}

fn a_story_outlives_its_message(site: &Site) {
    let tool = &site.tool;
    tool.run("show orders 1").fails(3, "keeps no history; `tickwheel history orders --keep 7d`");
    tool.run("history orders --keep 2d").ok();
    tool.run("show orders 1").fails(3, "nor has one ended in the last 2d");
    let letter = site.bury(message("paid").key("order-42"), "timed out");
    let id = site.service.resend_dead(letter).unwrap().unwrap();
    let service = site.open(Site::builder().retry("0s 0s".parse().unwrap()));
    for error in ["502", "refused\x1b[2J"] {
        service.recv().unwrap().with_error(error).retry().unwrap();
    }
    service.recv().unwrap().ack().unwrap();

    let story = tool.json("show orders --key order-42").remove(0);
    assert_eq!(tool.json(&format!("show orders {id}")), std::slice::from_ref(&story));
    let fields = ["id", "state", "ending", "attempts", "resent_from"].map(|name| &story[name]);
    let expected = json!([id.to_string(), "finished", "acknowledged", 3, letter.to_string()]);
    assert_eq!(json!(fields), expected);
    let times = ["/sent_at", "/failures/0/time", "/failures/1/time", "/ended_at"];
    assert!(times.map(|path| story.pointer(path).unwrap().as_str().unwrap()).is_sorted());
    assert_eq!(story["earlier"][0]["ending"], "resent");
    assert_eq!(story["earlier"][0]["failures"][0]["error"], "timed out");

    let (text, pid) = (tool.run("show orders --key order-42").ok(), std::process::id());
    let mut rest = &*text;
    for part in [
        "attempt 1 in ",
        ": 502\n",
        &format!(":{pid}: refused\\u{{1b}}[2J\n"),
        "acknowledged",
        "Before it:",
        ": timed out\n",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in {text}")).1;
    }
    assert_eq!(tool.run(&format!("show orders {letter} --raw")).ok(), "paid");
    tool.feed("send orders", story.to_string()).ok();
    assert_eq!(tool.column("show orders --key order-42", "state"), ["ready"]);
}

fn a_key_is_found_in_any_queue(site: &Site) {
    let tool = &site.tool;
    (0..12).for_each(|n| _ = site.bury(message(n).key("k"), "bad"));
    tool.run("send mail live --key k --create").ok();
    tool.run("send other text --key j --create").ok();
    assert_eq!(tool.column("show --key k", "queue"), ["mail", "orders"]);
    assert_eq!(tool.column("show --key k", "payload"), ["live", "11"]);
    assert_eq!(tool.json("show orders --key k")[0]["earlier"][9]["payload"], "1");

    let run = tool.run("show --key k");
    assert!(run.stderr.contains("list those that came before"), "{}", run.stderr);
    assert_eq!(run.ok().lines().filter(|line| line.starts_with("queue ")).count(), 2);
    tool.run("show --key none").fails(3, "in any queue");
    tool.run("show --key k --raw").fails(2, "needs a queue's name");
    tool.run("show 17").fails(2, "--key");
}

fn the_history_is_set_listed_and_filtered(site: &Site) {
    let tool = &site.tool;
    assert!(tool.run("history orders").stderr.contains("keeps no history"));
    let printed = tool.run("history orders --keep 36h --keep-at-most 5000").ok();
    assert_eq!(printed, "\"orders\" keeps a history of 36h, and at most 5000 messages\n");
    site.send(message("a").key("k"));
    site.receive().ack().unwrap();
    site.send(message("b").key("k"));
    tool.run("send orders c --key k --replace").ok();
    tool.run("cancel orders --key k").ok();
    site.send(message("d"));
    tool.run("purge orders --yes").ok();

    assert_eq!(
        tool.column("history orders", "ending"),
        ["purged", "cancelled", "replaced", "acknowledged"]
    );
    for (filter, payloads) in [
        ("--key k", &["c", "b", "a"][..]),
        ("--key k --limit 2", &["c", "b"]),
        ("--key k --ending Canceled,ACKED\r", &["c", "a"]),
        ("--ending purged --newer-than 1h", &["d"]),
        ("--older-than 1h", &[]),
        ("--newer-than 2100-01-01T00:00:00Z", &[]),
    ] {
        assert_eq!(
            tool.column(&format!("history orders {filter}"), "payload"),
            payloads,
            "{filter}"
        );
    }
    let next = tool.column("history orders --limit 3", "next").remove(2);
    let table = tool.run(&format!("history orders --cursor {}", next.as_str().unwrap())).ok();
    assert!(table.lines().count() == 2 && table.contains("acknowledged  1 "), "{table}");

    tool.run("history orders --ending dead").fails(2, "`dead` lists");
    tool.run("history orders --keep 7").fails(2, "has no unit");
    tool.run("history orders --keep 7d --key k").fails(2, "cannot be used with");
    for shrinks in ["--keep 1h", "--keep off", "--keep-at-most 2"] {
        tool.run(&format!("history orders {shrinks}")).fails(4, "add --yes");
    }
    assert_eq!(
        tool.json("history orders --keep OFF -y"),
        [json!({"history": null, "max_history": 5000})]
    );
    assert!(tool.json("history orders").is_empty());
}

fn a_busy_queue_shows_its_rates_lateness_and_consumers(site: &Site) {
    let tool = &site.tool;
    site.send(message("late").at(SystemTime::now() - 2 * HOUR));
    site.receive().postpone(HOUR).unwrap();
    let idle = tool.json("queues --interval 0s").remove(0);
    assert!(idle["oldest_unfinished"].as_f64().unwrap() > 7199.0);
    assert_eq!(
        json!([idle["oldest_ready"], idle["per_second"], idle["consumers"]]),
        json!([null, null, []])
    );
    assert!(tool.run("stats orders --full").ok().ends_with("No consumer is running.\n"));

    let (consumer, is_over) = (site.service.consumer().concurrency(3), AtomicBool::new(false));
    let seen = thread::scope(|scope| {
        scope.spawn(|| consumer.run(|_| Ok::<_, Failure>(())));
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                site.send(message("x"));
                thread::sleep(Duration::from_millis(5));
            }
            consumer.stop(HOUR);
        });
        let seen = scope.spawn(|| {
            let flows = |look: &Value| {
                ["sent", "acknowledged"].map(|name| look["per_second"][name].as_f64() > Some(0.0))
            };
            let is_busy =
                |look: &Value| flows(look) == [true; 2] && look["consumers"][0]["concurrency"] == 3;
            wait_until(|| is_busy(&tool.json("queues --interval 200ms")[0]));

            let mut command = tool.command(BINARY);
            command.args(["watch", "orders", "--json", "--interval", "200ms", "--count", "300"]);
            let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| is_busy(&serde_json::from_str(&line.unwrap()).unwrap())));
            drop(lines);
            assert!(child.wait().unwrap().success());
            tool.run("queues --interval 0s").ok()
        });
        (seen.join(), is_over.store(true, Relaxed)).0
    });
    let table = seen.unwrap();
    let row = Vec::from_iter(table.lines().last().unwrap().split_whitespace());
    assert!(row[8].starts_with("2h") && row[9] == "1", "{table}");
}
