//! What a queue tells `tracing` and `metrics`. With both features off, all of it compiles to nothing.

#![cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]

#[cfg(feature = "tracing")]
mod events;
#[cfg(feature = "metrics")]
mod meters;

use std::sync::Arc;

use super::rules::life::Event;
use super::store::Witness;
use super::types::{QueueError, QueueStats, Record};
use crate::Wheel;

pub(super) struct Telemetry {
    #[cfg(feature = "tracing")]
    label: Arc<str>,
    #[cfg(feature = "metrics")]
    meters: meters::Meters,
}

/// One run of a consumer's handler.
pub(super) struct Handling {
    #[cfg(feature = "tracing")]
    span: tracing::Span,
    #[cfg(feature = "metrics")]
    started: std::time::Instant,
}

impl Handling {
    /// Runs a part of the handler inside its span.
    #[inline]
    pub(super) fn within<R>(&self, code: impl FnOnce() -> R) -> R {
        #[cfg(feature = "tracing")]
        let _entered = self.span.enter();
        code()
    }
}

/// Reports the lapses and expiries that this process comes to write.
pub(super) fn witness(label: &str) -> Witness {
    let label = label.to_owned();
    Arc::new(move |notice| {
        #[cfg(feature = "tracing")]
        events::notice(&label, notice);
    })
}

impl Telemetry {
    #[inline]
    pub(super) fn sent(&self) {
        #[cfg(feature = "metrics")]
        self.meters.sent();
    }

    pub(super) fn new(label: Arc<str>) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            meters: meters::Meters::new(&label),
            #[cfg(feature = "tracing")]
            label,
        }
    }

    #[inline]
    pub(super) fn handler_begins<P>(&self, record: &Record<P>, wheel: &Wheel) -> Handling {
        #[cfg(feature = "metrics")]
        self.meters.lateness(record.due, wheel.system_time());
        Handling {
            #[cfg(feature = "tracing")]
            span: events::span(&self.label, record),
            #[cfg(feature = "metrics")]
            started: wheel.now(),
        }
    }

    #[inline]
    pub(super) fn handler_ended(&self, handling: &Handling, wheel: &Wheel) {
        #[cfg(feature = "metrics")]
        self.meters.handler_time(wheel.now() - handling.started);
    }

    /// An attempt has ended with `event`, and `why` is the error that it left.
    #[inline]
    pub(super) fn settled<P>(&self, record: &Record<P>, event: Event, why: Option<&str>) {
        #[cfg(feature = "tracing")]
        events::settled(&self.label, record, event, why);
        #[cfg(feature = "metrics")]
        self.meters.settled(event);
    }

    pub(super) fn lease_lost<P>(&self, record: &Record<P>) {
        #[cfg(feature = "tracing")]
        events::lease_lost(&self.label, record);
        #[cfg(feature = "metrics")]
        self.meters.lease_lost();
    }

    pub(super) fn store_failed(&self, error: &QueueError) {
        #[cfg(feature = "tracing")]
        tracing::warn!(target: events::TARGET, queue = &*self.label, %error, "the store failed");
        #[cfg(feature = "metrics")]
        self.meters.store_failed();
    }

    pub(super) fn store_is_back(&self) {
        #[cfg(feature = "tracing")]
        tracing::info!(target: events::TARGET, queue = &*self.label, "the store answers again");
    }

    pub(super) fn counted(&self, stats: &QueueStats) {
        #[cfg(feature = "metrics")]
        self.meters.counted(stats);
    }
}
