//! Release 0.1, in a process of its own, beside today's library.

mod traffic;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use testkit::redis::Server;
use tickwheel::queue::{DelayQueue, Delivery, Message, Outcome, QueueError, Recurrence};

use self::traffic::{LIMIT, MESSAGES, builder};

type Queue = DelayQueue<String>;

/// The program of `old.rs`.
struct Old(Child);

impl Old {
    fn start() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_old"));
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn open(name: &str, store: &str) -> Self {
        let mut old = Self::start();
        assert_eq!(old.ask(&format!("open {name} {store}")), "done");
        old
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn answer(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.answer()
    }
}

impl Drop for Old {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn message(text: &str) -> Message<String> {
    Message::new(text.to_owned()).key(text)
}

fn take(queue: &Queue) -> Delivery<String> {
    queue.recv_timeout(LIMIT).unwrap().expect("a message comes")
}

fn on_redis() -> (Server, Old, Queue) {
    let server = Server::start("");
    let (old, new) = (Old::open("orders", &server.url()), builder());
    let new = new.connect_redis(server.url(), "orders").unwrap();
    (server, old, new)
}

#[test]
fn both_releases_work_one_redis_queue_and_each_message_is_acknowledged_once() {
    let (_server, mut old, new) = on_redis();
    old.tell("traffic");
    let by_new = traffic::run(&new, "new");
    let by_old = Vec::from_iter(old.answer().split(' ').map(str::to_owned));
    println!("acknowledged: {} by the old, {} by the new", by_old.len(), by_new.len());
    assert!(by_old.iter().any(|name| name.starts_with("new")));
    assert!(by_new.iter().any(|name| name.starts_with("old")));

    let names = |side| (0..MESSAGES).map(move |n| format!("{side}-{n}"));
    let mut sent = Vec::from_iter(names("old").chain(names("new")));
    let mut acked = [by_old, by_new].concat();
    sent.sort();
    acked.sort();
    assert_eq!(acked, sent);
    assert_eq!(old.ask("counts"), "[0, 0, 0, 0]");
}

#[test]
fn each_release_honours_the_other_s_keys_retries_and_lapses() {
    let (_server, mut old, new) = on_redis();
    assert_eq!(old.ask("send a"), "done");
    assert!(matches!(new.send(message("a")).unwrap_err().reason(), QueueError::Duplicate(_)));
    assert_eq!(new.cancel_key("a"), Ok(Outcome::Done));
    new.send(message("b")).unwrap();
    assert!(old.ask("send b").starts_with("Duplicate"));

    assert_eq!(old.ask("take"), "b 1");
    let lapsing = take(&new);
    assert_eq!((lapsing.attempt(), old.ask("ack").as_str()), (2, "LeaseLost"));
    assert_eq!(old.ask("take"), "b 3");
    assert_eq!(lapsing.ack(), Err(QueueError::LeaseLost));
    assert_eq!(old.ask("retry"), "done");
    take(&new).retry().unwrap();
    assert_eq!([old.ask("take"), old.ask("ack"), old.ask("cancel b")], ["b 5", "done", "Unknown"]);
}

#[test]
fn a_header_a_series_or_a_pause_shuts_the_old_process_out_and_it_damages_nothing() {
    let first_uses: [fn(&Queue); 3] = [
        |new| _ = new.send(message("x").header("h", "v").after(LIMIT)).unwrap(),
        |new| _ = new.recur("x", "x".into(), Recurrence::every(LIMIT)).unwrap(),
        |new| new.pause().unwrap(),
    ];
    for first_use in first_uses {
        let (server, mut old, new) = on_redis();
        assert_eq!(
            [old.ask("send a"), old.ask("take"), old.ask("send b")],
            ["done", "a 1", "done"]
        );
        first_use(&new);

        let contents = || {
            let keys = server.run::<Vec<String>>(&["KEYS", "*"]).into_iter();
            BTreeMap::from_iter(keys.map(|key| (server.run::<Vec<u8>>(&["DUMP", &key]), key)))
        };
        let (before, open) = (contents(), format!("open orders {}", server.url()));
        for line in ["ack", "take", "send c", "cancel b", "purge", "counts", &open] {
            assert_eq!(old.ask(line), "NewerFormat", "{line}");
        }
        assert_eq!(contents(), before);

        new.resume().unwrap();
        let mut rest = [(); 2].map(|()| {
            let delivery = take(&new);
            let seen = (delivery.payload().clone(), delivery.attempt());
            delivery.ack().map(|()| seen).unwrap()
        });
        rest.sort();
        assert_eq!(rest, [("a".into(), 2), ("b".into(), 1)]);
    }
}

/// Runs the manual's way back, which is the block of shell that starts with `program`.
fn go_back(program: &str, address: &str, folder: &std::path::Path) -> String {
    let mut blocks = include_str!("../../docs/upgrade.md").split("```sh\n");
    let block = blocks.find(|block| block.starts_with(program)).unwrap();
    let script = block.split("```").next().unwrap().replacen(program, address, 1);
    let output = Command::new("sh").args(["-c", &script]).current_dir(folder).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Uses all that is new, goes back, works the queue with the release, and upgrades again.
fn there_and_back(store: &str, open: impl Fn() -> Queue, go_back: impl Fn() -> String) {
    let new = open();
    new.send(message("leased").header("h", "v")).unwrap();
    std::mem::forget(take(&new));
    new.send(message("kept").header("h", "v").after(LIMIT)).unwrap();
    new.recur("series", "x".into(), Recurrence::every(LIMIT)).unwrap();
    new.pause().unwrap();
    drop(new);
    assert!(go_back().contains("end every series first"));
    assert_eq!(Old::start().ask(&format!("open orders {store}")), "NewerFormat");

    assert_eq!(open().revoke_key("series"), Ok(true));
    go_back();
    let mut old = Old::open("orders", store);
    assert_eq!([old.ask("take"), old.ask("ack")], ["leased 2", "done"]);
    assert_eq!([old.ask("send old"), old.ask("counts")], ["done", "[1, 1, 0, 0]"]);
    drop(old);

    let new = open();
    assert_eq!(take(&new).ack(), Ok(()));
    assert_eq!(new.reschedule_key("kept", Duration::ZERO), Ok(Outcome::Done));
    assert_eq!(take(&new).header("h"), Some("v"));
}

#[test]
fn redis_has_a_way_back() {
    let server = Server::start("");
    there_and_back(
        &server.url(),
        || builder().connect_redis(server.url(), "orders").unwrap(),
        || go_back("redis-cli", "redis-cli -s socket", server.socket().parent().unwrap()),
    );
}

#[test]
fn sqlite_has_a_way_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    there_and_back(
        file.to_str().unwrap(),
        || builder().open_sqlite(&file, "orders").unwrap(),
        || go_back("sqlite3 -bail", "sqlite3 -bail", folder.path()),
    );
}

#[test]
fn an_old_process_keeps_its_open_queue_when_another_of_the_file_is_upgraded() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    let mut old = Old::open("orders", file.to_str().unwrap());
    assert_eq!(old.ask("send a"), "done");
    builder().open_sqlite(&file, "reports").unwrap().send(message("x")).unwrap();
    assert_eq!([old.ask("take"), old.ask("ack"), old.ask("send b")], ["a 1", "done", "done"]);
    drop(old);

    assert_eq!(Old::start().ask(&format!("open orders {}", file.display())), "NewerFormat");
    assert_eq!(take(&builder().open_sqlite(&file, "orders").unwrap()).payload(), "b");
}
