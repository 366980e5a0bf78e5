//! A slab cut into pages, so that growing copies nothing and memory follows the values that are left.
//!
//! An index is a page's number and a position in it, and lasts as long as its value. A page that grows
//! thin is packed, which frees most of it; one that is needed again is spread out.

use std::ops::{Index, IndexMut};

use super::page::Page;
use super::stock::Stock;

/// The most values that an arena holds. Indices are `u32`, and `u32::MAX` is kept for "none".
pub(crate) const MAX_LEN: usize = (u32::MAX - u16::MAX as u32) as usize;

#[derive(Clone)]
pub(super) struct Arena<T> {
    pages: Vec<Page<T>>,
    stock: Stock,
    len: usize,
}

impl<T> Arena<T> {
    const PAGE: usize = Page::<T>::LEN;

    pub(super) fn with_capacity(capacity: usize) -> Self {
        let count = capacity.div_ceil(Self::PAGE);
        let pages: Vec<_> = (0..count).map(|_| Page::with_capacity(Self::PAGE)).collect();
        Self { stock: Self::take_stock(&pages), pages, len: 0 }
    }

    fn take_stock(pages: &[Page<T>]) -> Stock {
        let roomy = (0..pages.len()).rev().filter(|&number| !pages[number].is_full());
        Stock::new(pages.len(), roomy.collect(), Page::<T>::KEPT)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> usize {
        self.pages.iter().map(|page| page.capacity().min(Self::PAGE)).sum()
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        self.pages.get(index / Self::PAGE)?.get(index % Self::PAGE)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let index = index as usize;
        self.pages.get_mut(index / Self::PAGE)?.get_mut(index % Self::PAGE)
    }

    /// `make` is given the index that its value will have.
    #[inline(always)]
    pub(super) fn insert_with(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        let page = match self.pages.get_mut(self.stock.filling()) {
            Some(page) if !page.is_full() => page,
            _ => {
                self.fill_another_page();
                &mut self.pages[self.stock.filling()]
            }
        };
        let index = (self.stock.filling() * Self::PAGE + page.vacant()) as u32;
        page.insert(make(index));
        self.len += 1;
        index
    }

    #[cold]
    fn fill_another_page(&mut self) {
        assert!(self.len < MAX_LEN, "capacity overflow");
        self.stock.fill_another(|| {
            self.pages.push(Page::with_capacity(0));
            self.pages.len() - 1
        });
        self.pages[self.stock.filling()].spread(self.stock.is_lone());
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, index: u32) -> T {
        self.remove_if(index, |_| true).expect("a linked index is occupied")
    }

    #[inline(always)]
    pub(super) fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let number = index as usize / Self::PAGE;
        let page = self.pages.get_mut(number)?;
        let value = page.remove_if(index as usize % Self::PAGE, wanted)?;
        self.len -= 1;
        if number != self.stock.filling() && page.is_at_threshold() {
            self.restock(number);
        }
        Some(value)
    }

    #[cold]
    fn restock(&mut self, number: usize) {
        let is_thin = |number: usize| self.pages[number].is_thin();
        if self.pages[number].was_full() {
            self.stock.note_room(number);
        } else if is_thin(number) {
            self.stock.note_thin(number, is_thin);
        }
    }

    #[inline]
    pub(super) fn has_spare(&self) -> bool {
        self.stock.has_spare()
    }

    /// Packs a thin page, and gives up the memory that it had.
    pub(super) fn take_spare(&mut self) -> Option<Page<T>> {
        let number = self.stock.take_spare(|number| self.pages[number].is_thin())?;
        Some(self.pages[number].pack())
    }

    pub(super) fn clear(&mut self) {
        self.pages.iter_mut().for_each(Page::clear);
        self.len = 0;
        self.stock = Self::take_stock(&self.pages);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        for page in self.pages.iter_mut().filter(|page| page.is_thin()) {
            page.pack();
        }
        while self.pages.last().is_some_and(|page| page.len() == 0) {
            self.pages.pop();
        }
        self.pages.shrink_to_fit();
        self.stock = Self::take_stock(&self.pages);
    }

    /// How many indices its pages cover.
    #[inline]
    pub(super) fn span(&self) -> usize {
        self.pages.len() * Self::PAGE
    }

    pub(super) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn iter_page(&self, number: usize) -> impl Iterator<Item = (u32, &T)> {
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
        let roomy_stack = std::thread::Builder::new().stack_size(16 << 20);
        roomy_stack.spawn(grow_and_shrink).unwrap().join().unwrap();
    }

    fn grow_and_shrink() {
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
            assert!(arena.capacity() <= 2 * Page::<Large>::THIN * model.len() + 3 * PAGE);
            let found = (0..arena.page_count()).flat_map(|page| arena.iter_page(page));
            assert!(found.map(|(index, value)| (index, value.0[0])).eq(model.clone()));
            assert!(model.iter().all(|(&index, &value)| arena[index].0[0] == value));
        }
        assert!(packed > 0);
    }
}
