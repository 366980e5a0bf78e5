//! URLs, passwords, names and the format of the keys.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::{Duration, UNIX_EPOCH};

use testkit::{HOUR, Task, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, MessageState};

use super::*;

#[test]
fn a_bad_url_or_name_is_explained_without_the_password() {
    // Were any of these accepted, it would lead here.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let here = listener.local_addr().unwrap();
    for (url, cause) in [
        (String::new(), "must start with `redis://`"),
        (format!(":s3cret@{here}"), "must start with `redis://`"),
        (format!("http://:s3cret@{here}"), "did not parse"),
        (format!("redis://:s3cret@{here}/one"), "database"),
        (format!("redis://{here}#s3cret@{here}"), "%23"),
        (format!("redis://:s3cret@{here}/s3cret@{here}"), "%2F"),
        ("redis+unix:///:s3cret@/no/such/socket".to_owned(), "?user="),
        #[cfg(not(feature = "redis-tls"))]
        (format!("rediss://:s3cret@{here}"), "TLS"),
    ] {
        let error = builder().connect_redis(&url, "q").unwrap_err();
        assert!(matches!(error, QueueError::InvalidArgument(_)), "{url}: {error}");
        assert!(error.to_string().contains(cause), "{url}: {error}");
        assert!(!format!("{error:?}").contains("s3cret"), "{url}: {error:?}");
    }
    for name in [String::new(), "x".repeat(256)] {
        let error = builder().connect_redis(format!("redis://{here}"), &name).unwrap_err();
        assert!(error.to_string().contains("1 to 255 bytes"), "{error}");
    }
}

