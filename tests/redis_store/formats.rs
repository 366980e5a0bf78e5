//! A process of 0.2 beside a new one, and what the keys hold.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use redis::{FromRedisValue, ToRedisArgs, Value};
use testkit::{HOUR, SECOND, assert_nothing, counts, dead, drain, message, take};
use tickwheel::Backoff;
use tickwheel::queue::{Limit, Message, MessageId, Store};

use super::*;

/// Makes the calls of tickwheel 0.2, with that release's script.
struct Old<'a> {
    server: &'a Server,
    serial: Cell<u64>,
}

impl<'a> Old<'a> {
    const RECEIPT: u64 = 7;

    fn new(server: &'a Server) -> Self {
        Self { server, serial: Cell::new(0) }
    }

    /// The step's reply, or the format that the script refuses.
    fn run(&self, newcomers: u32, step: impl ToRedisArgs) -> Result<Vec<Value>, u32> {
        let keys =
            "meta waiting leased expiring by_age payloads details keyed dead series receipt:0";
        let keys = Vec::from_iter(keys.split(' ').map(|key| format!("tickwheel:{{q}}:{key}")));
        let settings = ("tickwheel:{q}:news", 60_000, "", 0, "", 10_000, 0, "9 0 0", 60_000);
        self.serial.set(self.serial.get() + 1);
        let mut command = redis::cmd("EVAL");
        command.arg((include_str!("../fixtures/redis-script-0.2.lua"), keys.len(), keys));
        command.arg((self.serial.get(), newcomers, settings, step));
        let reply: Vec<Value> = command.query(&mut self.server.connection().unwrap()).unwrap();
        let first = read::<Vec<Value>>(&reply[2]).remove(0);
        if read::<String>(&reply[0]) == "done" { Ok(read(&first)) } else { Err(read(&first)) }
    }

    fn send(&self, text: &str) -> Result<(), u32> {
        let terms = [&[1, 0][..], &0f64.to_be_bytes(), &(-1f64).to_be_bytes(), &[0, 0]].concat();
        self.run(1, ("insert", 2, terms, text)).map(drop)
    }

    /// The id and the payload.
    fn take(&self) -> Result<(String, String), u32> {
        let records: Vec<Value> = read(&self.run(0, ("claim", 2, 1, Self::RECEIPT))?[0]);
        let record: Vec<Value> = read(&records[0]);
        Ok((read(&record[0]), read(&record[3])))
    }

    fn ack(&self, id: &str) -> Result<(), u32> {
        self.run(0, ("ack", 2, id, Self::RECEIPT)).map(|remarks| assert_eq!(remarks, []))
    }

    fn retry(&self, id: &str) {
        self.run(0, ("act", 9, "id", id, Self::RECEIPT, ("H", "return", 0, 0, "", "old"))).unwrap();
    }
}

fn read<R: FromRedisValue>(value: &Value) -> R {
    R::from_redis_value(value.clone()).unwrap()
}

fn version(server: &Server) -> u32 {
    server.run_line("HGET tickwheel:{q}:meta version")
}

/// The queue's keys without their prefix, but for the memos, and what each holds.
fn contents(server: &Server) -> BTreeMap<String, Vec<u8>> {
    let keys = server.run_line::<Vec<String>>("KEYS *").into_iter();
    let entry = |key: String| (key.replace("tickwheel:{q}:", ""), server.run(&["DUMP", &key]));
    keys.map(entry).filter(|(name, _)| !name.contains(':')).collect()
}

