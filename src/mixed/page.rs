//! A page of timers of one type, held by code that does not know the type.

use std::any::Any;
use std::hint::black_box;

use crate::raw::{Header, Page, Timer};

/// `dyn Any` beside a table of functions. With a trait of its own, a downcast would take two indirect
/// calls, not one.
pub(super) struct AnyPage {
    page: Box<dyn Any + Send>,
    functions: &'static Functions,
}

/// All that is done to a page without knowing its type.
pub(super) struct Functions {
    new: fn() -> Box<dyn Any + Send>,
    header: fn(&dyn Any, usize) -> Option<&Header>,
    header_mut: fn(&mut dyn Any, usize) -> Option<&mut Header>,
    is_thin: fn(&dyn Any) -> bool,
    pack: fn(&mut dyn Any) -> Option<Box<dyn Any>>,
    is_full: fn(&dyn Any) -> bool,
    spread: fn(&mut dyn Any, bool),
    len: usize,
    pub(super) kept: usize,
}

pub(super) type PageOf<T> = Page<Timer<T>>;

/// A call keeps the test for a vacant slot a branch. As a select, it would make all that follows wait
/// for the slot's cache miss.
#[cold]
#[inline(never)]
fn vacant<T>() -> Option<T> {
    black_box(None)
}

impl Functions {
    #[inline(always)]
    pub(super) fn of<T: Send + 'static>() -> &'static Self {
        &Self {
            new: || Box::new(PageOf::<T>::with_capacity(0)),
            header: |page, position| Some(&page.downcast_ref::<PageOf<T>>()?.get(position)?.header),
            header_mut: |page, position| {
                let Some(timer) = page.downcast_mut::<PageOf<T>>()?.get_mut(position) else {
                    return vacant();
                };
                Some(&mut timer.header)
            },
            is_thin: |page| page.downcast_ref().is_some_and(PageOf::<T>::is_thin),
            pack: |page| Some(Box::new(page.downcast_mut::<PageOf<T>>()?.pack())),
            is_full: |page| page.downcast_ref().is_some_and(PageOf::<T>::is_full),
            spread: |page, is_lone| {
                _ = page.downcast_mut::<PageOf<T>>().map(|it| it.spread(is_lone))
            },
            len: PageOf::<T>::LEN,
            kept: PageOf::<T>::KEPT,
        }
    }
}

impl AnyPage {
    pub(super) fn new(functions: &'static Functions) -> Self {
        Self { page: (functions.new)(), functions }
    }

    pub(super) fn is_full(&self) -> bool {
        (self.functions.is_full)(&*self.page)
    }

    pub(super) fn spread(&mut self, is_lone: bool) {
        (self.functions.spread)(&mut *self.page, is_lone);
    }

    #[inline(always)]
    pub(super) fn of<T: 'static>(&mut self) -> Option<&mut PageOf<T>> {
        self.page.downcast_mut()
    }

    #[inline]
    pub(super) fn header(&self, position: usize) -> Option<&Header> {
        (self.functions.header)(&*self.page, position)
    }

    #[inline]
    pub(super) fn header_mut(&mut self, position: usize) -> Option<&mut Header> {
        (self.functions.header_mut)(&mut *self.page, position)
    }

    pub(super) fn is_thin(&self) -> bool {
        (self.functions.is_thin)(&*self.page)
    }

    /// Returns the memory that it had.
    pub(super) fn pack(&mut self) -> Option<Box<dyn Any>> {
        (self.functions.pack)(&mut *self.page)
    }

    /// The positions that it has.
    pub(super) fn len(&self) -> usize {
        self.functions.len
    }
}
