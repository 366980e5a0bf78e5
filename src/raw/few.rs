//! A wheel of a few timers is a short sorted list: quicker than any bucket, and it needs no levels.

use std::collections::VecDeque;

/// The most timers in the list.
pub(super) const FEW: usize = 32;

/// (deadline, timer), by deadline, ties in insertion order.
#[derive(Clone, Default)]
pub(super) struct Few(VecDeque<(u64, u32)>);

impl Few {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.0.len() == FEW
    }

    #[inline]
    pub(super) fn get(&self, position: usize) -> Option<(u64, u32)> {
        self.0.get(position).copied()
    }

    #[inline]
    pub(super) fn insert(&mut self, timer: u32, deadline: u64) {
        let mut position = self.0.len();
        self.0.push_back((deadline, timer));
        while position > 0 && self.0[position - 1].0 > deadline {
            self.0[position] = self.0[position - 1];
            position -= 1;
        }
        self.0[position] = (deadline, timer);
    }

    #[inline]
    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(u32) -> bool) -> Option<u32> {
        self.0.front().filter(|&&(_, timer)| wanted(timer))?;
        self.0.pop_front().map(|(_, timer)| timer)
    }

    #[inline]
    pub(super) fn remove(&mut self, timer: u32) {
        match self.0.iter().position(|&(_, other)| other == timer) {
            Some(0) => _ = self.0.pop_front(),
            Some(position) => _ = self.0.remove(position),
            None => debug_assert!(false, "a timer is where its place says"),
        }
    }
}
