//! Keeps the gauges of a queue and its wheel fresh while a consumer runs.

use std::future::pending;
use std::time::Duration;

use super::Options;
use crate::queue::shared::{Caller, Shared};

/// In real time, as a scraper's is.
const PERIOD: Duration = Duration::from_secs(10);

/// It never returns. Reading the stats is what publishes them.
pub(super) async fn run<T>(shared: &Shared<T>, options: &Options) {
    if !options.perseveres {
        return pending().await;
    }
    loop {
        _ = shared.wheel.stats();
        // The steward's own calls meet the same failure, and tell of it.
        _ = shared.count(Caller::Future).await;
        crate::sleep(PERIOD).await;
    }
}
