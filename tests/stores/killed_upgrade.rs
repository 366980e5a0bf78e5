//! Kills a process while it upgrades a SQLite file.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{self, Command};
use std::{fs, thread};

use rusqlite::Connection;
use rusqlite::types::Value;
use testkit::child::{self, Child};
use testkit::{counts, drain, message};

use super::*;

/// More than the upgrade writes to the log, and than the checkpoint after it writes to the file.
const MAX_BYTES: u64 = 48 << 10;

fn open(path: &Path) -> Queue {
    let site = Site::memory();
    site.clock.set_system_time(std::time::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    site.builder().open_sqlite(path, "orders").unwrap()
}

/// The child's part. The system kills it in the write that passes byte `limit` of any file.
fn upgrade(path: &Path, limit: u64) {
    let queue = open(path);
    let (limit, pid) = (format!("--fsize={limit}"), format!("--pid={}", process::id()));
    assert!(Command::new("prlimit").args(["--core=0", &limit, &pid]).status().unwrap().success());
    child::report("open");
    queue.send(message("new").header("h", "v")).unwrap();
    child::report("sent");
}

/// The format, its count of columns, and all that the fixture's messages and dead letters hold.
fn contents(path: &Path) -> ([Value; 2], Vec<Vec<Value>>) {
    let connection = Connection::open(path).unwrap();
    let rows = |sql: &str, columns: usize| -> Vec<Vec<Value>> {
        let mut statement = connection.prepare(sql).unwrap();
        let rows = statement.query_map([], |row| (0..columns).map(|at| row.get(at)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    };
    let value = |sql| rows(sql, 1).remove(0).remove(0);
    assert_eq!(value("PRAGMA integrity_check"), Value::Text("ok".into()));
    let columns = "SELECT count(*) FROM sqlite_master t, pragma_table_info(t.name)";
    let messages = rows("SELECT * FROM messages WHERE id <= 12", 10);
    let letters = rows("SELECT * FROM dead_letters", 11);
    ([value("PRAGMA user_version"), value(columns)], [messages, letters].concat())
}

#[test]
fn a_kill_at_any_point_leaves_the_file_whole_in_one_format_or_the_other() {
    if let Some((path, limit)) = child::role() {
        return upgrade(&path, limit);
    }
    let folder = tempfile::tempdir().unwrap();
    let copy = |name: &str| {
        let path = folder.path().join(name);
        fs::write(&path, include_bytes!("../fixtures/format-1.db")).map(|()| path).unwrap()
    };
    let (first, stored) = contents(&copy("first"));
    let latest = copy("latest");
    open(&latest).send(message("new")).unwrap();
    let (latest, _) = contents(&latest);

    let (mut rng, mut endings) = (fastrand::Rng::with_seed(19), BTreeSet::new());
    for round in 0..40 {
        // Most rounds end at a random byte, and the others at a random time.
        let (path, is_timed) = (copy(&round.to_string()), round % 4 == 0);
        let limit = if is_timed { 1 << 30 } else { rng.u64(1..MAX_BYTES) };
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
        let ready = counts(&open(&path))[1];
        let ((format, kept), is_upgraded) = (contents(&path), ready == 2);
        assert_eq!(&format, if is_upgraded { &latest } else { &first }, "round {round}");
        assert!(kept == stored && (is_upgraded || !was_confirmed), "round {round}");
        assert_eq!(drain(&open(&path)), ["expiring", "new"][..ready as usize], "round {round}");
        endings.insert((is_upgraded, has_log));
    }
    // Some kills came within the commit, and some between it and the end of the checkpoint.
    assert!(endings.contains(&(false, true)) && endings.contains(&(true, true)), "{endings:?}");
}
