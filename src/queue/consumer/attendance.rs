//! Tells the store that a consumer is running. It goes by the real clock, as do those who watch.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, SystemTime};

use crate::queue::hub::{Caller, Hub};
use crate::queue::rules::random_id;
use crate::queue::rules::story::ROLL_CALL;
use crate::queue::store::Step;
use crate::queue::types::time;

pub(super) struct Attendance<'a, T> {
    hub: Arc<Hub<T>>,
    id: u64,
    /// It never ends.
    calls: Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
}

impl<'a, T: Send + Sync + 'a> Attendance<'a, T> {
    pub(super) fn new(hub: &Arc<Hub<T>>, concurrency: usize) -> Self {
        // Small enough for a number in Lua.
        let id = random_id() >> 12;
        let (own, concurrency) = (hub.clone(), Some(concurrency.try_into().unwrap_or(u32::MAX)));
        let calls = Box::pin(async move {
            loop {
                // If the store is failing, the steward's own steps will report that.
                _ = own.ask(Step::Attend { id, concurrency }, Caller::Future).await;
                // All consumers of a process call at the same times, and so share a commit.
                let now = time::floor(time::since_epoch(SystemTime::now()));
                crate::sleep(Duration::from_millis(ROLL_CALL - now % ROLL_CALL)).await;
            }
        });
        Self { hub: hub.clone(), id, calls }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        // Nothing of loom's can live in the global wheel.
        if cfg!(not(tickwheel_loom)) {
            _ = self.calls.as_mut().poll(cx);
        }
    }
}

impl<T> Drop for Attendance<'_, T> {
    fn drop(&mut self) {
        if cfg!(not(tickwheel_loom)) {
            drop(self.hub.store.submit(Step::Attend { id: self.id, concurrency: None }));
        }
    }
}
