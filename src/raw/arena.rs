//! A slab cut into pages, so that growing copies nothing and an emptied page can be given back.

use std::mem;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// The most values that an arena holds. Indices are `u32`, and `u32::MAX` is kept for "none".
pub(super) const MAX_LEN: usize = (u32::MAX - u16::MAX as u32) as usize;

#[derive(Clone)]
pub(super) struct Arena<T, const PAGE: usize> {
    pages: Vec<Page<T>>,
    /// The page that takes inserts until it is full. Values of one age so share pages, which then
    /// empty together.
    filling: usize,
    /// Every other page that has room.
    roomy: Vec<usize>,
    /// Pages that were seen to empty. Some may have been put to use again since.
    emptied: Vec<usize>,
    len: usize,
}

#[derive(Clone)]
struct Page<T> {
    slots: Slab<T>,
    in_emptied: bool,
}

impl<T> Page<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self { slots: Slab::with_capacity(capacity), in_emptied: false }
    }
}

impl<T, const PAGE: usize> Arena<T, PAGE> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let pages: Vec<_> =
            (0..capacity.div_ceil(PAGE)).map(|_| Page::with_capacity(PAGE)).collect();
        Self {
            roomy: (1..pages.len()).rev().collect(),
            pages,
            filling: 0,
            emptied: Vec::new(),
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> usize {
        let capacities = self.pages.iter().map(|page| page.slots.capacity());
        capacities.map(|capacity| capacity.min(PAGE)).sum()
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        self.pages.get(index / PAGE)?.slots.get(index % PAGE)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let index = index as usize;
        let page = self.pages.get_mut(index / PAGE)?;
        page.slots.get_mut(index % PAGE)
    }

    /// `make` is given the index that its value will have.
    #[inline(always)]
    pub(super) fn insert_with(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        if self.pages.get(self.filling).is_none_or(|page| page.slots.len() == PAGE) {
            self.fill_another_page();
        }
        let slots = &mut self.pages[self.filling].slots;
        let index = (self.filling * PAGE + slots.vacant_key()) as u32;
        slots.insert(make(index));
        self.len += 1;
        index
    }

    #[cold]
    fn fill_another_page(&mut self) {
        assert!(self.len < MAX_LEN, "capacity overflow");
        self.filling = self.roomy.pop().unwrap_or_else(|| {
            self.pages.push(Page::with_capacity(0));
            self.pages.len() - 1
        });
        // The first page grows by doubling, so that a small wheel stays small.
        let presize = self.pages.len() > 1;
        let slots = &mut self.pages[self.filling].slots;
        if presize && slots.is_empty() {
            // Clearing forgets the scattered free list: the page then fills front to back.
            slots.clear();
            slots.reserve_exact(PAGE);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, index: u32) -> T {
        let number = index as usize / PAGE;
        let slots = &mut self.pages[number].slots;
        let value = slots.remove(index as usize % PAGE);
        self.len -= 1;
        if (slots.len() == PAGE - 1 || slots.is_empty()) && number != self.filling {
            self.list(number);
        }
        value
    }

    /// Notes a page that has just gained room, or has just emptied.
    #[cold]
    fn list(&mut self, number: usize) {
        let page = &mut self.pages[number];
        if !page.slots.is_empty() {
            self.roomy.push(number);
        } else if !mem::replace(&mut page.in_emptied, true) {
            self.emptied.push(number);
        }
    }

    /// One emptied page is kept, so that a steady flow of values does not allocate.
    #[inline]
    pub(super) fn has_spare(&self) -> bool {
        self.emptied.len() > 1
    }

    /// Gives up the memory of an empty page. The page's indices stay available.
    pub(super) fn take_spare(&mut self) -> Option<Slab<T>> {
        while self.has_spare() {
            let number = self.emptied.swap_remove(0);
            let page = &mut self.pages[number];
            page.in_emptied = false;
            if page.slots.is_empty() && number != self.filling {
                return Some(mem::take(&mut page.slots));
            }
        }
        None
    }

    pub(super) fn clear(&mut self) {
        self.pages.iter_mut().for_each(|page| page.slots.clear());
        self.len = 0;
        self.relist();
    }

    pub(super) fn shrink_to_fit(&mut self) {
        for page in self.pages.iter_mut().filter(|page| page.slots.is_empty()) {
            page.slots = Slab::new();
        }
        while self.pages.last().is_some_and(|page| page.slots.is_empty()) {
            self.pages.pop();
        }
        self.pages.shrink_to_fit();
        self.relist();
    }

    fn relist(&mut self) {
        self.filling = 0;
        let others = (1..self.pages.len()).rev();
        self.roomy = others.filter(|&n| self.pages[n].slots.len() < PAGE).collect();
        self.emptied = Vec::new();
        for (number, page) in self.pages.iter_mut().enumerate() {
            page.in_emptied = page.slots.is_empty() && page.slots.capacity() > 0;
            if page.in_emptied {
                self.emptied.push(number);
            }
        }
    }

    pub(super) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn iter_page(&self, number: usize) -> impl Iterator<Item = (u32, &T)> {
        let slots = self.pages.get(number).into_iter().flat_map(|page| &page.slots);
        slots.map(move |(slot, value)| ((number * PAGE + slot) as u32, value))
    }
}

impl<T, const PAGE: usize> Index<u32> for Arena<T, PAGE> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("a linked index is occupied")
    }
}

impl<T, const PAGE: usize> IndexMut<u32> for Arena<T, PAGE> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("a linked index is occupied")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn pages_are_reused_and_only_empty_ones_are_given_up() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut arena, mut model) = (Arena::<u32, 4>::with_capacity(6), BTreeMap::new());
        let mut peak = 8;
        for value in 0..20_000 {
            let is_growing = value / 100 % 2 == 0;
            if rng.u8(..10) < if is_growing { 7 } else { 2 } {
                assert_eq!(model.insert(arena.insert_with(|_| value), value), None);
            } else if let Some(&index) = rng.choice(model.keys()) {
                assert_eq!(Some(arena.remove(index)), model.remove(&index));
            }
            match rng.u8(..60) {
                0 => arena.shrink_to_fit(),
                1..6 => {
                    while let Some(spare) = arena.take_spare() {
                        assert!(spare.is_empty());
                    }
                    let is_idle =
                        |page: &&Page<u32>| page.slots.is_empty() && page.slots.capacity() > 0;
                    assert!(arena.pages.iter().filter(is_idle).count() <= 2);
                }
                _ => {}
            }
            peak = peak.max(model.len());
            assert!(
                arena.page_count() <= peak.div_ceil(4),
                "a page was added while another had room"
            );
            let found = (0..arena.page_count()).flat_map(|page| arena.iter_page(page));
            assert!(found.eq(model.iter().map(|(&index, value)| (index, value))));
        }
    }
}
