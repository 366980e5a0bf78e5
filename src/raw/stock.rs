//! Which of a set of pages takes the next value, and which should be packed.

use std::collections::VecDeque;
use std::mem;

/// How far back among the pages with room it looks for a thin one.
const RECENT: usize = 16;

/// Knows its pages only by number.
#[derive(Clone)]
pub(crate) struct Stock {
    /// The page that takes inserts until it is full, or `usize::MAX`. Values of one age so share pages,
    /// which then empty together.
    filling: usize,
    /// Every other page that has room.
    roomy: Vec<usize>,
    /// Pages that were seen to grow thin, oldest first. Some may have filled up again since.
    thin: VecDeque<usize>,
    /// By number: whether a page is in `thin`.
    is_listed: Vec<bool>,
    /// The thin pages that are left as they are, so that a steady flow of values does not allocate.
    kept: usize,
    pages: usize,
}

impl Stock {
    /// For this many pages, of which the last in `roomy` fills first.
    pub(crate) fn new(pages: usize, roomy: Vec<usize>, kept: usize) -> Self {
        Self {
            filling: usize::MAX,
            roomy,
            thin: VecDeque::new(),
            is_listed: Vec::new(),
            kept,
            pages,
        }
    }

    #[inline]
    pub(crate) fn filling(&self) -> usize {
        self.filling
    }

    /// A lone page grows by doubling, so that a small wheel stays small.
    pub(crate) fn is_lone(&self) -> bool {
        self.pages == 1
    }

    /// Moves on from a full page, to one with room or else to one that is added.
    pub(crate) fn fill_another(&mut self, add_page: impl FnOnce() -> usize) {
        // A thin page that was kept has the most room, and memory for it.
        let mut recent = self.roomy.len().saturating_sub(RECENT)..self.roomy.len();
        let kept = recent.find(|&at| self.thin.front() == Some(&self.roomy[at]));
        let kept = kept.and_then(|at| self.pop_thin().map(|_| self.roomy.remove(at)));
        self.filling = kept.or_else(|| self.roomy.pop()).unwrap_or_else(|| {
            self.pages += 1;
            add_page()
        });
    }

    /// A page other than the filling one has ceased to be full.
    pub(crate) fn note_room(&mut self, number: usize) {
        self.roomy.push(number);
    }

    /// A page other than the filling one is thin.
    pub(crate) fn note_thin(&mut self, number: usize, is_thin: impl Fn(usize) -> bool) {
        if !self.has_spare() {
            // The list is short. Those that have filled up again must not count among the kept.
            self.thin.retain(|&it| {
                self.is_listed[it] = it != self.filling && is_thin(it);
                self.is_listed[it]
            });
        }
        if self.is_listed.len() <= number {
            self.is_listed.resize(number + 1, false);
        }
        if !mem::replace(&mut self.is_listed[number], true) {
            self.thin.push_back(number);
        }
    }

    fn pop_thin(&mut self) -> Option<usize> {
        self.thin.pop_front().inspect(|&number| self.is_listed[number] = false)
    }

    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.thin.len() > self.kept
    }

    /// The next page to pack.
    pub(crate) fn take_spare(&mut self, is_thin: impl Fn(usize) -> bool) -> Option<usize> {
        while self.has_spare() {
            let number = self.pop_thin()?;
            if number != self.filling && is_thin(number) {
                return Some(number);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps one thin page. Page 0 is filling, and pages 1 to 3 have room.
    fn stock() -> Stock {
        let mut stock = Stock::new(4, vec![1, 2, 3, 0], 1);
        stock.fill_another(|| unreachable!("a page has room"));
        stock
    }

    #[test]
    fn only_the_first_page_is_lone() {
        let mut stock = Stock::new(0, Vec::new(), 1);
        let mut add = |number| {
            stock.fill_another(|| number);
            stock.is_lone()
        };
        assert_eq!([add(0), add(1)], [true, false]);
    }

    #[test]
    fn the_oldest_thin_page_beyond_those_that_are_kept_is_spare() {
        let mut stock = stock();
        stock.note_thin(2, |_| true);
        stock.note_thin(2, |_| true);
        assert!(!stock.has_spare());
        stock.note_thin(1, |_| true);
        stock.note_thin(3, |_| true);
        // Page 2 has filled up since.
        let mut take = || stock.take_spare(|number| number != 2);
        assert_eq!([take(), take()], [Some(1), None]);
    }

    #[test]
    fn a_page_that_has_filled_up_again_does_not_count_among_the_kept() {
        let mut stock = stock();
        stock.note_thin(1, |_| true);
        stock.note_thin(2, |number| number != 1);
        assert!(!stock.has_spare());
    }

    #[test]
    fn a_thin_page_that_was_kept_fills_next() {
        let mut stock = stock();
        stock.note_thin(2, |_| true);
        stock.fill_another(|| unreachable!("a page has room"));
        assert_eq!(stock.filling(), 2);
    }
}
