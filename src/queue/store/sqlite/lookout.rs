//! A thread that notices, for all queues of a file at once, what no step announces: a guest's change, and
//! a wall clock that has parted from the wheel's.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::commit::RECHECK;
use super::{Database, Ownership, tally};
use crate::queue::store::{Audience, News};
use crate::queue::types::time;

/// How far the two clocks may part before those who sleep are woken.
const TOLERANCE: Duration = Duration::from_millis(50);

/// Dropping it ends the thread.
pub(super) struct Lookout {
    _alive: Sender<()>,
}

/// How a queue stood when its sleepers were last woken.
struct Sighting {
    guest_commits: u64,
    at: Instant,
    wall: Duration,
}

impl Lookout {
    pub(super) fn start(database: Weak<Mutex<Option<Database>>>) -> io::Result<Self> {
        let (alive, dropped) = crossbeam_channel::bounded(0);
        thread::Builder::new().name("tickwheel-sqlite".into()).spawn(move || {
            let mut seen = HashMap::new();
            while dropped.recv_timeout(RECHECK) == Err(RecvTimeoutError::Timeout) {
                let Some(database) = database.upgrade() else { return };
                let changed = database.lock().as_ref().map(|database| look(database, &mut seen));
                changed.iter().flatten().for_each(|audience| audience.announce(News::ANYTHING));
            }
        })?;
        Ok(Self { _alive: alive })
    }
}

/// Returns whom to wake.
fn look(database: &Database, seen: &mut HashMap<i64, Sighting>) -> Vec<Audience> {
    // A file in the first format has no such count, and no guest has changed it.
    let counts = tally::guest_commits(&database.file.connection).unwrap_or_default();
    let has_changed = |(row, ownership): (&i64, &Weak<Ownership>)| {
        let Ownership { wheel, audience, .. } = &*ownership.upgrade()?;
        let (at, wall) = (wheel.now(), time::since_epoch(wheel.system_time()));
        let guest_commits = counts.get(row).copied().unwrap_or(0);
        let is_as_before = seen.get(row).is_some_and(|last| {
            let expected = last.wall + at.saturating_duration_since(last.at);
            last.guest_commits == guest_commits && expected.abs_diff(wall) < TOLERANCE
        });
        (!is_as_before).then(|| {
            seen.insert(*row, Sighting { guest_commits, at, wall });
            audience.clone()
        })
    };
    database.owned.iter().filter_map(has_changed).collect()
}
