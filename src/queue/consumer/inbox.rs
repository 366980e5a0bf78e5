//! Where a crew leaves its verdicts for the steward.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use crate::queue::QueueError;
use crate::queue::rules::life::Event;
use crate::queue::store::{Acted, Reply};
use crate::sync::{AtomicBool, Mutex};

/// What is to become of a message whose attempt has ended.
pub(super) struct Verdict {
    pub(super) event: Event,
    pub(super) why: Option<Arc<str>>,
}

pub(super) type ActReply = Reply<Result<Acted, QueueError>>;

/// A verdict that has been submitted to the store.
pub(super) struct Submitted {
    /// The attempt's key in the ledger.
    pub(super) key: usize,
    pub(super) verdict: Verdict,
    pub(super) reply: ActReply,
}

pub(super) struct Inbox {
    /// Asks for a turn of the steward. It is woken under locks, so it must not be an executor's waker.
    pub(super) steward: Waker,
    verdicts: Mutex<Vec<Submitted>>,
    is_crew_gone: AtomicBool,
}

impl Inbox {
    pub(super) fn new(steward: Waker) -> Arc<Self> {
        Arc::new(Self { steward, verdicts: Mutex::default(), is_crew_gone: AtomicBool::new(false) })
    }

    /// This does not wake the steward, so that one wake-up can serve many verdicts.
    pub(super) fn push(&self, verdict: Submitted) {
        self.verdicts.lock().push(verdict);
    }

    pub(super) fn wake_steward_for_verdicts(&self) {
        if !self.verdicts.lock().is_empty() {
            self.steward.wake_by_ref();
        }
    }

    pub(super) fn take_verdicts(&self) -> Vec<Submitted> {
        mem::take(&mut self.verdicts.lock())
    }

    /// Makes the steward stop with no grace.
    pub(super) fn crew_is_going(&self) {
        self.is_crew_gone.store(true, SeqCst);
        self.steward.wake_by_ref();
    }

    pub(super) fn is_crew_gone(&self) -> bool {
        self.is_crew_gone.load(SeqCst)
    }
}