fn keys(server: &Server) -> Vec<String> {
    contents(server).into_keys().collect()
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_of_0_2_shares_a_queue_that_has_stories_and_loses_none() {
    let server = Server::start("");
    let builder = builder().retry(Backoff::ladder([Duration::ZERO; 5])).history(Duration::ZERO);
    let (old, new) = (Old::new(&server), builder.connect_redis(server.url(), "q").unwrap());
    old.send("from 0.2").unwrap();
    let delivery = take(&new);
    assert_eq!((delivery.sent_at(), delivery.first_due()), (None, None));
    delivery.ack().unwrap();

    new.send(message("displaced").key("k")).unwrap();
    let displaced = take(&new);
    let id = new.debounce(message("new").key("k")).unwrap().id;
    displaced.ack().and(new.limit(Limit::new())).and(new.limit_group("g", Limit::new())).unwrap();
    let sent = new.get(id).unwrap().unwrap().sent_at();
    take(&new).with_error("first").retry().unwrap();
    old.retry(&old.take().unwrap().0);
    take(&new).with_error("third").retry().unwrap();
    let info = new.get_key("k").unwrap().unwrap();
    let failures = Vec::from_iter(info.failures().iter().map(|it| (it.attempt(), it.error())));
    assert_eq!((failures, info.sent_at()), (vec![(1, Some("first")), (3, Some("third"))], sent));
    assert_eq!((new.stats().unwrap().retrying, version(&server)), (1, 1));

    old.ack(&old.take().unwrap().0).unwrap();
    new.send(message("later").after(HOUR)).unwrap();
    let stats = new.stats().unwrap();
    assert_eq!((stats.retrying, stats.oldest_unfinished), (0, None));
    assert_eq!((new.purge(), keys(&server)), (Ok(1), vec!["meta".to_owned()]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_of_0_2_changes_nothing_once_a_queue_has_what_it_could_not_honour() {
    const HOLD: Limit = Limit::new().at_once(9);
    let uses: [fn(&Server, &Queue); 6] = [
        |_, queue| _ = queue.send(message("x").group("g").after(HOUR)).unwrap(),
        |_, queue| _ = queue.send(message("x").chain("c").after(HOUR)).unwrap(),
        |_, queue| queue.limit(HOLD).unwrap(),
        |_, queue| queue.limit_groups(HOLD).unwrap(),
        |_, queue| queue.limit_group("g", HOLD).unwrap(),
        |server, _| _ = builder().history(HOUR).connect_redis(server.url(), "q").unwrap(),
    ];
    let server = Server::start("");
    for first_use in uses {
        server.run_line::<()>("FLUSHALL");
        let (old, new) = (Old::new(&server), connect(&server));
        old.send("leased").and(old.send("ready")).unwrap();
        let (leased, _) = old.take().unwrap();
        first_use(&server, &new);
        // These would have asked for format 3.
        new.pause().and(new.resume()).unwrap();

        let before = contents(&server);
        assert_eq!([old.send("x"), old.take().map(drop), old.ack(&leased)], [Err(4); 3]);
        assert_eq!(contents(&server), before);
        assert_eq!((drain(&new), counts(&new)[2]), (vec!["ready".to_owned()], 1));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_plain_message_has_no_details_and_still_knows_when_it_was_sent() {
    let server = Server::start("");
    let queue = connect(&server);
    let before = SystemTime::now() - MILLI;
    queue.send(message("plain")).unwrap();
    assert_eq!(keys(&server), ["meta", "payloads", "waiting"]);

    // Ids run ahead of a clock that has been set back.
    server.run_line::<()>("HINCRBY tickwheel:{q}:meta last_id 3600000000");
    queue.send(message("ahead")).unwrap();
    for delivery in [take(&queue), take(&queue)] {
        assert!((before..SystemTime::now()).contains(&delivery.sent_at().unwrap()));
        assert_eq!(delivery.sent_at(), Some(delivery.due()));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn groups_chains_and_a_history_leave_no_key_behind() {
    let server = Server::start("");
    let queue = builder().history(HOUR).connect_redis(server.url(), "q").unwrap();
    queue.limit_groups(Limit::new().at_once(1)).unwrap();
    let tied = |n: u32| {
        message(n).key(n.to_string()).group((n % 3).to_string()).chain((n % 2).to_string())
    };
    let ids: Vec<MessageId> = (0..12).map(|n| queue.send(tied(n)).unwrap()).collect();
    take(&queue).ack().and(take(&queue).reject()).unwrap();
    let held = [take(&queue), take(&queue)];
    assert_nothing(&queue);
    let [retried, postponed] = held;
    retried.retry_after(HOUR).and(postponed.postpone(SECOND * 600)).unwrap();
    queue.cancel(ids[11]).and(queue.resend_dead(dead(&queue)[0].id())).unwrap();
    assert_eq!(queue.purge(), Ok(10));
    assert_eq!(keys(&server), ["details", "finished", "finished_keys", "meta", "payloads"]);

    let queue = builder().history(Duration::ZERO).connect_redis(server.url(), "q").unwrap();
    assert_nothing(&queue);
    assert_eq!(keys(&server), ["meta"]);
}

#[test]
#[ignore = "needs redis-server"]
fn an_import_keeps_stories_and_turns_and_raises_the_format_only_if_it_must() {
    let server = Server::start("");
    let open =
        |store: &Store| DelayQueue::<Vec<u8>>::builder(&Wheel::new()).open(store, "q").unwrap();
    let (source, target) = (open(&Store::memory()), open(&Store::open(server.url()).unwrap()));
    let fail = |message: Message<Vec<u8>>| {
        source.send(message).unwrap();
        source.recv().unwrap().with_error("7 :\0 é").retry_after(Duration::ZERO).unwrap();
        source.recv().unwrap().retry_after(HOUR).unwrap();
    };
    fail(Message::new(vec![0xff]).key("k"));
    let before = source.get_key("k").unwrap().unwrap();
    source.move_to(&target, SECOND, |_| {}).unwrap();
    let after = target.get_key("k").unwrap().unwrap();
    assert_eq!((after.failures(), after.sent_at()), (before.failures(), before.sent_at()));
    assert_eq!((after.first_due(), after.attempts()), (before.first_due(), 2));
    assert!(version(&server) < 4 && target.stats().unwrap().retrying == 1);

    fail(Message::new(Vec::new()).chain("c"));
    source.send(Message::new(Vec::new()).chain("c")).unwrap();
    source.move_to(&target, SECOND, |_| {}).unwrap();
    assert!(target.try_recv().unwrap().is_none());
    assert_eq!((target.stats().unwrap().held, version(&server)), (1, 4));
}
