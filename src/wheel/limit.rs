use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The cap on pending tasks. An exact cap needs one count for all threads, so only a wheel that has
/// a cap keeps it.
pub(super) struct Limit(Option<Box<Allowance>>);

/// On a cache line of its own, away from what every `schedule` reads.
#[repr(align(128))]
struct Allowance(AtomicUsize);

impl Limit {
    pub(super) fn new(max: Option<usize>) -> Self {
        Self(max.map(|max| Box::new(Allowance(AtomicUsize::new(max)))))
    }

    #[inline]
    pub(super) fn try_take(&self) -> bool {
        self.0.as_ref().is_none_or(|room| {
            room.0.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok()
        })
    }

    #[inline]
    pub(super) fn give_back(&self) {
        if let Some(room) = &self.0 {
            room.0.fetch_add(1, Relaxed);
        }
    }
}
