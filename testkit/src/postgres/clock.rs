//! Puts a PostgreSQL database on the manual clock. The schema's one reading of the time is changed to
//! read a file, which a proxy writes before it passes a request on.

use std::fs;
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use tickwheel::ManualClock;
use tickwheel::queue::POSTGRES_SCHEMA;

use super::Database;
use super::proxy::{self, Way};

/// Returns the proxy's URL, and the database behind it.
pub fn start(clock: &ManualClock) -> (String, Database) {
    let (database, clock, written) = (Database::create(), clock.clone(), Mutex::new(None));
    let file = database.server.folder.join(&database.name);
    database.session().run(&format!(
        "{POSTGRES_SCHEMA}
         CREATE OR REPLACE FUNCTION tickwheel.clock() RETURNS bigint LANGUAGE sql
         AS $$ SELECT pg_read_file('{}')::bigint $$",
        file.display()
    ));
    let url = proxy::start(&database, move |way, _| {
        if way == Way::Request {
            let mut written = written.lock().unwrap();
            let now = clock.system_time().duration_since(UNIX_EPOCH).unwrap().as_micros();
            if written.replace(now) != Some(now) {
                // The server must never find the file half written.
                let draft = file.with_extension("new");
                fs::write(&draft, now.to_string()).and_then(|()| fs::rename(draft, &file)).unwrap();
            }
        }
        true
    });
    (url, database)
}
