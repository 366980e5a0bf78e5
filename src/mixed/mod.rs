//! A wheel for values of any number of types, none of them boxed. A shard keeps its tasks in one.
//!
//! Every closure has a type of its own, so a collection of closures usually puts each in a box. Here a
//! whole *page* of timers of one type has one box instead. A value lies in its page next to its
//! deadline, and the next value of its type takes its slot when it leaves. A type's pages are its *rack*.
//!
//! All pages share one layout, which keeps timers in order and knows them only by index. The
//! *directory* leads from an index to its page. Say that a ping, a retry and another ping came in:
//!
//! ```text
//!  layout                directory           pages
//!  tick 10: index 0      0..1024:    ───►    pings:   [ tick 10, ping | tick 30, ping | ... ]
//!  tick 20: index 1024   1024..2048: ───►    retries: [ tick 20, retry | ... ]
//!  tick 30: index 1
//! ```
//!
//! Whoever inserts a value knows its type, and finds the rack by that. Whoever holds only a key does
//! not, and yet needs the type to move the value out. So each type comes with a *tag*, which the wheel
//! gives back for a key. A shard's tag is a table of functions that were compiled for the type.
//!
//! Like `raw`, this part has no threads, locks or clock, and it calls no code of the values.

mod page;
mod racks;
#[cfg(all(test, not(tickwheel_loom)))]
mod tests;

use std::any::Any;
use std::mem;
use std::num::NonZeroU64;

use self::racks::Racks;
use crate::raw::{Express, Header, Key, Layout, Place, SPIKE, Timer, TimerHeaders};

/// A type whose values a [`MixedWheel`] can hold.
pub(crate) trait Tagged<Tag>: Send + 'static {
    const TAG: Tag;
}

pub(crate) struct MixedWheel<Tag> {
    layout: Express,
    racks: Racks<Tag>,
    next_stamp: NonZeroU64,
    len: usize,
    parked: usize,
    /// The most timers that it has held since it started afresh.
    peak: usize,
}

/// A timer that has left the layout, and must now be [taken](MixedWheel::take) or
/// [parked](MixedWheel::park).
#[must_use]
pub(crate) struct Popped(u32);

