//! What ties an open queue to its store, and to the store's other handles on the same name.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::store::Audience;
use super::supervision::StopSwitch;
use crate::Wheel;

pub(super) struct Runs {
    /// Thrown by `Store::stop`, for a time on `wheel`.
    pub(super) stop: Arc<StopSwitch>,
    pub(super) wheel: Wheel,
    pub(super) name: Arc<Namesakes>,
    #[cfg(feature = "metrics")]
    pub(super) census: super::consumer::Census,
}

/// What the handles on one name share.
#[derive(Default)]
pub(super) struct Namesakes {
    pub(super) audience: Audience,
    /// How many consumers are running that renew their leases.
    pub(super) consumers: AtomicUsize,
    /// How far `advance` has taken the queue's calendars ahead of its clock, in milliseconds.
    #[cfg(feature = "test-util")]
    pub(super) lead: std::sync::atomic::AtomicU64,
}

impl Namesakes {
    pub(super) fn lead(&self) -> u64 {
        #[cfg(feature = "test-util")]
        return self.lead.load(SeqCst);
        #[cfg(not(feature = "test-util"))]
        0
    }
}

impl Runs {
    pub(super) fn new(wheel: &Wheel, name: Arc<Namesakes>) -> Arc<Self> {
        Arc::new(Self {
            stop: Arc::default(),
            wheel: wheel.clone(),
            name,
            #[cfg(feature = "metrics")]
            census: Default::default(),
        })
    }
}

/// Counts as one of a name's `consumers` for as long as it lives.
pub(super) struct Renewer(Arc<Namesakes>);

impl Renewer {
    pub(super) fn new(name: &Arc<Namesakes>) -> Self {
        name.consumers.fetch_add(1, SeqCst);
        Self(name.clone())
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        self.0.consumers.fetch_sub(1, SeqCst);
    }
}
