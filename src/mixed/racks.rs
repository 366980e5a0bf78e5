//! All pages of a wheel, found by index, or by type through their rack.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher};

use super::Tagged;
use super::page::{AnyPage, Functions, PageOf};
use crate::raw::{Header, Key, LONGEST_PAGE, MAX_LEN, Stock, Timer, TimerHeaders};

const HINTS: usize = 256;

pub(super) struct Racks<Tag> {
    /// Each page has [`LONGEST_PAGE`] indices, of which a shorter one uses the first.
    directory: Vec<Entry<Tag>>,
    /// For each type, its pages.
    racks: Vec<Stock>,
    by_type: HashMap<TypeId, u32, BuildHasherDefault<Unhashed>>,
    /// The filling page of the last type to have this hash. It spares a look at `by_type`.
    hints: [u32; HINTS],
    /// The racks that may have memory to spare.
    untidy: Vec<u32>,
}

struct Entry<Tag> {
    page: AnyPage,
    tag: Tag,
    rack: u32,
}

/// The number of a page, and the position in it.
#[inline(always)]
fn split(index: u32) -> (usize, usize) {
    (index as usize / LONGEST_PAGE, index as usize % LONGEST_PAGE)
}

/// A type's place in the hints. Where the type is known, the compiler works it out.
#[inline(always)]
fn hint(id: TypeId) -> usize {
    BuildHasherDefault::<Unhashed>::default().hash_one(id) as usize % HINTS
}

impl<Tag: Copy> Racks<Tag> {
    pub(super) fn new() -> Self {
        let (directory, racks, by_type, untidy) = Default::default();
        Self { directory, racks, by_type, hints: [u32::MAX; HINTS], untidy }
    }

    /// `make` is given the index that its timer will have.
    #[inline(always)]
    pub(super) fn insert_with<T: Tagged<Tag>>(
        &mut self,
        make: impl FnOnce(u32) -> Timer<T>,
    ) -> u32 {
        let mut number = self.hints[hint(TypeId::of::<T>())] as usize;
        let page = loop {
            match self.page_mut::<T>(number) {
                Some(page) if !page.is_full() => break page,
                _ => number = self.find_room(TypeId::of::<T>(), T::TAG, Functions::of::<T>()),
            }
        };
        let index = (number * LONGEST_PAGE + page.vacant()) as u32;
        page.insert(make(index));
        index
    }

    /// Returns the number of a page of this type that has room.
    #[cold]
    fn find_room(&mut self, id: TypeId, tag: Tag, functions: &'static Functions) -> usize {
        let rack = self.rack_of(id, functions.kept);
        let stock = &mut self.racks[rack as usize];
        if self.directory.get(stock.filling()).is_none_or(|entry| entry.page.is_full()) {
            stock.fill_another(|| {
                self.directory.push(Entry { page: AnyPage::new(functions), tag, rack });
                self.directory.len() - 1
            });
            self.directory[stock.filling()].page.spread(stock.is_lone());
        }
        self.hints[hint(id)] = stock.filling() as u32;
        stock.filling()
    }

    fn rack_of(&mut self, id: TypeId, kept: usize) -> u32 {
        *self.by_type.entry(id).or_insert_with(|| {
            self.racks.push(Stock::new(0, Vec::new(), kept));
            self.racks.len() as u32 - 1
        })
    }

    #[inline(always)]
    pub(super) fn remove_if<T: 'static>(
        &mut self,
        index: u32,
        wanted: impl FnOnce(&Header) -> bool,
    ) -> Option<Timer<T>> {
        let (number, position) = split(index);
        let Entry { page, rack, .. } = self.directory.get_mut(number)?;
        let (page, rack) = (page.of::<T>()?, *rack);
        let timer = page.remove_if(position, |timer| wanted(&timer.header))?;
        if page.is_at_threshold() && self.racks[rack as usize].filling() != number {
            let was_full = page.was_full();
            self.restock(rack, number, was_full);
        }
        Some(timer)
    }

    #[cold]
    fn restock(&mut self, rack: u32, number: usize, was_full: bool) {
        let is_thin = |number: usize| self.directory[number].page.is_thin();
        let stock = &mut self.racks[rack as usize];
        let had_spare = stock.has_spare();
        if was_full {
            stock.note_room(number);
        } else if is_thin(number) {
            stock.note_thin(number, is_thin);
        }
        if stock.has_spare() && !had_spare {
            self.untidy.push(rack);
        }
    }

    pub(super) fn timer_mut<T: 'static>(&mut self, index: u32) -> Option<&mut Timer<T>> {
        let (number, position) = split(index);
        self.page_mut(number)?.get_mut(position)
    }

    #[inline(always)]
    fn page_mut<T: 'static>(&mut self, number: usize) -> Option<&mut PageOf<T>> {
        self.directory.get_mut(number)?.page.of()
    }

    #[inline]
    pub(super) fn find(&self, index: u32) -> Option<&Header> {
        let (number, position) = split(index);
        self.directory.get(number)?.page.header(position)
    }

    #[inline]
    pub(super) fn find_mut(&mut self, index: u32) -> Option<&mut Header> {
        let (number, position) = split(index);
        self.directory.get_mut(number)?.page.header_mut(position)
    }

    #[inline]
    pub(super) fn tag(&self, index: u32) -> Option<Tag> {
        self.directory.get(split(index).0).map(|entry| entry.tag)
    }

    pub(super) fn keys_of_page(&self, number: usize) -> Option<Vec<Key>> {
        let positions = 0..self.directory.get(number)?.page.len();
        let indices = positions.map(|position| (number * LONGEST_PAGE + position) as u32);
        Some(indices.filter_map(|index| Some(self.find(index)?.key(index))).collect())
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.directory.len() >= MAX_LEN / LONGEST_PAGE
    }

    #[inline]
    pub(super) fn has_spare(&self) -> bool {
        !self.untidy.is_empty()
    }

    pub(super) fn take_spare(&mut self) -> Option<Box<dyn Any>> {
        loop {
            let stock = &mut self.racks[*self.untidy.last()? as usize];
            match stock.take_spare(|number| self.directory[number].page.is_thin()) {
                Some(number) => return self.directory[number].page.pack(),
                None => self.untidy.pop(),
            };
        }
    }
}

impl<Tag: Copy> TimerHeaders for Racks<Tag> {
    #[inline]
    fn header(&self, index: u32) -> &Header {
        self.find(index).expect("a linked index is occupied")
    }

    #[inline]
    fn header_mut(&mut self, index: u32) -> &mut Header {
        self.find_mut(index).expect("a linked index is occupied")
    }
}

/// A `TypeId` is a hash already.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
