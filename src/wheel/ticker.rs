//! The ticker: the one thread that follows the clock.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::alarm::Visits;
use super::common::Common;
use super::pool::Feed;
use super::shard::Shard;
use crate::clock::NEVER;
use crate::sync;
use crate::sync::thread::{self, JoinHandle};

/// The wait before another try at a shard that stays locked.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_micros(250);

/// Keeps the ticker running. The wheel owns it, and so does every sleep, through a [`Tether`].
pub(super) struct Ticker {
    common: Arc<Common>,
    thread: Option<JoinHandle<()>>,
}

/// A sleep's hold on its shard and on the ticker. There is one per shard, so that threads count
/// their references apart.
#[repr(align(128))]
pub(crate) struct Tether {
    pub(crate) shard: Arc<Shard>,
    pub(super) _ticker: Arc<Ticker>,
}

impl Ticker {
    pub(super) fn spawn(
        name: &str,
        common: &Arc<Common>,
        shards: &[Arc<Shard>],
        feed: Feed,
    ) -> io::Result<Self> {
        let thread = thread::Builder::new().name(format!("{name}-ticker")).spawn({
            let (common, shards) = (Arc::clone(common), shards.to_vec());
            move || run(&common, &shards, &feed)
        })?;
        Ok(Self { common: Arc::clone(common), thread: Some(thread) })
    }

    pub(super) fn stop_and_join(&mut self) {
        self.common.alarm.stop();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

impl Drop for Ticker {
    /// Does not join: an executor may drop the last sleep under a lock that a waker needs.
    fn drop(&mut self) {
        self.common.alarm.stop();
    }
}

fn run(common: &Common, shards: &[Arc<Shard>], feed: &Feed) {
    common.activity.adopt_thread();
    #[cfg(target_os = "linux")]
    lower_timer_slack(common.clock.tick_length());

    let (mut visits, mut wakers, mut nap) = (Visits::new(), Vec::new(), SHORTEST_NAP);
    while let Some(now) = common.alarm.wait(&common.clock, &mut visits) {
        // The lowest floor of the shards that were passed by.
        let mut limit = None;
        while let Some(Reverse((_, index))) = visits.pop() {
            // A shard goes no further than where the next one waits: that merges them by tick.
            let tick = visits.peek().map_or(now, |Reverse((tick, _))| *tick);
            let (shard, so_far) = (&shards[index], limit.unwrap_or(NEVER));
            let Some(visit) = shard.visit(tick, so_far, &mut wakers) else {
                limit = Some(so_far.min(shard.floor()));
                continue;
            };
            feed.announce(visit.fell_due);
            for waker in wakers.drain(..) {
                common.panics.run(|| waker.wake());
            }
            if visit.next <= now {
                visits.push(Reverse((visit.next, index)));
            }
        }
        // The alarm still lists a shard that was passed by. Its lock's holder may need this core.
        if limit.is_some() {
            sync::nap(nap);
        }
        nap = limit.map_or(SHORTEST_NAP, |_| LONGEST_NAP.min(2 * nap));
    }
}

/// Linux lets a timed wait run 50 µs over by default, which would swamp a fine tick.
#[cfg(target_os = "linux")]
fn lower_timer_slack(tick: Duration) {
    if tick.as_millis() == 0 {
        // If a sandbox forbids this, tasks are only a little later.
        _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
    }
}
