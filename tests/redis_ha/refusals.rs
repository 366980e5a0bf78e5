//! Servers that refuse for now or for good, and those that may lose keys.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use super::*;

/// A server that answers `PING`, and any other command with `reply`.
fn mock(reply: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (mut requests, mut parser) = (BufReader::new(&client), redis::Parser::new());
            while let Ok(request) = parser.parse_value(&mut requests) {
                let is_ping = format!("{request:?}").contains("PING");
                let _ = (&client).write_all(if is_ping { "+PONG\r\n" } else { &reply }.as_bytes());
            }
        }
    });
    address.to_string()
}

#[test]
#[ignore = "needs redis-server"]
fn a_busy_server_is_tried_again() {
    let server = Server::start("lua-time-limit 1");
    let mut script = server.connection().unwrap();
    let endless = redis::cmd("EVAL").arg(("while true do end", 0)).get_packed_command();
    script.send_packed_command(&endless).unwrap();
    wait_until(|| server.try_run_line::<()>("PING").is_err());

    let url = server.tcp_url("") + "/1";
    assert_fails(builder().store_timeout(SECOND).connect_redis(&url, "q"), Unreachable, "BUSY");
    let patient = thread::spawn(|| builder().store_timeout(LIMIT).connect_redis(url, "q"));
    thread::sleep(100 * MILLI);
    server.run_line::<()>("SCRIPT KILL");
    round_trip(&patient.join().unwrap().unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_with_too_many_clients_is_tried_again() {
    let server = Server::start("user app on >s3cret ~* &* +@all");
    let mut operator = server.connection().unwrap();
    let mut allow =
        |clients| redis::cmd("CONFIG").arg(("SET", "maxclients", clients)).exec(&mut operator);
    allow(1).unwrap();

    let url = server.tcp_url("app:s3cret@");
    let result = builder().store_timeout(SECOND).connect_redis(&url, "q");
    assert_fails(result, Unreachable, "max number of clients");
    let patient = thread::spawn(|| builder().store_timeout(LIMIT).connect_redis(url, "q"));
    thread::sleep(100 * MILLI);
    allow(100).unwrap();
    round_trip(&patient.join().unwrap().unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn a_login_is_that_user_or_an_error() {
    let server =
        Server::start(&format!("user bob on nopass {RIGHTS}\nuser ann on >s3cret/#% {RIGHTS}"));
    let connect = |login| builder().connect_redis(server.tcp_url(login), "q");
    let _bob = connect("bob@").unwrap();
    let _ann = builder()
        .redis_login("ann", "s3cret/#%")
        .connect_redis(server.tcp_url("bob@"), "q")
        .unwrap();
    let clients = server.run_line::<String>("CLIENT LIST");
    assert!(clients.contains("user=bob") && clients.contains("user=ann"), "{clients}");

    assert_fails(connect("ann@"), PermissionDenied, "WRONGPASS");
    assert_fails(connect("nobody@"), PermissionDenied, "WRONGPASS");
    assert_fails(connect(":s3cret@"), PermissionDenied, "without any password");
    let result = builder().redis_replicas(1).connect_redis(server.tcp_url("bob@"), "q");
    assert_fails(result, PermissionDenied, "wait");
}

#[test]
#[ignore = "needs redis-server"]
fn a_query_that_is_ignored_gives_a_warning_unless_it_changes_nothing() {
    let server = Server::start("user app on >s3cret ~* &* +@all");
    let warnings_of = |url: String| {
        let (sender, warnings) = mpsc::channel();
        let builder = builder().redis_on_warning(move |text| sender.send(text.to_owned()).unwrap());
        builder.connect_redis(url, "q").unwrap();
        String::from_iter(warnings.try_iter())
    };
    let connect = |login, rest| warnings_of(server.tcp_url(login) + rest);
    for (rest, cause) in [
        ("?ssl=true", "`rediss://`"),
        ("/1?protocol=3&TLS=1", "`rediss://`"),
        ("?tls", "`rediss://`"),
        ("?db=3", "/database"),
        ("/2?database=3", "/database"),
        ("?password=s3cret", "user:password@"),
        ("?user=app&pass=s3cret", "user:password@"),
        ("?username=app", "user:password@"),
    ] {
        let warnings = connect("", rest);
        assert!(warnings.contains(cause) && !warnings.contains("s3cret"), "{rest}: {warnings}");
    }
    for rest in ["?ssl=False&tls=0", "?ssl=&db=&password=", "?db=0&user=default", "/3?db=3&other=1"]
    {
        assert_eq!(connect("", rest), "");
    }
    assert_eq!(connect("app:s3cret@", "?username=app&password=s3cret"), "");

    let socket = |query| warnings_of(server.url() + query);
    assert_eq!(socket("?db=3&user=app&pass=s3cret"), "");
    assert!(socket("?password=s3cret").contains("?user=...&pass=..."));
}

#[test]
fn an_old_server_or_another_program_is_refused() {
    let connect =
        |login, reply| builder().connect_redis(format!("redis://{login}{}", mock(reply)), "q");
    let info = "redis_version:6.0.16\r\n";
    assert_fails(
        connect("", format!("${}\r\n{info}\r\n", info.len())),
        Other,
        "needs 6.2 or later",
    );
    let http = "HTTP/1.1 400 Bad Request\r\n\r\n";
    assert_fails(connect("", http.to_owned()), Other, "does not answer as Redis does");
    let echo = "-ERR unknown command 'AUTH', with args beginning with: 's3cret'\r\n";
    assert_fails(connect(":s3cret@", echo.to_owned()), Other, "unknown command 'AUTH'");
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_may_evict_keys_gives_a_warning() {
    let server = Server::start("");
    for (memory, policy, expected) in [
        ("1gb", "noeviction", None),
        ("0", "allkeys-lru", None),
        ("1gb", "allkeys-lru", Some("messages are then lost")),
        ("1gb", "volatile-lru", Some("take effect twice")),
    ] {
        server.run_line::<()>(&format!("CONFIG SET maxmemory {memory}"));
        server.run_line::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
        let (sender, warnings) = mpsc::channel();
        let builder = builder().redis_on_warning(move |text| sender.send(text.to_owned()).unwrap());
        builder.connect_redis(server.tcp_url(""), "q").unwrap();
        match (warnings.try_recv().ok(), expected) {
            (Some(text), Some(harm)) => {
                assert!(text.contains(harm) && text.contains(policy), "{text}")
            }
            (warning, expected) => assert_eq!(warning.as_deref(), expected),
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_warning_goes_to_standard_error_by_default() {
    if let Ok(url) = std::env::var("TICKWHEEL_TEST_EVICTING") {
        return drop(builder().connect_redis(url, "q").unwrap());
    }
    let server = Server::start("maxmemory 1gb\nmaxmemory-policy allkeys-lru");
    let mut child = Command::new(std::env::current_exe().unwrap());
    child
        .args(["--ignored", "standard_error_by_default"])
        .env("TICKWHEEL_TEST_EVICTING", server.tcp_url(""));
    let text = String::from_utf8(child.output().unwrap().stderr).unwrap();
    assert!(text.contains("tickwheel: warning:") && text.contains("noeviction"), "{text}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_queue_is_opened_used_and_dropped_inside_a_tokio_task() {
    let (server, cluster) = (Server::start(""), cluster::Cluster::start(0, ""));
    let sentinel = sentinel::monitor(&server, 2, "");
    let [plain, sentinel_url, node] =
        [&server, &sentinel, &cluster.primaries[0]].map(|server| server.tcp_url(""));
    let task = tokio::spawn(async move {
        round_trip(&builder().connect_redis(plain, "q").unwrap());
        round_trip(&builder().connect_redis_sentinel(&[sentinel_url], "main", "q").unwrap());
        round_trip(&builder().connect_redis_cluster(&[node], "q").unwrap());
    });
    task.await.unwrap();
    // No thread is left behind with a connection.
    wait_until(|| server.subscribers() + cluster.primaries[0].subscribers() == 0);
    wait_until(|| sentinel.info("connected_clients") == "1");
}
