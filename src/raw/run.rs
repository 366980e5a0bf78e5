//! A run: timers that come with one deadline, and join their bucket together.
//!
//! A server that gives every request the same timeout makes thousands of these a tick. Once a deadline
//! has filled two chunks in a row, the next chunk is linked whole, ahead of its timers. Each of them
//! then costs one store, and can be unlinked like any other.
//!
//! The chunk names its timers only when the run is closed. So that comes before anything that reads
//! a waiting bucket: a turn, or a search for the earliest timer.

use super::bucket::{CHUNK_LEN, Spot};
use super::layout::{Layout, Place};
use super::levels::Slot;

pub(crate) struct Run {
    deadline: u64,
    slot: Slot,
    chunk: u32,
    timers: [u32; CHUNK_LEN],
    /// The positions that are taken. All are, while the run is closed.
    len: usize,
    /// The deadline that last filled a chunk by itself.
    candidate: u64,
}

impl Run {
    pub(crate) fn closed() -> Self {
        let (slot, timers) = (Slot::ANY, [0; CHUNK_LEN]);
        Self { deadline: 0, slot, chunk: 0, timers, len: CHUNK_LEN, candidate: 0 }
    }

    /// Stands in for [`Layout::link`].
    #[inline(always)]
    pub(crate) fn link(&mut self, layout: &mut Layout, timer: u32, deadline: u64) -> Place {
        let position = self.len;
        if deadline == self.deadline && position < CHUNK_LEN {
            let place = Place::Level(self.slot, Spot { chunk: self.chunk, position: position as u8 });
            (self.timers[position], self.len) = (timer, position + 1);
            if self.len == CHUNK_LEN {
                self.go_on(layout);
            }
            return place;
        }
        let place = layout.link(timer, deadline);
        if let Place::Level(slot, spot) = place {
            if usize::from(spot.position) == CHUNK_LEN - 1 {
                self.note_full_chunk(layout, slot, deadline);
            }
        }
        place
    }

    #[inline(never)]
    fn note_full_chunk(&mut self, layout: &mut Layout, slot: Slot, deadline: u64) {
        if deadline == self.candidate && deadline > layout.cursor {
            self.close(layout);
            (self.deadline, self.slot) = (deadline, slot);
            (self.chunk, self.len) = (layout.link_chunk(slot, deadline), 0);
        }
        self.candidate = deadline;
    }

    #[inline(never)]
    fn go_on(&mut self, layout: &mut Layout) {
        layout.chunks[self.chunk].name(self.timers);
        (self.chunk, self.len) = (layout.link_chunk(self.slot, self.deadline), 0);
    }

    /// Names the chunk's timers, and gives up the positions that none has taken.
    pub(crate) fn close(&mut self, layout: &mut Layout) {
        if self.len < CHUNK_LEN {
            layout.chunks[self.chunk].name(self.timers);
            let unused = (1 << CHUNK_LEN) - (1 << self.len);
            layout.levels.remove_all(&mut layout.chunks, self.slot, self.chunk, unused);
            self.len = CHUNK_LEN;
        }
    }
}
