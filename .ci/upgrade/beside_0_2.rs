//! Release 0.2, in a process of its own, beside today's library.

use tickwheel::queue::Limit;

use super::*;

const ROOMY: Limit = Limit::new().at_once(9);

/// What 0.2 would not honour. Each is given the queue "orders" and its store.
const FIRST_USES: [fn(&Queue, &Store); 6] = [
    |new, _| _ = new.send(message("x").group("g").after(HOUR)).unwrap(),
    |new, _| _ = new.send(message("x").chain("c").after(HOUR)).unwrap(),
    |new, _| new.limit(ROOMY).unwrap(),
    |new, _| new.limit_groups(ROOMY).unwrap(),
    |new, _| new.limit_group("g", ROOMY).unwrap(),
    |_, store| _ = builder().history(HOUR).open(store, "orders").unwrap(),
];

/// Uses what is new and shuts nobody out. It leaves "a", which has failed once, and then "b".
fn use_what_0_2_can_ignore(new: &Queue) {
    new.send(message("b")).unwrap();
    let displaced = take(new);
    new.debounce(message("b").after(HOUR)).unwrap();
    displaced.ack().unwrap();
    new.send(message("handled")).unwrap();
    new.consumer().until_idle().run(|_| Ok(())).unwrap();
    new.send(message("a").header("h", "v")).unwrap();
    take(new).with_error("503").retry_after(Duration::ZERO).unwrap();
}

/// `contents` gives all that the store holds of messages.
fn only_that_queue_is_refused<C: PartialEq>(
    address: &str,
    first_use: fn(&Queue, &Store),
    contents: impl Fn() -> C,
) {
    let mut old = Old::open_brief(RELEASE_0_2, address);
    let mut other = Old::open(RELEASE_0_2, "other", address);
    let store = Store::builder().timeout(LIMIT).open(address).unwrap();
    let new = builder().open(&store, "orders").unwrap();
    use_what_0_2_can_ignore(&new);
    assert_eq!([old.ask("take"), old.ask("send c")], ["a 2", "done"]);
    first_use(&new, &store);

    let (before, open) = (contents(), format!("open orders {address}"));
    for line in ["ack", "take", "send d", "cancel b", "purge", "counts", &open] {
        assert_eq!(old.ask(line), "NewerFormat", "{line}");
    }
    assert!(contents() == before);
    assert_eq!([other.ask("send e"), other.ask("take"), other.ask("ack")], ["done", "e 1", "done"]);
    assert_eq!(old.ask(&format!("open other {address}")), "done");

    assert_eq!(new.reschedule_key("b", Duration::ZERO), Ok(Outcome::Done));
    assert_eq!(finish(&new, 3), ["a 3", "b 1", "c 1"]);
}

#[test]
fn redis_refuses_it_the_queue_that_it_would_not_honour() {
    for first_use in FIRST_USES {
        let server = Server::start("");
        only_that_queue_is_refused(&server.url(), first_use, || contents(&server));
    }
}

#[test]
fn postgres_refuses_it_the_queue_that_it_would_not_honour() {
    for first_use in FIRST_USES {
        let database = testkit::postgres::Database::create();
        let rows = "SELECT array_agg(m ORDER BY id) FROM tickwheel.messages m";
        only_that_queue_is_refused(&database.url, first_use, || database.session().run(rows));
    }
}

#[test]
fn it_can_take_a_file_back_until_that_has_what_it_would_not_honour() {
    for first_use in FIRST_USES {
        let place = Place::sqlite();
        let file = &place.address();
        use_what_0_2_can_ignore(&open(builder(), file, "orders"));
        let mut old = Old::open(RELEASE_0_2, "orders", file);
        assert_eq!([old.ask("take"), old.ask("ack"), old.ask("send c")], ["a 2", "done", "done"]);
        drop(old);

        let mut other = Old::open(RELEASE_0_2, "other", file);
        let store = Store::open(file).unwrap();
        let new = builder().open(&store, "orders").unwrap();
        assert_eq!(new.stats().unwrap().retrying, 0);
        first_use(&new, &store);
        assert_eq!(other.ask("send d"), "NewerFormat");
        assert_eq!(Old::start(RELEASE_0_2).ask(&format!("open third {file}")), "NewerFormat");

        assert_eq!(new.reschedule_key("b", Duration::ZERO), Ok(Outcome::Done));
        assert_eq!(finish(&new, 2), ["b 1", "c 1"]);
    }
}
