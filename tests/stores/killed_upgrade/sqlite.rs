//! Kills a process while it upgrades a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use rusqlite::Connection;
use rusqlite::types::Value;
use testkit::child::{self, Child};
use testkit::{Queue, Site, counts, drain, message};

use crate::fixtures;

const FORMAT_1: &[u8] = include_bytes!("../../fixtures/format-1.db");
const FORMAT_3: &[u8] = include_bytes!("../../fixtures/format-3.db");
const ROUNDS: u64 = 16;

/// Adds the columns of format 4.
fn send_plain(queue: &Queue) {
    queue.send(message("new").header("h", "v")).unwrap();
}

/// Adds the annex too.
fn send_to_a_group(queue: &Queue) {
    queue.send(message("new").group("g")).unwrap();
}

#[test]
fn from_format_1() {
    kill_upgrades(FORMAT_1, |_| {}, send_plain);
}

#[test]
fn from_format_1_with_the_annex() {
    kill_upgrades(FORMAT_1, |_| {}, send_to_a_group);
}

#[test]
fn from_format_3() {
    kill_upgrades(FORMAT_3, |_| {}, send_plain);
}

#[test]
fn from_format_3_with_the_annex() {
    kill_upgrades(FORMAT_3, |_| {}, send_to_a_group);
}

#[test]
fn the_annex_alone() {
    kill_upgrades(FORMAT_3, send_plain, send_to_a_group);
}

/// The clock stands still, so each run stores the same.
fn open(path: &Path, name: &str) -> Queue {
    let site = Site::memory();
    site.clock.set_system_time(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    site.builder().open_sqlite(path, name).unwrap()
}

/// The child's part. The system kills it in the write that passes byte `limit` of any file.
fn upgrade_up_to(limit: u64, path: &Path, upgrade: fn(&Queue)) {
    let queue = open(path, "new");
    let (limit, pid) = (format!("--fsize={limit}"), format!("--pid={}", process::id()));
    assert!(Command::new("prlimit").args(["--core=0", &limit, &pid]).status().unwrap().success());
    child::report("open");
    upgrade(&queue);
    child::report("sent");
}

/// The format, the schema, and the rows of each table.
fn contents(path: &Path) -> BTreeMap<String, Vec<Vec<Value>>> {
    let connection = Connection::open(path).unwrap();
    let rows = |table: &str| -> Vec<Vec<Value>> {
        let mut statement = connection.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let columns = statement.column_count();
        let rows = statement.query_map([], |row| (0..columns).map(|at| row.get(at)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    };
    assert_eq!(rows("pragma_integrity_check"), [[Value::Text("ok".into())]]);
    let sql = "SELECT group_concat(name, ' ') FROM sqlite_master WHERE type = 'table'";
    let tables: String = connection.query_row(sql, [], |row| row.get(0)).unwrap();
    let tables = tables.split(' ').chain(["sqlite_master", "pragma_user_version"]);
    tables.map(|table| (table.to_owned(), rows(table))).collect()
}

/// `prepare` and then `upgrade` are given a queue that the fixture lacks.
fn kill_upgrades(fixture: &[u8], prepare: fn(&Queue), upgrade: fn(&Queue)) {
    if let Some((path, limit)) = child::role() {
        return upgrade_up_to(limit, &path, upgrade);
    }
    let folder = tempfile::tempdir().unwrap();
    let (start, end) = (folder.path().join("start"), folder.path().join("end"));
    fs::write(&start, fixture).unwrap();
    prepare(&open(&start, "new"));
    fs::copy(&start, &end).unwrap();
    upgrade(&open(&end, "new"));
    let (before, after) = (contents(&start), contents(&end));
    assert!(before["sqlite_master"].len() < after["sqlite_master"].len());
    for table in ["messages", "dead_letters"] {
        assert!(before[table].iter().all(|old| after[table].iter().any(|it| it.starts_with(old))));
    }

    let stretch = fs::metadata(&end).unwrap().len() / ROUNDS;
    let (mut rng, mut endings) = (fastrand::Rng::with_seed(19), BTreeSet::new());
    for round in 0..ROUNDS + 4 {
        // Each stretch of the file has a kill at a random byte. The last rounds end at a random time.
        let (path, is_timed) = (folder.path().join(round.to_string()), round >= ROUNDS);
        let limit = if is_timed { 1 << 30 } else { round * stretch + rng.u64(1..stretch) };
        fs::copy(&start, &path).unwrap();
        let mut child = Child::start(&path, limit);
        assert_eq!(child.reports().next().as_deref(), Some("open"));
        let was_confirmed = if is_timed {
            thread::sleep(Duration::from_micros(rng.u64(..5000)));
            false
        } else {
            child.reports().count() == 1
        };
        drop(child);
        let has_log = fs::metadata(path.with_file_name(format!("{round}-wal")))
            .is_ok_and(|log| log.len() > 0);

        // The queue is the first to meet what the kill left.
        drop(open(&path, "new"));
        let found = contents(&path);
        assert!(found == after || (found == before && !was_confirmed), "round {round}");
        if endings.insert((found == after, has_log)) {
            if found == before {
                upgrade(&open(&path, "new"));
                assert!(contents(&path) == after, "round {round}");
            }
            assert_whole(fixture, &path);
        }
    }
    // Some kills came within the commit, and some between it and the end of the checkpoint.
    assert!(endings.contains(&(false, true)) && endings.contains(&(true, true)), "{endings:?}");
}

fn assert_whole(fixture: &[u8], path: &Path) {
    if fixture == FORMAT_1 {
        assert_eq!(counts(&open(path, "callbacks")), [0, 0, 0, 5]);
        let orders = open(path, "orders");
        assert_eq!((counts(&orders), drain(&orders)), ([3, 1, 1, 0], vec!["expiring".to_owned()]));
    } else {
        fixtures::assert_whole_with_series(|builder, name| {
            builder.open_sqlite(path, name).unwrap()
        });
    }
}
