//! Wrong paths, wrong files, failing disks and damaged records.

use std::fs;

use testkit::{HOUR, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::StoreErrorKind::{self, NewerFormat, NotAQueue, NotFound, Other};
use tickwheel::queue::{DeadReason, MAX_KEY_LEN, MAX_PAYLOAD_LEN, QueueError, Store};

use crate::site::{Site, assert_fails};

/// Asserts that opening fails, and leaves the file and its folder as they were.
#[track_caller]
fn assert_refused(site: &Site, kind: StoreErrorKind, cause: &str) {
    let look = || (fs::read(&site.path).ok(), fs::read_dir(&site.folder).unwrap().count());
    let before = look();
    assert_fails(site.try_open("q"), kind, cause);
    assert_fails(site.try_open("q"), kind, site.path.to_str().unwrap());
    assert!(look() == before, "the file or its folder has changed");
}

#[test]
fn a_newer_format_is_refused() {
    let site = Site::new();
    site.open().send(message("x")).unwrap();
    site.sql().pragma_update(None, "user_version", 2).unwrap();
    assert_refused(&site, NewerFormat, "format 2");
}

#[test]
fn an_upgrade_by_a_later_release_stops_a_queue_that_is_open() {
    let site = Site::new();
    let queue = site.open();
    queue.send(message("before")).unwrap();
    site.sql().pragma_update(None, "user_version", 99).unwrap();
    assert_fails(queue.send(message("after")), NewerFormat, "format 99");
    assert_fails(queue.try_recv(), NewerFormat, "format 99");
}

#[test]
fn another_kind_of_file_is_refused() {
    for contents in ["\n", "id,name\n", &"long text ".repeat(1000)] {
        let site = Site::new();
        fs::write(&site.path, contents).unwrap();
        assert_refused(&site, NotAQueue, "another kind of file");
    }
}

#[test]
fn another_program_s_database_is_refused() {
    let in_wal_mode = "PRAGMA journal_mode = WAL; CREATE TABLE t (x); PRAGMA user_version = 1";
    for sql in ["CREATE TABLE messages (text)", "PRAGMA application_id = 7", in_wal_mode] {
        let site = Site::new();
        site.sql().execute_batch(sql).unwrap();
        assert_refused(&site, NotAQueue, "another program's database");
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    let site = Site::new();
    site.open().send(message("x")).unwrap();
    fs::File::options().write(true).open(&site.path).unwrap().set_len(6000).unwrap();
    assert_refused(&site, NotAQueue, "damaged");
}

#[test]
fn spaces_around_an_address_count_only_if_a_file_has_them() {
    let site = Site::new();
    site.open().send(message("x")).unwrap();
    let typed = format!("{} \n", site.path.display());
    assert_eq!(Store::open(&typed).unwrap().queues().unwrap(), ["q"]);
    site.builder().open_sqlite(&typed, "other").unwrap();
    assert_eq!(Store::open(&typed).unwrap().queues().unwrap(), ["other"]);
}

#[test]
fn an_empty_file_is_taken() {
    let site = Site::new();
    fs::write(&site.path, "").unwrap();
    site.open().send(message("x")).unwrap();
    assert_eq!(drain(&site.open()), ["x"]);
}

#[test]
fn a_path_or_a_name_that_cannot_be_used_is_refused() {
    let mut site = Site::new();
    for (path, name) in [("", "q"), (":memory:", "q"), (site.path.to_str().unwrap(), "")] {
        let result = site.builder().open_sqlite(path, name);
        assert!(matches!(result, Err(QueueError::InvalidArgument(_))), "{result:?}");
    }
    let uri = format!("file:{}?mode=memory", site.path.display());
    assert_fails(site.builder().open_sqlite(uri, "q"), NotFound, "the folder does not exist");

    site.path = site.folder.path().join("missing/queues.db");
    assert_refused(&site, NotFound, "the folder does not exist");
    site.path = site.folder.path().to_owned();
    assert_refused(&site, NotAQueue, "a folder");
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_only_folder_or_file_is_refused() {
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    // Root overrides permissions by a capability, which this thread alone gives up.
    let mut own = capabilities(None).unwrap();
    own.effective.remove(CapabilitySet::DAC_OVERRIDE);
    set_capabilities(None, own).unwrap();

    let site = Site::new();
    let assert_refused_with = |path: &std::path::Path, mode| {
        let before = fs::metadata(path).unwrap().permissions();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        assert_refused(&site, StoreErrorKind::PermissionDenied, "read-only");
        fs::set_permissions(path, before).unwrap();
    };
    assert_refused_with(site.folder.path(), 0o555);
    site.open().send(message("x")).unwrap();
    assert_refused_with(site.folder.path(), 0o555);
    assert_refused_with(&site.path, 0o444);
    assert_refused_with(&site.folder.path().join("queues.db-lock-1"), 0o444);
    assert_eq!(drain(&site.open()), ["x"]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "mounts a small disk of its own, which needs `unshare` and user namespaces"]
fn a_full_disk_is_an_error_and_loses_nothing() {
    use StoreErrorKind::OutOfSpace;

    use testkit::child::{self, Child};

    let mut site = Site::new();
    let Some((disk, _)) = child::role() else {
        let mut command = std::process::Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(site.folder.path()).arg(std::env::current_exe().unwrap());
        let mut child = Child::start_with(command, site.folder.path(), 0);
        return assert_eq!(child.reports().next().as_deref(), Some("passed"));
    };
    site.path = disk.join("queues.db");
    let ballast = disk.join("ballast");
    let fill = || fs::write(&ballast, vec![1; 3 << 20]).unwrap_err();
    let free = || fs::remove_file(&ballast).unwrap();
    fill();
    assert_fails(site.try_open("q"), OutOfSpace, "the disk is full");
    free();

    drop(site.open());
    let queue = site.open();
    assert!((0..10).all(|n| queue.send(message(n)).is_ok()));
    fill();
    let refused = queue.send(message("during").key("k")).unwrap_err();
    assert_fails(Err::<(), _>(refused.clone()), OutOfSpace, "the disk is full");
    assert_eq!(counts(&queue), [0, 10, 0, 0]);
    assert_eq!(take(&queue).ack(), Ok(()));
    free();
    assert_eq!(drain(&queue).len(), 9);
    queue.send(refused.into_message()).unwrap();

    // The two sends pile up behind a first call, and share a commit in which only one can fit.
    let sql = site.sql();
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    let texts = ["first".to_owned(), "x".repeat(4 << 20), "small".to_owned()];
    let mut sends = texts.map(|text| testkit::Task::new(queue.send_async(message(text))));
    assert!(sends.iter_mut().all(|send| send.poll().is_pending()));
    drop(sql);
    assert_eq!(sends.map(|send| send.finish().is_ok()), [true, false, true]);

    drop(queue);
    site.assert_sound();
    assert_eq!(drain(&site.open()), ["during", "first", "small"]);
    child::report("passed");
}

#[test]
fn a_failed_write_can_be_sent_again_with_its_key() {
    let site = Site::new();
    let (queue, sql) = (site.open(), site.sql());
    assert_eq!(counts(&queue), [0; 4]);
    // The last write of the transaction fails, when the message is already in its table.
    let fault =
        "CREATE TRIGGER fault BEFORE UPDATE ON queues BEGIN SELECT raise(FAIL, 'worn out'); END";
    sql.execute_batch(fault).unwrap();
    let refused = queue.send(message("x").key("k").after(HOUR)).unwrap_err();
    assert_fails(Err::<(), _>(refused.clone()), Other, "worn out");
    assert_fails(queue.send(message("ready")), Other, "worn out");
    sql.execute_batch("DROP TRIGGER fault").unwrap();

    queue.send(refused.into_message()).unwrap();
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
    site.clock.advance(HOUR);
    assert_eq!(drain(&queue), ["x"]);
}

#[test]
fn a_payload_or_a_key_over_the_limit_is_refused() {
    let site = Site::new();
    let queue = site.open();
    let refusal = |message| QueueError::from(queue.send(message).unwrap_err());
    let (payload, key) = (MAX_PAYLOAD_LEN + 1, MAX_KEY_LEN + 1);
    assert_eq!(refusal(message("x".repeat(payload))), QueueError::PayloadTooLarge(payload));
    assert_eq!(refusal(message("x").key("k".repeat(key))), QueueError::InvalidKey(key));
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
fn a_damaged_record_is_set_aside_and_the_rest_flow_on() {
    let site = Site::new();
    let largest = "x".repeat(MAX_PAYLOAD_LEN);
    let ids = site.open().send_batch([&largest, "damaged", "small"].map(message));
    let damage = "UPDATE messages SET payload = x'66ff00fe', key = x'6bff', attempts = 'many',
                  expires = 'later', last_error = 7 WHERE payload = CAST('damaged' AS BLOB)";
    assert_eq!(site.sql().execute(damage, []), Ok(1));

    let queue = site.open();
    let mut watch = queue.watch_dead();
    assert!(drain(&queue) == [&largest, "small"]);
    let letter = watch.try_recv().unwrap().unwrap();
    assert_eq!((Ok(letter.id()), letter.reason()), (ids[1].clone(), DeadReason::Undecodable));
    assert_eq!(letter.undecoded(), Some(&b"f\xff\0\xfe"[..]));
    assert!(letter.last_error().unwrap().contains("utf-8"), "{letter:?}");

    // Sent again, it keeps its bytes for a program that can read them.
    queue.resend_dead(letter.id()).unwrap().unwrap();
    assert_nothing(&queue);
    assert_eq!(dead(&queue)[0].undecoded(), letter.undecoded());
}

#[test]
fn the_log_stays_short_while_large_messages_go_into_the_history() {
    let site = Site::new();
    let queue = site.builder().history(HOUR).open_sqlite(&site.path, "q").unwrap();
    let ids = [(); 16].map(|()| queue.send(message("x".repeat(1 << 20))).unwrap());
    assert!(ids.into_iter().all(|id| queue.cancel(id).is_ok()));
    let log = fs::metadata(site.folder.path().join("queues.db-wal")).unwrap().len();
    assert!(log < 10 << 20, "{log} bytes");
}

#[test]
fn a_batch_of_large_messages_is_cut_short() {
    let site = Site::new();
    let queue = site.open();
    let half = "x".repeat(MAX_PAYLOAD_LEN / 2);
    assert!(queue.send_batch([&half, &half, "small"].map(message)).iter().all(Result::is_ok));
    let batch = queue.recv_batch(3).unwrap();
    assert_eq!((batch.len(), take(&queue).payload().as_str()), (2, "small"));
}
