//! A slab cut into pages, so that growing copies nothing and memory follows the values that are left.
//!
//! An index is a page's number and a position in it, and lasts as long as its value. A page that grows
//! thin is packed, which frees most of it; one that is needed again is spread out.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::page::{Page, THIN};

/// The most values that an arena holds. Indices are `u32`, and `u32::MAX` is kept for "none".
pub(crate) const MAX_LEN: usize = (u32::MAX - u16::MAX as u32) as usize;
/// The most values on a page.
pub(crate) const LONGEST_PAGE: usize = 1_024;
const NO_PAGE: usize = usize::MAX;

#[derive(Clone)]
pub(crate) struct Arena<T> {
    pages: Vec<Page<T>>,
    /// The page that takes inserts until it is full. Values of one age so share pages, which then
    /// empty together.
    filling: usize,
    /// Every other page that has room.
    roomy: Vec<usize>,
    /// Pages that were seen to grow thin, oldest first. Some may have filled up again since.
    thin: VecDeque<usize>,
    len: usize,
}

impl<T> Arena<T> {
    /// The values on a page: about 32 kB of them, unless they are very small or very large.
    pub(crate) const PAGE: usize = Self::fitting(32 << 10, 64, LONGEST_PAGE);
    /// The thin pages that are left as they are, so that a steady flow of values does not allocate.
    const KEPT: usize = Self::fitting(8 << 20, 2 * Self::PAGE, 2 * LONGEST_PAGE) / Self::PAGE;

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
        let count = capacity.div_ceil(Self::PAGE);
        Self {
            pages: (0..count).map(|_| Page::with_capacity(Self::PAGE)).collect(),
            filling: NO_PAGE,
            roomy: (0..count).rev().collect(),
            thin: VecDeque::new(),
            len: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> usize {
        self.pages.iter().map(|page| page.capacity().min(Self::PAGE)).sum()
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        self.pages.get(index / Self::PAGE)?.get(index % Self::PAGE)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let index = index as usize;
        self.pages.get_mut(index / Self::PAGE)?.get_mut(index % Self::PAGE)
    }

    /// `make` is given the index that its value will have.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        let page = match self.pages.get_mut(self.filling) {
            Some(page) if page.len() < Self::PAGE => page,
            _ => {
                self.fill_another_page();
                &mut self.pages[self.filling]
            }
        };
        let index = (self.filling * Self::PAGE + page.vacant()) as u32;
        page.insert(make(index));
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
        // A lone page grows by doubling, so that a small wheel stays small.
        let capacity = if self.pages.len() == 1 { 0 } else { Self::PAGE };
        self.pages[self.filling].spread(capacity);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u32) -> T {
        self.remove_if(index, |_| true).expect("a linked index is occupied")
    }

    #[inline(always)]
    pub(crate) fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let number = index as usize / Self::PAGE;
        let page = self.pages.get_mut(number)?;
        let value = page.remove_if(index as usize % Self::PAGE, wanted)?;
        self.len -= 1;
        // Each length at which the page gains room, grows thin, or may be thin again after packing.
        let len = page.len();
        if number != self.filling && (len == Self::PAGE - 1 || Self::is_threshold(len)) {
            self.list(number);
        }
        Some(value)
    }

    #[inline(always)]
    fn is_threshold(len: usize) -> bool {
        len <= Self::PAGE / THIN && len & len.wrapping_sub(1) == 0
    }

    #[cold]
    fn list(&mut self, number: usize) {
        let page = &self.pages[number];
        if page.len() == Self::PAGE - 1 {
            self.roomy.push(number);
        } else if page.is_thin() {
            let is_other =
                |&it: &usize| it != number && it != self.filling && self.pages[it].is_thin();
            if self.thin.len() <= Self::KEPT {
                self.thin.retain(is_other);
            } else if self.thin.len() > 2 * self.pages.len() {
                // The owner takes no spares.
                self.thin.clear();
                self.thin.extend((0..self.pages.len()).filter(is_other));
            }
            self.thin.push_back(number);
        }
    }

    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.thin.len() > Self::KEPT
    }

    /// Packs a thin page, and gives up the memory that it had.
    pub(crate) fn take_spare(&mut self) -> Option<Page<T>> {
        while self.has_spare() {
            let number = self.thin.pop_front()?;
            if number != self.filling && self.pages[number].is_thin() {
                return Some(self.pages[number].pack());
            }
        }
        None
    }

    pub(super) fn clear(&mut self) {
        self.pages.iter_mut().for_each(Page::clear);
        self.len = 0;
        self.relist();
    }

    pub(super) fn shrink_to_fit(&mut self) {
        for page in self.pages.iter_mut().filter(|page| page.is_thin()) {
            page.pack();
        }
        while self.pages.last().is_some_and(|page| page.len() == 0) {
            self.pages.pop();
        }
        self.pages.shrink_to_fit();
        self.relist();
    }

    fn relist(&mut self) {
        let numbers = (0..self.pages.len()).rev();
        self.roomy = numbers.filter(|&number| self.pages[number].len() < Self::PAGE).collect();
        (self.filling, self.thin) = (NO_PAGE, VecDeque::new());
    }

    /// The indices that it has used.
    #[inline]
    pub(super) fn span(&self) -> usize {
        self.pages.len() * Self::PAGE
    }

    pub(super) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(crate) fn iter_page(&self, number: usize) -> impl Iterator<Item = (u32, &T)> {
        let values = self.pages.get(number).into_iter().flat_map(Page::iter);
        values.map(move |(position, value)| ((number * Self::PAGE + position) as u32, value))
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("a linked index is occupied")
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("a linked index is occupied")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// So large that a page has only 64, and that only two thin pages are kept.
    #[derive(Clone, Copy)]
    struct Large([u32; 1 << 14]);

    #[test]
    fn values_keep_their_indices_while_pages_are_packed_and_spread() {
        const PAGE: usize = Arena::<Large>::PAGE;
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut arena, mut model) = (Arena::<Large>::with_capacity(70), BTreeMap::new());
        let (mut peak, mut packed) = (2 * PAGE, 0);
        for value in 0..12_000 {
            let is_growing = value / 1_000 % 2 == 0;
            if rng.u8(..10) < if is_growing { 8 } else { 2 } {
                let index = arena.insert_with(|_| Large([value; 1 << 14]));
                assert_eq!(model.insert(index, value), None);
            } else if let Some(&index) = rng.choice(model.keys()) {
                assert!(arena.remove_if(index, |_| false).is_none());
                assert_eq!(Some(arena.remove(index).0[0]), model.remove(&index));
                assert!(arena.get(index).is_none());
            }
            while let Some(spare) = arena.take_spare() {
                packed += spare.len();
                assert_eq!(spare.iter().count(), 0);
            }
            if rng.u16(..1_500) == 0 {
                arena.shrink_to_fit();
            }
            peak = peak.max(model.len());
            assert!(arena.page_count() <= peak.div_ceil(PAGE), "a page was added despite room");
            assert!(arena.capacity() <= 2 * THIN * model.len() + 3 * PAGE);
            let found = (0..arena.page_count()).flat_map(|page| arena.iter_page(page));
            assert!(found.map(|(index, value)| (index, value.0[0])).eq(model.clone()));
            assert!(model.iter().all(|(&index, &value)| arena[index].0[0] == value));
        }
        assert!(packed > 0);
    }
}
