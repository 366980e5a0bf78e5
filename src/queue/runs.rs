//! What ties an open queue to its store, and to the store's other handles on the same name.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::store::Audience;
use super::supervision::StopSwitch;
use crate::Wheel;

pub(super) struct Runs {
    /// Thrown by `Store::stop`, for a time on `wheel`.
    pub(super) stop: Arc<StopSwitch>,
    pub(super) wheel: Wheel,
    pub(super) name: Arc<Namesakes>,
}

/// What the handles on one name share.
#[derive(Default)]
pub(super) struct Namesakes {
    pub(super) audience: Audience,
    /// How many consumers are running that renew their leases.
    #[allow(dead_code, reason = "only `advance` reads it")]
    pub(super) consumers: AtomicUsize,
    /// How far `advance` has taken the queue's calendars ahead of its clock, in milliseconds.
    #[cfg(feature = "test-util")]
    pub(super) lead: std::sync::atomic::AtomicU64,
}

impl Namesakes {
    pub(super) fn lead(&self) -> u64 {
        #[cfg(feature = "test-util")]
        return self.lead.load(std::sync::atomic::Ordering::SeqCst);
        #[cfg(not(feature = "test-util"))]
        0
    }
}

impl Runs {
    pub(super) fn new(wheel: &Wheel, name: Arc<Namesakes>) -> Arc<Self> {
        Arc::new(Self { stop: Arc::default(), wheel: wheel.clone(), name })
    }
}
