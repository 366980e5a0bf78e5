//! A layout with three short cuts for a busy wheel: the [intake](super::intake) for far timers, a
//! [run](super::run) for those with one deadline, and the [front](super::front) for a burst.
//!
//! Each puts work off, so every turn and search must go through here, to finish that work first.
//! A `RawWheel` can be searched through `&self`, so it takes no short cut.

use std::ops::Deref;

use super::bucket::{CHUNK_LEN, Chunk};
use super::front::FrontChunk;
use super::layout::{Layout, Place};
use super::levels::BucketId;
use super::page::Page;
use super::run::OpenRun;
use super::timer::{Header, TimerHeaders};

pub(crate) struct Express {
    layout: Layout,
    run: OpenRun,
    front: FrontChunk,
}

impl Express {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, run: OpenRun::ended(), front: FrontChunk::default() }
    }

    /// Comes before a timer with this deadline is linked.
    #[inline(always)]
    pub(crate) fn make_room(&mut self, deadline: u64, timers: &mut impl TimerHeaders) {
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
        self.front.is_contested |= deadline < self.layout.cursor;
        let place = self.layout.link(timer, deadline);
        if let Place::Level(bucket_id, spot) = place {
            if usize::from(spot.position) == CHUNK_LEN - 1 {
                self.note_full_chunk(bucket_id, deadline);
            }
        }
        place
    }

    /// Only a busy wheel fills a chunk, so the short cuts start here. A quiet one is spared the ticker's
    /// visit to sort an intake.
    #[inline(never)]
    fn note_full_chunk(&mut self, bucket_id: BucketId, deadline: u64) {
        if self.layout.open_intake(deadline) {
            // Otherwise a later timer could join the run, and overtake those that went through the intake.
            self.run.end(&mut self.layout);
        } else {
            self.run.offer(&mut self.layout, bucket_id, deadline);
        }
    }

    #[inline(always)]
    pub(crate) fn unlink(&mut self, timer: u32, header: Header) {
        match header.place {
            Place::Intake(spot) => self.layout.intake.timers.remove(&mut self.layout.chunks, spot),
            Place::Level(_, spot) if self.front.remove(timer, spot) => {}
            _ => self.layout.unlink(timer, header),
        }
    }

    /// See [`Layout::advance_slice`].
    pub(crate) fn advance_slice(&mut self, now: u64, timers: &mut impl TimerHeaders) -> usize {
        self.run.end(&mut self.layout);
        let now = self.layout.advance_intake(now, timers);
        self.layout.advance_slice(now, timers)
    }

    pub(crate) fn due_len(&self) -> usize {
        self.front.len() + self.layout.due_len
    }

    pub(crate) fn first_due(&self, timers: &impl TimerHeaders) -> Option<u32> {
        let firsts = self.front.first().into_iter().chain(self.layout.first_due(timers));
        firsts.min_by_key(|&timer| timers.header(timer).deadline)
    }

    /// Unlinks the timer of [`first_due`](Self::first_due), if it is due by `tick`.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self, tick: u64, timers: &impl TimerHeaders) -> Option<u32> {
        match self.front.first() {
            Some(timer) if self.layout.cursor <= tick && !self.front.is_contested => {
                self.front.remove_first();
                Some(timer)
            }
            _ => self.pop_due_with_care(tick, timers),
        }
    }

    #[inline(never)]
    fn pop_due_with_care(&mut self, tick: u64, timers: &impl TimerHeaders) -> Option<u32> {
        let layout = &mut self.layout;
        if self.front.first().is_none() && layout.reached.len() > CHUNK_LEN {
            self.front = FrontChunk::of(&layout.reached.pop_chunk(&mut layout.chunks));
            self.front.is_contested = !layout.overdue.is_empty();
            layout.due_len -= self.front.len();
        }
        let is_due = |timer| timers.header(timer).deadline <= tick;
        let Some(in_front) = self.front.first() else {
            let all_are = layout.cursor <= tick;
            return layout.pop_due_if(timers, |timer| all_are || is_due(timer));
        };
        if self.front.is_contested && self.first_due(timers) != Some(in_front) {
            return self.layout.pop_due_if(timers, is_due);
        }
        is_due(in_front).then(|| self.front.remove_first())?;
        Some(in_front)
    }

    /// The timer that is first in line, due or not. It may bring the next turn forward.
    pub(crate) fn find_earliest(&mut self, timers: &mut impl TimerHeaders) -> Option<u32> {
        self.run.end(&mut self.layout);
        self.layout.sort_intake(usize::MAX, timers);
        self.first_due(timers).or_else(|| self.layout.earliest(timers))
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