#[test]
fn a_server_that_is_missing_or_silent_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for url in [
        format!("redis+unix://{}/none?pass=s3cret", folder.path().display()),
        format!("redis://:s3cret@{}", silent.local_addr().unwrap()),
    ] {
        let result = builder().connect_redis(url, "q");
        assert!(!format!("{result:?}").contains("s3cret"), "{result:?}");
        assert_eq!(kind(result), StoreErrorKind::Unreachable);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_is_checked_and_never_shown() {
    let server = Server::start("requirepass s3cret/@");
    for login in ["", ":s3cret@", "nobody:s3cret%2F%40@"] {
        let result = builder().connect_redis(server.tcp_url(login), "q");
        assert!(!format!("{result:?}").contains("s3cret"), "{result:?}");
        assert_eq!(kind(result), StoreErrorKind::PermissionDenied);
    }
    let url = format!(" {}/3?protocol=resp3\n", server.tcp_url(":s3cret%2F%40@"));
    let queue = builder().connect_redis(url.replace("redis:", "Redis:"), "q").unwrap();
    queue.send(message("x")).unwrap();
    assert!(!format!("{queue:?} {:?} {:?}", take(&queue), queue.watch_dead()).contains("s3cret"));
}

#[test]
#[ignore = "needs redis-server"]
fn the_rights_that_the_manual_lists_are_enough() {
    let server = Server::start("");
    let user = "ACL SETUSER app on >pw ~tickwheel:* &tickwheel:* \
                +@scripting +@pubsub +@hash +@sortedset +@string +ping +select +time";
    server.run::<()>(&Vec::from_iter(user.split_whitespace()));
    let queue = builder().connect_redis(server.tcp_url("app:pw@") + "/1", "q").unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    wait_until(|| server.subscribers() == 1);
    queue.send(message("x").key("k").time_to_live(HOUR)).unwrap();
    receiver.finish().unwrap().reject().unwrap();
    assert_eq!(queue.purge_dead(), Ok(1));
    assert_eq!(server.run::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[test]
#[ignore = "needs redis-server"]
fn each_name_is_a_queue_of_its_own_in_one_cluster_slot() {
    // A node with no slots, which serves to compute them.
    let bus = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let node = Server::start(&format!("cluster-enabled yes\ncluster-port {bus}"));
    let error = builder().connect_redis(node.url(), "q").unwrap_err();
    assert!(error.to_string().contains("cluster"), "{error}");

    let server = Server::start("");
    let names = ["q", "Q", "}", "{}", "%7D", "a}:b{", "q}:meta", "*", " ", "订单\0\n"];
    let mut known = BTreeSet::new();
    let queues = names.map(|name| {
        let queue = builder().connect_redis(server.url(), name).unwrap();
        queue.send(message(name).key("k").time_to_live(HOUR)).unwrap();
        let keys = server.run::<Vec<String>>(&["KEYS", "*"]).into_iter();
        let new = keys.filter(|key| known.insert(key.clone()));
        let slots =
            BTreeSet::from_iter(new.map(|key| node.run::<u16>(&["CLUSTER", "KEYSLOT", &key])));
        assert_eq!(slots.len(), 1, "{name:?}");
        queue
    });
    for (name, queue) in names.iter().zip(queues) {
        assert_eq!(drain(&queue), [*name]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_newer_format_or_foreign_keys_are_refused_and_left_alone() {
    let server = Server::start("");
    let connected = connect(&server);
    server.run::<()>(&["HSET", "tickwheel:{q}:meta", "version", "2"]);
    server.run::<()>(&["HSET", "tickwheel:{odd}:meta", "version", "mine"]);
    server.run::<()>(&["SET", "tickwheel:{taken}:meta", "mine"]);

    let open = |name| kind(builder().connect_redis(server.url(), name));
    assert_eq!(open("q"), StoreErrorKind::NewerFormat);
    assert_eq!(kind(connected.send(message("x"))), StoreErrorKind::NewerFormat);
    assert_eq!([open("odd"), open("taken")], [StoreErrorKind::NotAQueue; 2]);
    assert_eq!(server.run::<u32>(&["DBSIZE"]), 3);
}

/// Every later release must read these keys, which are as docs/redis-reference.md describes format 1.
#[test]
#[ignore = "needs redis-server"]
fn the_keys_of_format_1_are_read() {
    let server = Server::start("");
    let fill = r#"
        local function put(kind, key, ...) redis.call(kind, 'tickwheel:{q}:' .. key, ...) end
        local plain, keyed, leased, dead =
          '1700000000000001', '1700000000000002', '1700000000000003', '1700000000000004'
        put('HSET', 'meta', 'version', 1, 'last_id', dead, 'last_dead', 8, 'dead_dropped', 7)
        put('HSET', 'payloads', plain, 'plain', keyed, 'keyed', leased, 'leased', dead, 'dead')
        put('ZADD', 'waiting', 1700000000000, plain, 9000000000000, keyed)
        put('ZADD', 'expiring', 9000000060000, keyed)
        put('ZADD', 'leased', 9000000000000, leased)
        put('ZADD', 'dead', 8, dead)
        put('HSET', 'keyed', 'k', keyed)
        put('HSET', 'details',
          keyed, cmsgpack.pack({ key = 'k', ttl = 60000, expires = 9000000060000 }),
          leased, cmsgpack.pack({ attempts = 2, due = 1700000000000, error = 'busy' }),
          dead, cmsgpack.pack({ attempts = 3, reason = 'out of attempts', died = 1700000005000 }))
    "#;
    server.run::<()>(&["EVAL", fill, "0"]);
    let queue = connect(&server);
    let time = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);

    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([1, 1, 1, 1], 7));
    assert_eq!(queue.get_key("k").unwrap().unwrap().due(), time(9_000_000_000));
    let leased = queue.get("1700000000000003".parse().unwrap()).unwrap().unwrap();
    assert_eq!((leased.state(), leased.attempts()), (MessageState::Leased, 2));
    assert_eq!(leased.last_error(), Some("busy"));
    let letter = dead(&queue).remove(0);
    assert_eq!(
        (letter.reason(), letter.died_at()),
        (DeadReason::OutOfAttempts, time(1_700_000_005))
    );
    assert_eq!(drain(&queue), ["plain"]);
}