impl<Tag: Copy + 'static> MixedWheel<Tag> {
    pub(crate) fn new() -> Self {
        let (layout, racks) = (Express::new(Layout::default()), Racks::new());
        Self { layout, racks, next_stamp: NonZeroU64::MIN, len: 0, parked: 0, peak: 0 }
    }

    /// The wheel must not be [full](Self::is_full).
    #[inline(always)]
    pub(crate) fn insert<T: Tagged<Tag>>(&mut self, deadline: u64, value: T) -> Key {
        self.layout.make_room(deadline, &mut self.racks);
        let stamp = self.next_stamp;
        self.next_stamp = stamp.saturating_add(1);
        self.len += 1;
        self.peak = self.peak.max(self.len);
        let index = self.racks.insert_with(|index| {
            let place = self.layout.link(index, deadline);
            Timer { header: Header { stamp, deadline, place }, value }
        });
        Key { index, stamp }
    }

    /// The tag of the type of the key's timer. A stale key may give any tag, or none.
    #[inline]
    pub(crate) fn tag(&self, key: Key) -> Option<Tag> {
        self.racks.tag(key.index)
    }

    /// Returns `None` for a stale key, or one of another type.
    #[inline(always)]
    pub(crate) fn remove<T: Tagged<Tag>>(&mut self, key: Key) -> Option<T> {
        let Timer { header, value } =
            self.racks.remove_if(key.index, |header| header.stamp == key.stamp)?;
        self.len -= 1;
        if header.is_parked() {
            self.parked -= 1;
        }
        self.layout.unlink(key.index, header);
        Some(value)
    }

    /// Gives a timer a new deadline, if it is there and is `wanted`. A parked one waits again.
    #[inline]
    pub(crate) fn reset_if(
        &mut self,
        key: Key,
        deadline: u64,
        wanted: impl FnOnce(&Header) -> bool,
    ) -> bool {
        self.layout.make_room(deadline, &mut self.racks);
        let header = self.racks.find_mut(key.index);
        let Some(header) = header.filter(|header| header.stamp == key.stamp && wanted(header))
        else {
            return false;
        };
        if header.is_parked() {
            self.parked -= 1;
        }
        self.layout.unlink(key.index, *header);
        header.place = self.layout.link(key.index, deadline);
        header.deadline = deadline;
        true
    }

    #[inline]
    pub(crate) fn header(&self, key: Key) -> Option<&Header> {
        self.racks.find(key.index).filter(|header| header.stamp == key.stamp)
    }

    pub(crate) fn get_mut<T: Tagged<Tag>>(&mut self, key: Key) -> Option<&mut T> {
        let timer = self.racks.timer_mut(key.index)?;
        (timer.header.stamp == key.stamp).then_some(&mut timer.value)
    }

    /// See [`Layout::advance_slice`].
    pub(crate) fn advance_slice(&mut self, now: u64) -> usize {
        self.layout.advance_slice(now, &mut self.racks)
    }

    /// The key and deadline of the first timer that has been found due.
    pub(crate) fn first_due(&self) -> Option<(Key, u64)> {
        let index = self.layout.first_due(&self.racks)?;
        let header = self.racks.header(index);
        Some((header.key(index), header.deadline))
    }

    /// Takes the timer of [`first_due`](Self::first_due) out of the layout, if it is due by `tick`.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self, tick: u64) -> Option<(Popped, Tag)> {
        let index = self.layout.pop_due(tick, &self.racks)?;
        Some((Popped(index), self.racks.tag(index)?))
    }

    /// Removes a timer of this type, and returns its deadline and value.
    #[inline(always)]
    pub(crate) fn take<T: Tagged<Tag>>(&mut self, Popped(index): Popped) -> (u64, T) {
        let timer = self.racks.remove_if(index, |_| true).expect("a tag tells the type");
        self.len -= 1;
        (timer.header.deadline, timer.value)
    }

    /// Leaves a timer of this type in the wheel, with its key. It is not due again until it is reset.
    pub(crate) fn park<T: Tagged<Tag>>(&mut self, Popped(index): Popped) -> (Key, u64, &mut T) {
        let Timer { header, value } = self.racks.timer_mut(index).expect("a tag tells the type");
        header.place = Place::Parked;
        self.parked += 1;
        (header.key(index), header.deadline, value)
    }

    /// The deadline of the timer that is first in line, due or not. It may bring the next turn forward.
    pub(crate) fn earliest(&mut self) -> Option<u64> {
        let index = self.layout.find_earliest(&mut self.racks)?;
        Some(self.racks.header(index).deadline)
    }

    /// The keys of some of the timers, or `None` past the last page.
    pub(crate) fn keys_of_page(&self, page: usize) -> Option<Vec<Key>> {
        self.racks.keys_of_page(page)
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Express {
        &self.layout
    }

    /// The timers that are not parked.
    pub(crate) fn pending(&self) -> usize {
        self.len - self.parked
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.racks.is_full()
    }

    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.racks.has_spare() || self.layout.has_spare() || self.is_oversized()
    }

    /// Some memory that is no longer used, to be dropped under no lock.
    pub(crate) fn take_spare(&mut self) -> Option<Box<dyn Any>> {
        if self.is_oversized() {
            let layout = Express::new(self.layout.afresh());
            let fresh = Self { layout, next_stamp: self.next_stamp, ..Self::new() };
            return Some(Box::new(mem::replace(self, fresh)));
        }
        self.racks.take_spare().or_else(|| Some(Box::new(self.layout.take_spare()?)))
    }

    /// Empty after a spike, so that even the pages kept for the next timers are too much.
    #[inline]
    fn is_oversized(&self) -> bool {
        self.is_empty() && self.peak > SPIKE
    }
}
