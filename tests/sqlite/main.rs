//! The SQLite store: the conformance suite, and what only this store promises.

#![cfg(feature = "sqlite")]

#[path = "../conformance/mod.rs"]
mod conformance;

mod bad_input;
mod child;
mod clock;
mod crash;
mod format;
mod reopening;
mod sharing;
mod site;

use conformance::Rig;
use tickwheel::queue::SqliteSync;

fn rig(sync: SqliteSync) -> Rig {
    let folder = tempfile::tempdir().unwrap();
    Rig::manual(move |builder| {
        builder.sqlite_sync(sync).open_sqlite(folder.path().join("queues.db"), "q").unwrap()
    })
}

conformance::suite!(rig(SqliteSync::Full));

#[test]
fn agrees_with_a_plain_model() {
    conformance::model::check(80, || rig(SqliteSync::Normal));
}
