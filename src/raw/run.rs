//! A run: timers that come with one deadline, and join their bucket together.
//!
//! A server that gives every request the same timeout makes thousands of these a tick. Once a deadline
//! has filled two chunks in a row, the next chunk is linked whole, ahead of its timers. Each of them
//! then costs one store, and can be unlinked like any other.
//!
//! The chunk names its timers only when it is full or the run ends. So the run is ended before anything
//! reads a waiting bucket: a turn, or a search for the earliest timer.

use super::bucket::{CHUNK_LEN, Spot};
use super::layout::{Layout, Place};
use super::levels::BucketId;

pub(super) struct OpenRun {
    deadline: u64,
    bucket_id: BucketId,
    chunk: u32,
    timers: [u32; CHUNK_LEN],
    /// The positions that are taken. All are, once the run has ended.
    len: usize,
    /// The deadline that last filled a chunk by itself.
    candidate: u64,
}

impl OpenRun {
    pub(super) fn ended() -> Self {
        let (bucket_id, timers) = (BucketId::ANY, [0; CHUNK_LEN]);
        Self { deadline: 0, bucket_id, chunk: 0, timers, len: CHUNK_LEN, candidate: 0 }
    }

    #[inline(always)]
    pub(super) fn join(&mut self, layout: &mut Layout, timer: u32, deadline: u64) -> Option<Place> {
        let position = self.len;
        if deadline != self.deadline || position >= CHUNK_LEN {
            return None;
        }
        let place =
            Place::Level(self.bucket_id, Spot { chunk: self.chunk, position: position as u8 });
        (self.timers[position], self.len) = (timer, position + 1);
        if self.len == CHUNK_LEN {
            self.go_on(layout);
        }
        Some(place)
    }

    #[inline(never)]
    fn go_on(&mut self, layout: &mut Layout) {
        layout.chunks[self.chunk].name(self.timers);
        (self.chunk, self.len) = (layout.link_chunk(self.bucket_id, self.deadline), 0);
    }

    /// A timer with this deadline has just filled a chunk of that bucket.
    pub(super) fn offer(&mut self, layout: &mut Layout, bucket_id: BucketId, deadline: u64) {
        if deadline == self.candidate && deadline > layout.cursor {
            self.end(layout);
            (self.deadline, self.bucket_id) = (deadline, bucket_id);
            (self.chunk, self.len) = (layout.link_chunk(bucket_id, deadline), 0);
        }
        self.candidate = deadline;
    }

    /// Names the chunk's timers, and gives up the positions that none has taken.
    pub(super) fn end(&mut self, layout: &mut Layout) {
        if self.len < CHUNK_LEN {
            layout.chunks[self.chunk].name(self.timers);
            let unused = (1 << CHUNK_LEN) - (1 << self.len);
            layout.levels.remove_all(&mut layout.chunks, self.bucket_id, self.chunk, unused);
            self.len = CHUNK_LEN;
        }
    }
}
