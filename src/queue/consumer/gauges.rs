//! Keeps the gauges of a queue and its wheel fresh while a consumer runs.
//!
//! It goes by the real clock even if the queue has a manual one, because scrapers run in real time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::queue::hub::{Caller, Hub};
use crate::sync::Mutex;

const SHORTEST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(600);

/// The period is this many times as long as a count takes.
const RESTRAINT: u32 = 1000;

/// Reads the stats again and again, which publishes them. It never returns.
pub(super) async fn refresh<T>(hub: Arc<Hub<T>>) {
    let census = &hub.runs.census;
    loop {
        let start = Instant::now();
        _ = hub.wheel.stats();
        // If the store is failing, the steward's own steps will report that.
        if census.take_turn(start) && hub.count(Caller::Future).await.is_ok() {
            census.counted(start, start.elapsed());
        }
        crate::sleep(SHORTEST_PERIOD).await;
    }
}

/// When a queue is next counted, by whichever of its consumers comes first.
#[derive(Default)]
pub(crate) struct Census(Mutex<Rota>);

#[derive(Default)]
struct Rota {
    next: Option<Instant>,
    last_took: Option<Duration>,
}

impl Census {
    fn take_turn(&self, now: Instant) -> bool {
        let mut rota = self.0.lock();
        let is_due = rota.next.is_none_or(|next| next <= now);
        if is_due {
            rota.next = Some(now + SHORTEST_PERIOD);
        }
        is_due
    }

    fn counted(&self, start: Instant, took: Duration) {
        let mut rota = self.0.lock();
        // One slow count may just have waited for the store.
        let cost = took.min(rota.last_took.replace(took).unwrap_or_default());
        let period = cost.saturating_mul(RESTRAINT).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        rota.next = Some(start + period);
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn one_consumer_counts_in_each_period_which_follows_the_cost() {
        let (census, mut now) = (Census::default(), Instant::now());
        for (millis, seconds) in [(50, 10), (60, 50), (9000, 60), (9000, 600), (1, 10), (80, 10)] {
            assert!(census.take_turn(now) && !census.take_turn(now));
            census.counted(now, Duration::from_millis(millis));
            now += Duration::from_secs(seconds);
            assert!(!census.take_turn(now - Duration::from_millis(1)));
        }
    }
}
