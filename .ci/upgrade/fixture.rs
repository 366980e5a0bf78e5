//! Writes the fixtures of today's formats that the folder in its argument lacks.

mod place;
mod story_0_1;
mod story_0_2;
mod story_0_3;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;
use tickwheel::queue::{DelayQueue, Payload, QueueBuilder, QueueError, Store};

use self::place::Place;

const FIXTURES: [(&str, fn() -> Place); 4] = [
    ("format-4.db", Place::sqlite),
    ("format-4-app-file.db", app_file),
    ("redis-layout-4.rdb", Place::redis),
    ("postgres-schema-2.sql", Place::postgres),
];

fn open<T: Payload>(
    builder: QueueBuilder<T>,
    store: &str,
    name: &str,
) -> Result<DelayQueue<T>, QueueError> {
    builder.open(&Store::builder().timeout(testkit::LIMIT).open(store)?, name)
}

/// An application's file, whose first queue makes it the place of all later ones.
fn app_file() -> Place {
    let place = Place::sqlite();
    let own = "CREATE TABLE messages (text); INSERT INTO messages VALUES ('own')";
    Connection::open(place.address()).unwrap().execute_batch(own).unwrap();
    let store = Store::builder().sqlite_in_app_file().open(place.address()).unwrap();
    story_0_1::builder::<String>().open(&store, "orders").unwrap();
    place
}

fn dump(place: &Place) -> Vec<u8> {
    match place {
        Place::Sqlite(_) => {
            let file = Connection::open(place.address()).unwrap();
            file.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
            fs::read(place.address()).unwrap()
        }
        Place::Redis(server) => {
            server.run_line::<()>("SAVE");
            fs::read(server.socket().with_file_name("dump.rdb")).unwrap()
        }
        Place::Postgres(_) => {
            let mut pg_dump = Command::new(testkit::postgres::program("pg_dump"));
            let output =
                pg_dump.args(["--inserts", "--no-owner", &place.address()]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            // A line that starts with a backslash is for `psql`.
            let sql = String::from_utf8(output.stdout).unwrap();
            let lines = sql.lines().filter(|line| {
                !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\')
            });
            lines.flat_map(|line| [line, "\n"]).collect::<String>().into()
        }
    }
}

fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("a folder is given"));
    for (name, place) in FIXTURES {
        let path = folder.join(name);
        if path.exists() {
            println!("Kept {name}");
            continue;
        }
        let place = place();
        story_0_3::write(&place.address());
        fs::write(path, dump(&place)).unwrap();
        println!("Wrote {name}");
    }
}
