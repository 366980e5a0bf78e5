//! A layout with two short cuts for a busy wheel: the [intake](super::intake) for far timers, and a
//! [run](super::run) for those with one deadline.
//!
//! Both put work off until the wheel is turned or searched, which must therefore go through here.
//! A `RawWheel` can be searched through `&self`, so it takes neither.

use std::ops::Deref;

use super::bucket::{CHUNK_LEN, Chunk};
use super::layout::{Layout, Place};
use super::levels::Slot;
use super::page::Page;
use super::run::Run;
use super::timer::{Header, Headers};

pub(crate) struct Express {
    layout: Layout,
    run: Run,
}

impl Express {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, run: Run::ended() }
    }

    /// Comes before a timer with this deadline is linked.
    #[inline(always)]
    pub(crate) fn make_room(&mut self, deadline: u64, timers: &mut impl Headers) {
        self.layout.help_intake(timers);
        self.layout.make_room(deadline, timers);
    }

    #[inline(always)]
    pub(crate) fn link(&mut self, timer: u32, deadline: u64) -> Place {
        if let Some(place) = self.layout.link_to_intake(timer, deadline) {
            return place;
        }
        if let Some(place) = self.run.join(&mut self.layout, timer, deadline) {
            return place;
        }
        let place = self.layout.link(timer, deadline);
        if let Place::Level(slot, spot) = place {
            if usize::from(spot.position) == CHUNK_LEN - 1 {
                self.note_full_chunk(slot, deadline);
            }
        }
        place
    }

    /// It is the sign of a busy wheel. A quiet one is spared the ticker's visit to sort an intake.
    #[inline(never)]
    fn note_full_chunk(&mut self, slot: Slot, deadline: u64) {
        if self.layout.open_intake(deadline) {
            // Or a timer could join it later, ahead of those that the intake has sorted behind it.
            self.run.end(&mut self.layout);
        } else {
            self.run.offer(&mut self.layout, slot, deadline);
        }
    }

    #[inline(always)]
    pub(crate) fn unlink(&mut self, timer: u32, header: Header) {
        self.layout.unlink(timer, header);
    }

    /// See [`Layout::advance_slice`].
    pub(crate) fn advance_slice(&mut self, now: u64, timers: &mut impl Headers) -> usize {
        self.run.end(&mut self.layout);
        let now = self.layout.advance_intake(now, timers);
        self.layout.advance_slice(now, timers)
    }

    /// See [`Layout::pop_due_if`].
    #[inline(always)]
    pub(crate) fn pop_due_if(
        &mut self,
        timers: &impl Headers,
        wanted: impl FnOnce(u32) -> bool,
    ) -> Option<u32> {
        self.layout.pop_due_if(timers, wanted)
    }

    /// The timer that is first in line, due or not. It may bring the next turn forward.
    pub(crate) fn find_earliest(&mut self, timers: &mut impl Headers) -> Option<u32> {
        self.run.end(&mut self.layout);
        self.layout.sort_intake(usize::MAX, timers);
        self.layout.earliest(timers)
    }

    pub(crate) fn take_spare(&mut self) -> Option<Page<Chunk>> {
        self.layout.take_spare()
    }
}

impl Deref for Express {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}
