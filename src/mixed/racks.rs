//! All racks of a wheel, found by type or by index.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::Tagged;
use super::rack::{AnyRack, Rack};
use crate::raw::{Header, Headers, Key, LONGEST_PAGE, MAX_LEN, Timer};

pub(super) struct Racks<Tag> {
    racks: Vec<Box<dyn AnyRack>>,
    by_type: HashMap<TypeId, u32, BuildHasherDefault<Unhashed>>,
    /// An entry for each page of any rack. It stands for [`LONGEST_PAGE`] indices, of which a shorter
    /// page uses the first.
    directory: Vec<Entry<Tag>>,
    /// The racks that have memory to spare.
    untidy: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Entry<Tag> {
    tag: Tag,
    rack: u32,
    /// What to take from the wheel's index to get the rack's.
    shift: u32,
}

impl<Tag: Copy> Racks<Tag> {
    pub(super) fn new() -> Self {
        let by_type = HashMap::default();
        Self { racks: Vec::new(), by_type, directory: Vec::new(), untidy: Vec::new() }
    }

    /// `make` is given the index that its timer will have.
    #[inline(always)]
    pub(super) fn insert_with<T: Tagged<Tag>>(
        &mut self,
        make: impl FnOnce(u32) -> Timer<T>,
    ) -> u32 {
        let number = match self.by_type.get(&TypeId::of::<T>()) {
            Some(&number) => number,
            None => self.add_rack(TypeId::of::<T>(), Box::new(Rack::<T>::new())),
        };
        let rack = self.racks[number as usize].as_any().downcast_mut();
        let Rack { timers, shifts } = rack.expect("a rack is listed under its type");
        let mut index = 0;
        timers.insert_with(|own| {
            let shift = match shifts.get(own as usize / Rack::<T>::PAGE) {
                Some(&shift) => shift,
                None => add_page(&mut self.directory, shifts, T::TAG, number, own),
            };
            index = own.wrapping_add(shift);
            make(index)
        });
        index
    }

    #[cold]
    fn add_rack(&mut self, id: TypeId, rack: Box<dyn AnyRack>) -> u32 {
        let number = self.racks.len() as u32;
        self.racks.push(rack);
        self.by_type.insert(id, number);
        number
    }

    #[inline(always)]
    pub(super) fn remove_if<T: 'static>(
        &mut self,
        index: u32,
        wanted: impl FnOnce(&Header) -> bool,
    ) -> Option<Timer<T>> {
        let (number, own) = self.locate(index)?;
        let rack: &mut Rack<T> = self.racks[number].as_any().downcast_mut()?;
        let timer = rack.timers.remove_if(own, |timer| wanted(&timer.header))?;
        if rack.timers.has_spare() && self.untidy.last() != Some(&(number as u32)) {
            self.untidy.push(number as u32);
        }
        Some(timer)
    }

    pub(super) fn timer_mut<T: 'static>(&mut self, index: u32) -> Option<&mut Timer<T>> {
        let (number, own) = self.locate(index)?;
        self.racks[number].as_any().downcast_mut::<Rack<T>>()?.timers.get_mut(own)
    }

    #[inline]
    pub(super) fn find(&self, index: u32) -> Option<&Header> {
        let (number, own) = self.locate(index)?;
        self.racks[number].header(own)
    }

    #[inline]
    pub(super) fn find_mut(&mut self, index: u32) -> Option<&mut Header> {
        let (number, own) = self.locate(index)?;
        self.racks[number].header_mut(own)
    }

    #[inline]
    pub(super) fn tag(&self, index: u32) -> Option<Tag> {
        self.directory.get(index as usize / LONGEST_PAGE).map(|entry| entry.tag)
    }

    /// The number of a rack, and the index within it.
    #[inline(always)]
    fn locate(&self, index: u32) -> Option<(usize, u32)> {
        let entry = self.directory.get(index as usize / LONGEST_PAGE)?;
        Some((entry.rack as usize, index.wrapping_sub(entry.shift)))
    }

    pub(super) fn keys_of_page(&self, page: usize) -> Option<Vec<Key>> {
        let len = self.racks[self.directory.get(page)?.rack as usize].page_len();
        let indices = (0..len).map(|position| (page * LONGEST_PAGE) as u32 + position);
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
            match self.racks[*self.untidy.last()? as usize].take_spare() {
                None => self.untidy.pop(),
                spare => return spare,
            };
        }
    }
}

/// Lists the page that a rack has just begun, at its index `first`. Returns the page's shift.
#[cold]
fn add_page<Tag>(
    directory: &mut Vec<Entry<Tag>>,
    shifts: &mut Vec<u32>,
    tag: Tag,
    rack: u32,
    first: u32,
) -> u32 {
    let shift = (directory.len() * LONGEST_PAGE) as u32 - first;
    directory.push(Entry { tag, rack, shift });
    shifts.push(shift);
    shift
}

impl<Tag: Copy> Headers for Racks<Tag> {
    #[inline]
    fn header(&self, index: u32) -> &Header {
        self.find(index).expect("a linked index is occupied")
    }

    #[inline]
    fn header_mut(&mut self, index: u32) -> &mut Header {
        self.find_mut(index).expect("a linked index is occupied")
    }
}

/// A `TypeId` is a hash already, and one that the compiler knows.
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
