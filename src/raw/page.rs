//! A page of an arena: values at positions that never change, however the page is stored.

use std::{iter, mem};

/// The most values on a page.
pub(crate) const LONGEST_PAGE: usize = 1_024;

/// A page is *spread*, with a slot for each position, or *packed*, with no room to spare. It has no
/// slots while it is packed, so that the usual look-up need not ask which it is.
#[derive(Clone)]
pub(crate) struct Page<T> {
    slots: Vec<Slot<T>>,
    packed: Option<Box<Packed<T>>>,
    len: u32,
    /// The head of the list of vacant slots, which ends at the first slot yet to be pushed.
    vacant: u32,
}

#[derive(Clone)]
enum Slot<T> {
    Vacant { next: u32 },
    Full(T),
}

#[derive(Clone)]
struct Packed<T> {
    /// In rising order.
    positions: Vec<u16>,
    /// A value that is removed leaves a gap, until the page is packed again.
    slots: Vec<Slot<T>>,
}

impl<T> Slot<T> {
    #[inline(always)]
    fn value(&self) -> Option<&T> {
        if let Self::Full(value) = self { Some(value) } else { None }
    }

    #[inline(always)]
    fn value_mut(&mut self) -> Option<&mut T> {
        if let Self::Full(value) = self { Some(value) } else { None }
    }
}

impl<T> Page<T> {
    /// The positions: about 32 kB of values, unless they are very small or very large.
    pub(crate) const LEN: usize = Self::fitting(32 << 10, 64, LONGEST_PAGE);
    /// How many thin pages are worth keeping for the next values.
    pub(crate) const KEPT: usize =
        Self::fitting(8 << 20, 2 * Self::LEN, 2 * LONGEST_PAGE) / Self::LEN;

    /// A page is thin once no more than one of this many slots is in use. To pack small values sooner
    /// would slow the end of every drain.
    pub(super) const THIN: usize = if size_of::<T>() < 128 { 32 } else { 8 };

    /// A power of two of values, from `least` to `most`, that take about this many bytes.
    const fn fitting(bytes: usize, least: usize, most: usize) -> usize {
        let count = (bytes / size_of::<T>()).next_power_of_two();
        if count < least {
            least
        } else if count > most {
            most
        } else {
            count
        }
    }

    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self { slots: Vec::with_capacity(capacity), packed: None, len: 0, vacant: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len() == Self::LEN
    }

    /// Whether the last removal gave it room.
    #[inline]
    pub(crate) fn was_full(&self) -> bool {
        self.len() == Self::LEN - 1
    }

    /// Whether the last removal gave it room, or may have made it thin, packed or not.
    #[inline(always)]
    pub(crate) fn is_at_threshold(&self) -> bool {
        let len = self.len();
        self.was_full() || (len <= Self::LEN / Self::THIN && len & len.wrapping_sub(1) == 0)
    }

    /// The slots that it has memory for.
    pub(super) fn capacity(&self) -> usize {
        self.packed.as_ref().map_or(self.slots.capacity(), |packed| packed.slots.len())
    }

    /// Whether packing it would free most of its memory.
    pub(crate) fn is_thin(&self) -> bool {
        // A packed page is quick to pack again.
        let share = if self.packed.is_some() { 4 } else { Self::THIN };
        self.capacity() > 0 && self.len() <= self.capacity() / share
    }

    #[inline(always)]
    pub(crate) fn get(&self, position: usize) -> Option<&T> {
        match self.slots.get(position) {
            Some(slot) => slot.value(),
            None => self.packed.as_ref()?.slots.get(self.rank(position))?.value(),
        }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, position: usize) -> Option<&mut T> {
        self.slot_mut(position)?.value_mut()
    }

    /// The position that the next value will have.
    #[inline]
    pub(crate) fn vacant(&self) -> usize {
        self.vacant as usize
    }

