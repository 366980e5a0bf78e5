use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

/// Names one timer of a [`RawWheel`](super::RawWheel).
///
/// Once its timer is gone, a key never matches another, even one that reuses its storage. It means
/// something only to the wheel that issued it, and to clones of that wheel made since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub(crate) index: u32,
    /// Rises with each insert. At a billion inserts a second, it lasts 584 years.
    pub(crate) stamp: NonZeroU64,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stamp.hash(state);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.stamp).finish()
    }
}

/// For a caller that stores a key as plain numbers.
#[allow(dead_code, reason = "not every build has a caller")]
impl Key {
    pub(crate) fn to_parts(self) -> (u32, u64) {
        (self.index, self.stamp.get())
    }

    pub(crate) fn from_parts(index: u32, stamp: u64) -> Option<Self> {
        NonZeroU64::new(stamp).map(|stamp| Self { index, stamp })
    }
}
