//! Keeps the gauges of a queue and its wheel fresh while a consumer runs.

use std::sync::Arc;
use std::time::Duration;

use crate::queue::hub::{Caller, Hub};

/// On the real clock even if the queue has a manual one, because scrapers run in real time.
const PERIOD: Duration = Duration::from_secs(10);

/// Reads the stats again and again, which publishes them. It never returns.
pub(super) async fn refresh<T>(hub: Arc<Hub<T>>) {
    loop {
        _ = hub.wheel.stats();
        // If the store is failing, the steward's own steps will report that.
        _ = hub.count(Caller::Future).await;
        crate::sleep(PERIOD).await;
    }
}