    /// The page must be spread, and not full.
    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) {
        self.len += 1;
        match self.slots.get_mut(self.vacant as usize) {
            Some(slot @ &mut Slot::Vacant { next }) => {
                (*slot, self.vacant) = (Slot::Full(value), next)
            }
            _ => {
                self.slots.push(Slot::Full(value));
                self.vacant += 1;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn remove_if(
        &mut self,
        position: usize,
        wanted: impl FnOnce(&T) -> bool,
    ) -> Option<T> {
        let next = self.vacant;
        let slot = self.slot_mut(position).filter(|slot| slot.value().is_some_and(wanted))?;
        let Slot::Full(value) = mem::replace(slot, Slot::Vacant { next }) else { return None };
        (self.len, self.vacant) = (self.len - 1, position as u32);
        Some(value)
    }

    /// Moves the values to memory of their own size. Returns the old memory, only to be dropped.
    pub(crate) fn pack(&mut self) -> Self {
        let mut old = mem::replace(self, Self::with_capacity(0));
        if old.len > 0 {
            let (mut positions, mut slots) =
                (Vec::with_capacity(old.len()), Vec::with_capacity(old.len()));
            for (position, slot) in old.full_slots() {
                positions.push(position as u16);
                slots.push(mem::replace(slot, Slot::Vacant { next: 0 }));
            }
            (self.len, self.packed) = (old.len, Some(Box::new(Packed { positions, slots })));
        }
        old
    }

    /// Makes the page ready for inserts. Unless it `is_lone`, it takes all its memory at once.
    pub(crate) fn spread(&mut self, is_lone: bool) {
        let capacity = if is_lone { 0 } else { Self::LEN };
        if self.packed.is_some() {
            let mut old = mem::replace(self, Self::with_capacity(capacity));
            self.len = old.len;
            for (position, slot) in old.full_slots() {
                self.slots.resize_with(position + 1, || Slot::Vacant { next: 0 });
                mem::swap(&mut self.slots[position], slot);
            }
            self.vacant = self.slots.len() as u32;
            for (position, slot) in self.slots.iter_mut().enumerate().rev() {
                if let Slot::Vacant { next } = slot {
                    *next = mem::replace(&mut self.vacant, position as u32);
                }
            }
        } else {
            if self.len == 0 {
                // It then fills front to back. And if another core emptied it, one sweep fetches it
                // quicker than a cache miss at each insert.
                self.vacant = 0;
                iter::zip(&mut self.slots, 1..)
                    .for_each(|(slot, next)| *slot = Slot::Vacant { next });
            }
            self.slots.reserve_exact(capacity.saturating_sub(self.slots.len()));
        }
    }

    pub(super) fn clear(&mut self) {
        (self.len, self.vacant) = (0, 0);
        self.slots.clear();
        self.packed = None;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let packed =
            self.packed.iter().flat_map(|packed| iter::zip(&packed.positions, &packed.slots));
        let packed = packed.map(|(&position, slot)| (usize::from(position), slot));
        let slots = self.slots.iter().enumerate().chain(packed);
        slots.filter_map(|(position, slot)| Some((position, slot.value()?)))
    }

    fn full_slots(&mut self) -> impl Iterator<Item = (usize, &mut Slot<T>)> {
        let packed = self.packed.as_deref_mut().into_iter();
        let packed = packed.flat_map(|packed| iter::zip(&packed.positions, &mut packed.slots));
        let packed = packed.map(|(&position, slot)| (usize::from(position), slot));
        self.slots.iter_mut().enumerate().chain(packed).filter(|(_, slot)| slot.value().is_some())
    }

    #[inline(always)]
    fn slot_mut(&mut self, position: usize) -> Option<&mut Slot<T>> {
        if position < self.slots.len() {
            return Some(&mut self.slots[position]);
        }
        let rank = self.rank(position);
        self.packed.as_mut()?.slots.get_mut(rank)
    }

    /// Where among the packed slots a position is, or else past their end.
    #[cold]
    fn rank(&self, position: usize) -> usize {
        let find = |packed: &Packed<T>| packed.positions.binary_search(&(position as u16)).ok();
        self.packed.as_deref().and_then(find).unwrap_or(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape<const BYTES: usize>() -> [usize; 3] {
        [Page::<[u8; BYTES]>::LEN, Page::<[u8; BYTES]>::KEPT, Page::<[u8; BYTES]>::THIN]
    }

    #[test]
    fn larger_values_have_shorter_pages_which_are_packed_sooner() {
        assert_eq!([shape::<8>(), shape::<64>()], [[1_024, 2, 32], [512, 4, 32]]);
        assert_eq!([shape::<128>(), shape::<1_024>()], [[256, 8, 8], [64, 32, 8]]);
        assert_eq!(shape::<{ 1 << 20 }>(), [64, 2, 8]);
    }

    #[test]
    fn an_emptying_page_asks_for_a_look_only_when_it_may_have_grown_thin() {
        let mut page = Page::<u64>::with_capacity(1_024);
        (0..1_024).for_each(|value| page.insert(value));
        let (mut lens, mut capacities) = (Vec::new(), Vec::new());
        for position in 0..1_024 {
            assert_eq!(page.remove_if(position, |_| true), Some(position as u64));
            if page.is_at_threshold() {
                if page.is_thin() {
                    page.pack();
                }
                assert!(!page.is_thin());
                lens.push(page.len());
                capacities.push(page.capacity());
            }
        }
        assert_eq!(lens, [1_023, 32, 16, 8, 4, 2, 1, 0]);
        assert_eq!(capacities, [1_024, 32, 32, 8, 8, 2, 2, 0]);
    }
}
