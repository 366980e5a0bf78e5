//! What only SQLite does under load, and its formats.

use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use rusqlite::Connection;
use testkit::{Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{Limit, Recurrence, SqliteSync};

use super::*;

struct File {
    site: Site,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl File {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { site: Site::memory(), path: folder.path().join("queues.db"), _folder: folder }
    }

    fn open(&self, name: &str, set: impl FnOnce(Builder) -> Builder) -> Queue {
        set(self.site.builder().sqlite_sync(SqliteSync::Normal))
            .open_sqlite(&self.path, name)
            .unwrap()
    }

    fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    fn number(&self, sql: &str) -> i64 {
        self.sql().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    fn of_the_first_format() -> Self {
        let file = Self::new();
        fs::write(&file.path, include_bytes!("../fixtures/format-1.db")).unwrap();
        file.site.clock.set_system_time(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        file
    }
}

#[test]
fn a_call_leaves_a_backlog_or_a_lower_bound_to_others() {
    let file = File::new();
    let queue = file.open("q", |builder| builder.lease(HOUR));
    queue.send(message("held")).unwrap();
    let held = take(&queue);
    assert!(
        queue
            .send_batch((0..3000).map(|n| message(n).time_to_live(SECOND)))
            .iter()
            .all(Result::is_ok)
    );
    file.site.clock.advance(SECOND);
    held.ack().and(queue.send(message("x")).map_err(Into::into)).unwrap();
    assert!(file.number("SELECT count(*) FROM dead_letters") <= 2);
    assert_eq!(counts(&queue), [0, 1, 0, 3000]);
    drop(queue);

    let queue = file.open("q", |builder| builder.max_dead(10));
    take(&queue).reject().unwrap();
    assert!(file.number("SELECT count(*) FROM dead_letters") > 2900);
    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([0, 0, 0, 10], 2991));
}

#[test]
fn a_group_goes_on_after_its_held_messages_were_deleted_by_hand() {
    let file = File::new();
    let queue = file.open("q", |builder| builder);
    queue.limit_groups(Limit::new().at_once(0)).unwrap();
    queue.send(message("deleted").group("a")).unwrap();
    assert_nothing(&queue);
    file.sql().execute_batch("DELETE FROM messages").unwrap();

    queue.limit_groups(Limit::new()).unwrap();
    assert_nothing(&queue);
    queue.send(message("next").group("a")).unwrap();
    assert_eq!(drain(&queue), ["next"]);
}

#[test]
fn a_history_that_was_deleted_by_hand_has_all_its_room_again() {
    let file = File::new();
    let queue = file.open("q", |builder| builder.history(HOUR).max_history(3));
    let end = |count| (0..count).for_each(|n| _ = queue.cancel(queue.send(message(n)).unwrap()));
    end(3);
    file.sql().execute_batch("DELETE FROM finished").unwrap();
    drop(file.open("q", |builder| builder.guest().max_history(2)));
    queue.stats().unwrap();
    end(2);
    assert_eq!(queue.list_history(None, 9).unwrap().items.len(), 2);
}

#[test]
fn a_receive_whose_answer_takes_longer_than_the_lease_returns() {
    let file = File::new();
    let queue = file.open("q", |builder| builder.lease(SECOND));
    queue.send(message("x")).unwrap();
    let (mut receive, sql) = (Task::new(queue.recv_async()), file.sql());
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(receive.poll().is_pending());
    file.site.clock.advance(HOUR);
    drop(sql);
    queue.stats().unwrap();
    assert!(receive.poll().is_ready());
}

#[test]
fn a_receiver_notices_a_guest_s_message_within_a_second() {
    let file = File::new();
    let owner = file.open("q", |builder| builder);
    let receiver = Task::waiting(&owner, owner.recv_async());
    file.open("q", Builder::guest).send(message("x")).unwrap();
    file.site.clock.advance(SECOND);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
fn the_owner_and_a_guest_each_see_the_other_s_messages_expire() {
    let file = File::new();
    let (owner, guest) = (file.open("q", |builder| builder), file.open("q", Builder::guest));
    for (dead, sender, watcher) in [(1, &guest, &owner), (2, &owner, &guest)] {
        assert_eq!(counts(watcher), [0, 0, 0, dead - 1]);
        sender.send(message("x").time_to_live(SECOND)).unwrap();
        file.site.clock.advance(SECOND);
        assert_eq!(counts(watcher), [0, 0, 0, dead]);
    }
}

#[test]
fn a_guest_that_looks_leaves_a_file_of_format_1_as_it_is() {
    let file = File::of_the_first_format();
    file.site.clock.advance(HOUR);
    let guest = file.open("orders", Builder::guest);
    assert_eq!(
        (counts(&guest), guest.list_leased(None, 9).unwrap().items.len()),
        ([1, 3, 1, 0], 1)
    );
    assert!(
        guest.get_key("order-1").unwrap().is_some()
            && guest.list_series(None, 9).unwrap().items.is_empty()
    );
    assert_eq!(dead(&file.open("callbacks", Builder::guest)).len(), 5);
    drop(guest);
    assert!(fs::read(&file.path).unwrap() == include_bytes!("../fixtures/format-1.db"));
    assert_eq!(fs::read_dir(file.path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn the_first_change_upgrades_a_file_and_there_is_a_way_back() {
    let file = File::of_the_first_format();
    let (orders, callbacks) =
        (file.open("orders", |builder| builder), file.open("callbacks", |builder| builder));
    assert_eq!((counts(&orders), file.number("PRAGMA user_version")), ([3, 1, 1, 0], 1));
    orders.send(message("x").header("h", "v")).unwrap();
    callbacks.send(message("y")).unwrap();
    assert_eq!((counts(&callbacks), file.number("PRAGMA user_version")), ([0, 1, 0, 5], 3));
    drop((orders, callbacks));

    let manual = include_str!("../../docs/sqlite.md");
    assert!(manual.contains(include_str!("../../src/queue/store/sqlite/format-3.sql")));
    let (_, way_back) = include_str!("../../docs/upgrade.md").split_once("shop.db \"").unwrap();
    file.sql().execute_batch(way_back.split('"').next().unwrap()).unwrap();
    assert_eq!(file.number("PRAGMA user_version"), 1);
    let orders = file.open("orders", |builder| builder);
    let again = orders.recv_batch(9).unwrap();
    let again = Vec::from_iter(again.iter().map(|it| (it.payload().as_str(), it.header("h"))));
    assert_eq!(again, [("expiring", None), ("x", Some("v"))]);
}

#[test]
fn a_file_of_format_3_opens_whole_and_has_the_schema_of_a_new_one() {
    let (file, new) = (File::new(), File::new());
    fs::write(&file.path, include_bytes!("../fixtures/format-3.db")).unwrap();
    new.open("q", |builder| builder).pause().unwrap();
    let schema = |file: &File| {
        let sql = "SELECT user_version, group_concat(sql, ';') FROM pragma_user_version,
                   (SELECT sql FROM sqlite_master WHERE name != 'messages_by_age' ORDER BY name)";
        file.sql().query_row(sql, [], |row| <(i32, String)>::try_from(row)).unwrap()
    };
    assert_eq!(schema(&file), schema(&new));
    fixtures::assert_whole_with_series(|builder, name| {
        builder.open_sqlite(&file.path, name).unwrap()
    });
}

#[test]
fn a_file_of_format_4_opens_whole() {
    let own: &[u8] = include_bytes!("../fixtures/format-4.db");
    for fixture in [own, include_bytes!("../fixtures/format-4-app-file.db")] {
        let file = File::new();
        fs::write(&file.path, fixture).unwrap();
        assert_eq!(file.number("PRAGMA user_version"), if fixture == own { 4 } else { 0 });
        fixtures::assert_whole_with_groups(|builder, name| {
            builder.open_sqlite(&file.path, name).unwrap()
        });
    }
}

#[test]
fn a_lapsed_lease_of_format_1_is_left_to_a_receiver() {
    let file = File::of_the_first_format();
    file.site.clock.advance(60 * SECOND);
    let queue = file.open("orders", |builder| builder);
    assert!(queue.get_key("order-1").unwrap().unwrap().leased_until().is_some());
    assert!(drain(&queue).contains(&"leased".to_owned()));
}

#[test]
fn the_default_bound_leaves_the_dead_letters_that_format_1_kept_above_it() {
    let file = File::new();
    drop(file.open("q", |builder| builder));
    let fill = "WITH RECURSIVE n(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 100500)
                INSERT INTO dead_letters SELECT n, 1, n, 'rejected', 0, 0, 1, NULL, NULL, NULL, '' FROM n;
                UPDATE queues SET dead = 100500, last_id = 100500, last_death = 100500";
    file.sql().execute_batch(fill).unwrap();
    let queue = file.open("q", |builder| builder);
    queue.send(message("x")).unwrap();
    take(&queue).reject().unwrap();
    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([0, 0, 0, 100_500], 1));
}

/// A process without the feature `cron`, or without that zone, is in the same position.
#[test]
fn a_process_that_cannot_read_a_calendar_neither_loses_nor_ends_its_series() {
    let (file, minute) = (File::new(), 60 * SECOND);
    let (queue, start) = (file.open("q", |builder| builder), file.site.clock.system_time());
    let set_schedule = |text| file.sql().execute("UPDATE series SET schedule = ?", [text]).unwrap();
    queue.recur("k", "x".into(), Recurrence::every(minute)).unwrap();
    set_schedule("cron * * * * * Nowhere/Else");
    file.site.clock.advance(minute);
    take(&queue).ack().unwrap();
    for _ in 0..3 {
        assert_nothing(&queue);
        file.site.clock.advance(minute);
    }
    assert_eq!(set_schedule("every 1m"), 1);
    assert_eq!(take(&queue).slot(), Some(start + 2 * minute));
}

#[cfg(feature = "cron")]
#[test]
fn a_stored_calendar_that_would_now_be_refused_keeps_its_slots() {
    let (file, minute) = (File::new(), 60 * SECOND);
    let midnight = std::time::UNIX_EPOCH + 20_000 * 24 * HOUR;
    file.site.clock.set_system_time(midnight);
    let queue = file.open("q", |builder| builder);
    queue.recur("k", "x".into(), Recurrence::every(minute)).unwrap();
    file.sql().execute("UPDATE series SET schedule = 'cron 0 12 * * ? *'", []).unwrap();
    for slot in [minute, 12 * minute, 72 * minute] {
        file.site
            .clock
            .advance((midnight + slot).duration_since(file.site.clock.system_time()).unwrap());
        let delivery = take(&queue);
        assert_eq!((delivery.slot(), delivery.ack()), (Some(midnight + slot), Ok(())));
    }
}

#[test]
fn the_log_starts_over_though_sqlite_s_own_checkpoints_are_off() {
    let file = File::new();
    let queue = file.open("q", |builder| builder);
    for _ in 0..30 {
        queue.cancel(queue.send(message("x".repeat(1 << 20))).unwrap()).unwrap();
    }
    assert!(fs::metadata(file.path.with_extension("db-wal")).unwrap().len() < 11 << 20);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "mounts a small disk of its own, which needs `unshare` and user namespaces"]
fn sends_fail_before_the_disk_is_too_full_to_drain() {
    use tickwheel::queue::{QueueError, StoreErrorKind};

    use testkit::child::{self, Child};

    let mut file = File::new();
    let Some((disk, _)) = child::role() else {
        let (mut command, folder) =
            (std::process::Command::new("unshare"), file.path.parent().unwrap());
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(folder).arg(std::env::current_exe().unwrap());
        let mut child = Child::start_with(command, folder, 0);
        return assert_eq!(child.reports().next().as_deref(), Some("passed"));
    };
    file.path = disk.join("queues.db");
    let queue = file.open("q", |builder| builder);
    for (size, batch) in [(4000, 1), (100, 1000), (500_000, 1), (4000, 1000)] {
        let mut sent = 0;
        for batch in [batch, 1] {
            let send = || queue.send_batch((0..batch).map(|_| message("x".repeat(size))));
            let refusal = std::iter::repeat_with(send).flatten().find_map(|result| {
                sent += u64::from(result.is_ok());
                result.err().map(QueueError::from)
            });
            assert!(
                matches!(refusal, Some(QueueError::Store(error)) if error.kind() == StoreErrorKind::OutOfSpace)
            );
        }
        assert!(sent * size as u64 > 3 << 20, "only {sent} of {size} bytes were taken");
        take(&queue).reject().unwrap();
        let mut acked = 0;
        while acked < sent / 2 {
            acked += queue
                .ack_batch(queue.recv_batch(1000).unwrap())
                .into_iter()
                .map(Result::unwrap)
                .count() as u64;
        }
        assert_eq!((queue.purge(), queue.purge_dead()), (Ok(sent - acked - 1), Ok(1)));
    }
    child::report("passed");
}
