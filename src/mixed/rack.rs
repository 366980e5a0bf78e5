//! A rack: the timers of one type.

use std::any::Any;

use crate::raw::{Arena, Header, Timer};

pub(super) struct Rack<T> {
    pub(super) timers: Arena<Timer<T>>,
    /// For each page, what to add to an index of `timers` to get the wheel's. The sum may wrap.
    pub(super) shifts: Vec<u32>,
}

impl<T> Rack<T> {
    pub(super) const PAGE: usize = Arena::<Timer<T>>::PAGE;

    pub(super) fn new() -> Self {
        Self { timers: Arena::with_capacity(0), shifts: Vec::new() }
    }
}

/// What can be done with a rack without knowing its type. Indices are the rack's own.
pub(super) trait AnyRack: Send {
    fn as_any(&mut self) -> &mut dyn Any;
    fn header(&self, index: u32) -> Option<&Header>;
    fn header_mut(&mut self, index: u32) -> Option<&mut Header>;
    fn page_len(&self) -> u32;
    fn take_spare(&mut self) -> Option<Box<dyn Any>>;
}

impl<T: Send + 'static> AnyRack for Rack<T> {
    fn as_any(&mut self) -> &mut dyn Any {
        self
    }

    fn header(&self, index: u32) -> Option<&Header> {
        self.timers.get(index).map(|timer| &timer.header)
    }

    fn header_mut(&mut self, index: u32) -> Option<&mut Header> {
        self.timers.get_mut(index).map(|timer| &mut timer.header)
    }

    fn page_len(&self) -> u32 {
        Self::PAGE as u32
    }

    fn take_spare(&mut self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.timers.take_spare()?))
    }
}
