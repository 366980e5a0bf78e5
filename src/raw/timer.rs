//! A timer as it is stored, and what the layout needs to know of it.

use std::num::NonZeroU64;

use super::Key;
use super::arena::Arena;
use super::layout::Place;

#[derive(Clone)]
#[repr(C)] // The header first, so that it is in the same place whatever the value.
pub(crate) struct Timer<T> {
    pub(crate) header: Header,
    pub(crate) value: T,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) stamp: NonZeroU64,
    pub(crate) deadline: u64,
    pub(crate) place: Place,
}

impl<T> Timer<T> {
    /// Its key, deadline and value.
    #[inline]
    pub(super) fn entry(&self, index: u32) -> (Key, u64, &T) {
        (self.header.key(index), self.header.deadline, &self.value)
    }
}

impl Header {
    #[inline]
    pub(crate) fn is_parked(&self) -> bool {
        matches!(self.place, Place::Parked)
    }

    #[inline]
    pub(crate) fn key(&self, index: u32) -> Key {
        Key { index, stamp: self.stamp }
    }
}

/// Timers by index. The layout asks only for those that it has linked.
pub(crate) trait TimerHeaders {
    fn header(&self, index: u32) -> &Header;
    fn header_mut(&mut self, index: u32) -> &mut Header;
}

impl<T> TimerHeaders for Arena<Timer<T>> {
    #[inline(always)]
    fn header(&self, index: u32) -> &Header {
        &self[index].header
    }

    #[inline(always)]
    fn header_mut(&mut self, index: u32) -> &mut Header {
        &mut self[index].header
    }
}
