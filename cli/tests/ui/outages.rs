//! A store that is away, and what the dashboard costs one that is there.

use std::fs;

use testkit::{HOUR, redis};
use tickwheel::Wheel;
use tickwheel::queue::Store;

use crate::dashboard::{Dashboard, ORDERS, Queue};
use crate::site::{Tool, message};

fn orders(address: &str) -> Queue {
    Queue::builder(Wheel::global()).open(&Store::open(address).unwrap(), "orders").unwrap()
}

#[test]
fn it_waits_for_a_file_makes_none_and_follows_a_new_one() {
    let tool = Tool::at("shop.db");
    let (ui, path) = (Dashboard::start(&tool, ""), tool.folder.path().join("shop.db"));
    ui.until("/", "The store is away.").says(&["there is no such file", "Waiting for the store"]);
    assert_eq!(ui.get(ORDERS).status, 503);
    assert!(!path.exists());

    let queue = orders(path.to_str().unwrap());
    assert!(!ui.until("/", "1 queue, all healthy").body.contains("is away"));

    drop(queue);
    for file in fs::read_dir(&tool.folder).unwrap() {
        let file = file.unwrap().path();
        fs::remove_file(&file).or_else(|_| fs::remove_dir_all(&file)).unwrap();
    }
    let queue = orders(path.to_str().unwrap());
    queue.send(message("in the new file").after(HOUR)).unwrap();
    ui.until(ORDERS, "in the new file");
    // Closing the old file has not taken the new one's log with it.
    queue.send(message("and another").after(HOUR)).unwrap();
    assert_eq!(tool.column("stats orders", "delayed"), [2]);
}

#[test]
#[ignore = "needs redis-server"]
fn it_says_that_a_server_is_away_shows_no_password_and_recovers() {
    let mut server =
        redis::Server::start("user app on >s3cret ~* &* +@all\nappendonly yes\nappendfsync always");
    let url = format!("redis+unix://{}?user=app&pass=s3cret", server.socket().display());
    let ui = Dashboard::start(&Tool::at(&url), "--timeout 1s");
    ui.until("/", "This store has no queues yet");
    orders(&url).send(message("kept").after(HOUR)).unwrap();
    let before = ui.until(ORDERS, "Delayed 1");

    server.kill();
    ui.until("/", "The store is away.");
    let during = ui.until(ORDERS, "No list");
    during.says(&["The store is away.", "Delayed 1"]);
    let metrics = ui.get("/metrics").body;
    assert!(metrics.contains("\ntickwheel_store_up 0\n") && !metrics.contains("orders"));

    server.restart();
    let after = ui.wait(ORDERS, |it| it.body.contains("kept") && !it.body.contains("is away"));
    assert!([before, during, after].iter().all(|page| !page.body.contains("s3cret")));
}

#[test]
#[ignore = "needs redis-server"]
fn many_readers_of_one_view_share_its_reads() {
    let server = redis::Server::start("");
    let url = server.tcp_url("");
    orders(&url).send(message("kept").after(HOUR)).unwrap();
    let ui = Dashboard::start(&Tool::at(&url), "");
    let (start, before) = (std::time::Instant::now(), server.calls("evalsha"));
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| (0..30).for_each(|_| _ = ui.get(ORDERS).says(&["kept"])));
        }
    });
    // However slow the machine: a count and a view, of a dozen reads together, in each two seconds.
    let (reads, periods) =
        (server.calls("evalsha") - before, start.elapsed().as_secs() as u32 / 2 + 2);
    assert!((1..15 * periods).contains(&reads), "{reads} reads in {periods} periods");
}
