//! A thread that notices, for all queues of a file at once, what no step announces: a guest's change, the
//! commit of an application's transaction, and a wall clock that has parted from the wheel's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex};

use super::commit::RECHECK;
use super::{OpenFile, Ownership, tally};
use crate::queue::store::{Audience, News};
use crate::queue::types::time;

/// How far the two clocks may part before those who sleep are woken.
const TOLERANCE: Duration = Duration::from_millis(50);
/// How often it looks while a commit is awaited.
pub(super) const GLANCE: Duration = Duration::from_millis(5);

/// Dropping it ends the thread.
pub(super) struct Lookout(pub(super) Bell);

#[derive(Clone, Default)]
pub(super) struct Bell(Arc<(Mutex<Requests>, Condvar)>);

#[derive(Default)]
struct Requests {
    /// The queues that have been changed in a transaction which may still be open.
    awaited: Vec<Audience>,
    is_dismissed: bool,
}

impl Bell {
    /// Call this while the transaction has the file locked.
    pub(super) fn await_commit(&self, audience: &Audience) {
        let awaited = &mut self.0.0.lock().awaited;
        if !awaited.iter().any(|other| other.is(audience)) {
            awaited.push(audience.clone());
            self.0.1.notify_one();
        }
    }

    /// Waits until it is time to look. `None` once the lookout is dropped.
    fn wait(&self) -> Option<Vec<Audience>> {
        let mut requests = self.0.0.lock();
        self.0.1.wait_while_for(
            &mut requests,
            |it| it.awaited.is_empty() && !it.is_dismissed,
            RECHECK,
        );
        if !requests.awaited.is_empty() {
            self.0.1.wait_while_for(&mut requests, |it| !it.is_dismissed, GLANCE);
        }
        (!requests.is_dismissed).then(|| mem::take(&mut requests.awaited))
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.0.0.0.lock().is_dismissed = true;
        self.0.0.1.notify_one();
    }
}

/// How a queue stood when its sleepers were last woken.
struct Sighting {
    guest_commits: u64,
    at: Instant,
    wall: Duration,
}

impl Lookout {
    pub(super) fn start(database: Weak<Mutex<Option<OpenFile>>>) -> io::Result<Self> {
        let lookout = Self(Bell::default());
        let bell = lookout.0.clone();
        thread::Builder::new().name("tickwheel-sqlite".into()).spawn(move || {
            let mut seen = HashMap::new();
            while let (Some(awaited), Some(database)) = (bell.wait(), database.upgrade()) {
                let mut changed = Vec::new();
                if let Some(database) = &*database.lock() {
                    // A writer may follow on another's heels, so a commit can show while the file is locked.
                    if awaited.is_empty() || database.file.is_free() {
                        changed = awaited;
                    } else {
                        awaited.iter().for_each(|audience| bell.await_commit(audience));
                    }
                    changed.append(&mut look(database, &mut seen));
                }
                changed.iter().for_each(|audience| audience.announce(News::ANYTHING));
            }
        })?;
        Ok(lookout)
    }
}

/// Returns whom to wake.
fn look(database: &OpenFile, seen: &mut HashMap<i64, Sighting>) -> Vec<Audience> {
    // A file in the first format has no such count, and no guest has changed it.
    let counts = tally::guest_commits(&mut database.session()).unwrap_or_default();
    let has_changed = |(row, ownership): (&i64, &Weak<Ownership>)| {
        let Ownership { wheel, audience, .. } = &*ownership.upgrade()?;
        let (at, wall) = (wheel.now(), time::since_epoch(wheel.system_time()));
        let guest_commits = counts.get(&row.unsigned_abs()).copied().unwrap_or(0);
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
