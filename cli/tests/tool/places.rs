//! The forms of `--store`, and the passwords in them.

use std::fs;
use std::process::Command;

use testkit::redis::Server;
use testkit::{postgres, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Store};

use crate::site::{Tool, message};

#[track_caller]
fn round_trip(tool: &Tool, options: &str) {
    tool.run(&format!("send orders text --create{options}")).ok();
    assert_eq!(tool.column(&format!("queues{options}"), "name"), ["orders"]);
    assert_eq!(tool.column(&format!("list orders{options}"), "payload"), ["text"]);
}

#[test]
fn what_only_looks_like_a_url_is_no_file_and_is_not_quoted() {
    for (place, cause) in [
        ("mysql://app:s3cret@db.invalid/shop", "starts with redis://"),
        ("redis:/:s3cret@db.invalid", "starts with redis://"),
        ("\"redis://:s3cret@db.invalid\"", "starts with redis://"),
        ("app:s3cret@db.invalid", "starts with redis://"),
        ("db.invalid:6379", "starts with redis://"),
        ("host=db.invalid password=s3cret", "starts with redis://"),
        ("sqlite://shop.db", "a SQLite file's path"),
        ("redis://:s3cret/x@db.invalid", "%2F"),
        ("postgres://app:s3cret/x@db.invalid", "%2F"),
        ("redis+cluster://:s3cret/x@db.invalid", "%2F"),
        ("redis+sentinel://:s3cret@db.invalid", "/service"),
        ("redis+sentinel://db.invalid/main?password=s3cret", "sentinel_password"),
        ("", "TICKWHEEL_STORE"),
    ] {
        let tool = Tool::at(place);
        tool.run("send orders text --create").fails(2, cause);
        assert_eq!(fs::read_dir(&tool.folder).unwrap().count(), 0);
    }
}

#[test]
fn help_and_errors_show_no_password() {
    let url = "redis://:s3cret@db.invalid";
    let tool = Tool::at(url);
    for command in ["--help", "stats --help", "help relay", "completions bash", "completions fish"]
    {
        let text = tool.run(command).ok();
        assert!(text.contains("store") && !text.contains("s3cret"), "{text}");
    }
    tool.run("send orders text --create --store shop.db").ok();
    for (arguments, code) in [
        ("URL stats", 2),
        ("queues URL", 2),
        ("queues --json=URL", 2),
        ("show orders URL", 2),
        ("stats URL --store shop.db", 3),
    ] {
        tool.run(&arguments.replace("URL", url)).fails(code, "<hidden>");
    }
}

#[test]
fn a_file_of_another_kind_is_a_failure() {
    let tool = Tool::at("notes.txt");
    fs::write(tool.folder.path().join("notes.txt"), "not a database at all").unwrap();
    tool.run("queues").fails(1, "notes.txt");
}

#[test]
#[ignore = "needs redis-server"]
fn a_refused_password_and_an_absent_server_are_failures() {
    let mut server = Server::start("user app on >other +@all ~* &*");
    let tool = Tool::at(&server.tcp_url("app:s3cret@"));
    tool.run("queues").fails(1, "127.0.0.1");
    server.kill();
    tool.run("stats orders --timeout 50ms").fails(1, "127.0.0.1");
}

#[test]
#[ignore = "needs redis-server"]
fn sentinel_leads_to_the_primary_with_a_login_for_each() {
    let primary = Server::start("user app on >s3cret/@ +@all ~* &*");
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port);
    let sentinel = Server::sentinel(&format!("{monitor}\nuser watcher on >other +@all &*"));
    let url = format!("redis+sentinel://app:s3cret%2F%40@127.0.0.1:{}/main/2", sentinel.port);
    round_trip(&Tool::at(&url), "");
    assert_eq!(Tool::at(&format!("{}/2", primary.tcp_url(""))).column("queues", "ready"), [1]);

    let as_watcher = |password| {
        Tool::at(&format!("{url}?sentinel_username=watcher&sentinel_password={password}"))
    };
    as_watcher("other").run("stats orders").ok();
    as_watcher("s3cret").run("stats orders --timeout 200ms").fails(1, "");
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_is_entered_by_any_of_its_nodes() {
    let (node, mut gone) = (Server::start("cluster-enabled yes"), Server::start(""));
    node.run_line::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until(|| node.run_line::<String>("CLUSTER INFO").contains("state:ok"));
    gone.kill();
    let url = format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", gone.port, node.port);
    round_trip(&Tool::at(&url), "");
}

