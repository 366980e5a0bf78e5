//! Release 0.1, in a process of its own, beside today's library.

use std::process::Command;

use super::*;

#[test]
fn a_header_a_series_or_a_pause_shuts_the_old_process_out_and_it_damages_nothing() {
    let first_uses: [fn(&Queue); 3] = [
        |new| _ = new.send(message("x").header("h", "v").after(LIMIT)).unwrap(),
        |new| _ = new.recur("x", "x".into(), Recurrence::every(LIMIT)).unwrap(),
        |new| new.pause().unwrap(),
    ];
    for first_use in first_uses {
        let server = Server::start("");
        let mut old = Old::open_brief(RELEASE_0_1, &server.url());
        let new = open(builder(), &server.url(), "orders");
        assert_eq!(
            [old.ask("send a"), old.ask("take"), old.ask("send b")],
            ["done", "a 1", "done"]
        );
        first_use(&new);

        let (before, open) = (contents(&server), format!("open orders {}", server.url()));
        for line in ["ack", "take", "send c", "cancel b", "purge", "counts", &open] {
            assert_eq!(old.ask(line), "NewerFormat", "{line}");
        }
        assert_eq!(contents(&server), before);

        new.resume().unwrap();
        assert_eq!(finish(&new, 2), ["a 2", "b 1"]);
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
fn there_and_back(store: &str, go_back: impl Fn() -> String) {
    let new = open(brief(), store, "orders");
    let open = || open(builder(), store, "orders");
    new.send(message("leased").header("h", "v")).unwrap();
    std::mem::forget(take(&new));
    new.send(message("kept").header("h", "v").after(LIMIT)).unwrap();
    new.recur("series", "x".into(), Recurrence::every(LIMIT)).unwrap();
    new.pause().unwrap();
    drop(new);
    assert!(go_back().contains("end every series first"));
    assert_eq!(Old::start(RELEASE_0_1).ask(&format!("open orders {store}")), "NewerFormat");

    assert_eq!(open().revoke_key("series"), Ok(true));
    go_back();
    let mut old = Old::open(RELEASE_0_1, "orders", store);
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
    there_and_back(&server.url(), || {
        go_back("redis-cli", "redis-cli -s socket", server.socket().parent().unwrap())
    });
}

#[test]
fn sqlite_has_a_way_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    there_and_back(file.to_str().unwrap(), || {
        go_back("sqlite3 -bail", "sqlite3 -bail", folder.path())
    });
}

#[test]
fn an_old_process_keeps_its_open_queue_when_another_of_the_file_is_upgraded() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    let mut old = Old::open(RELEASE_0_1, "orders", file.to_str().unwrap());
    assert_eq!(old.ask("send a"), "done");
    builder().open_sqlite(&file, "reports").unwrap().send(message("x")).unwrap();
    assert_eq!([old.ask("take"), old.ask("ack"), old.ask("send b")], ["a 1", "done", "done"]);
    drop(old);

    assert_eq!(
        Old::start(RELEASE_0_1).ask(&format!("open orders {}", file.display())),
        "NewerFormat"
    );
    assert_eq!(take(&builder().open_sqlite(&file, "orders").unwrap()).payload(), "b");
}