/// Makes `ca.crt`, and `leaf.crt` for 127.0.0.1, with their keys.
fn make_certificates(tool: &Tool) -> String {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-subj /CN=leaf -keyout leaf.key -out leaf.crt -CA ca.crt -CAkey ca.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in ["-subj /CN=ca -keyout ca.key -out ca.crt", leaf] {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&tool.folder).args(new.split(' ')).args(rest.split_whitespace());
        assert!(openssl.output().expect("install openssl").status.success());
    }
    tool.folder.path().display().to_string()
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn redis_is_reached_over_tls_with_a_client_certificate() {
    let mut tool = Tool::at("");
    let folder = make_certificates(&tool);
    let server = Server::start(&format!(
        "port 0\ntls-port PORT\ntls-ca-cert-file {folder}/ca.crt
         tls-cert-file {folder}/leaf.crt\ntls-key-file {folder}/leaf.key"
    ));
    tool.place = format!("rediss://127.0.0.1:{}", server.port);
    tool.run("queues").fails(1, "certificate");
    tool.run("queues --redis-cert leaf.crt").fails(2, "go together");
    round_trip(&tool, " --redis-ca ca.crt --redis-cert leaf.crt --redis-key leaf.key");
}

#[test]
#[ignore = "needs postgresql and openssl"]
fn postgres_is_reached_over_tls() {
    let mut tool = Tool::at("");
    let folder = make_certificates(&tool);
    let mut server = postgres::Server::create("-c fsync=off -c ssl=on");
    let data = server.folder.join("data");
    let owner = fs::metadata(&data).unwrap();
    for (from, to) in [("leaf.crt", "server.crt"), ("leaf.key", "server.key")] {
        use std::os::unix::fs::{MetadataExt, chown};
        fs::copy(format!("{folder}/{from}"), data.join(to)).unwrap();
        chown(data.join(to), Some(owner.uid()), None).unwrap();
    }
    server.restart();
    tool.place = format!("{}?sslmode=verify-full", server.tcp_url("postgres:s3cret"));
    tool.run("queues").fails(1, "certificate");
    tool.place += "&sslrootcert=ca.crt";
    assert!(tool.json("queues").is_empty());
    round_trip(&tool, "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schema_of_0_2_is_migrated_only_by_migrate_or_by_what_that_prints() {
    for prints in [false, true] {
        let database = testkit::postgres::Database::create();
        let (session, tool) = (database.session(), Tool::at(&database.url));
        session.run(include_str!("../../../migrations/postgres/1.sql"));
        session.run("SELECT tickwheel.send('orders', '42')");
        tool.run("stats orders").fails(1, "`tickwheel migrate`");

        let sql = tool.run("migrate --print").ok();
        assert_eq!(session.run("SELECT tickwheel.version()"), "1");
        if prints {
            session.run(&sql);
        } else {
            assert_eq!(tool.run("migrate").ok(), "the schema is up to date\n");
        }
        assert_eq!(tool.column("stats orders", "ready"), [1]);
    }
}

#[test]
fn a_file_has_no_migration_to_run_or_to_print() {
    let tool = Tool::at("shop.db");
    tool.run("migrate").fails(3, "no such file");
    tool.run("send orders 42 --create").ok();
    assert!(tool.run("migrate").ok().starts_with("nothing to do"));
    tool.run("migrate --print").fails(2, "only PostgreSQL");
    assert_eq!(Tool::at("").run("migrate --print").ok(), tickwheel::queue::POSTGRES_SCHEMA);
}

#[test]
fn an_application_s_own_file_is_opened_and_its_data_left_alone() {
    let tool = Tool::at("app.db");
    let path = tool.folder.path().join("app.db");
    let mut app = rusqlite::Connection::open(&path).unwrap();
    app.execute_batch("CREATE TABLE messages (text); PRAGMA user_version = 77").unwrap();
    let store = Store::builder().sqlite_in_app_file().open_sqlite(&path).unwrap();
    let orders = DelayQueue::builder(Wheel::global()).open(&store, "orders").unwrap();
    let transaction = app.transaction().unwrap();
    transaction.execute("INSERT INTO messages VALUES ('ours')", []).unwrap();
    orders.within(&transaction).send(message("close it").key("k")).unwrap();
    transaction.commit().unwrap();

    assert_eq!(tool.column("show --key k", "payload"), ["close it"]);
    for command in
        ["history orders --keep 1d", "limit orders --at-once 2", "send mail text --create"]
    {
        tool.run(command).ok();
    }
    assert_eq!(tool.column("queues --interval 0s", "name"), ["mail", "orders"]);
    tool.run("move orders --to own.db --yes").ok();
    tool.run("move orders --store own.db --to app.db --yes").ok();
    assert_eq!(orders.recv().unwrap().payload(), b"close it");

    let sql = "SELECT group_concat(name) || (SELECT text FROM messages) || (SELECT * FROM pragma_user_version)
        FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'tickwheel%' AND name NOT LIKE 'sqlite%'";
    assert_eq!(app.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap(), "messagesours77");
}
