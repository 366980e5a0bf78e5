//! The data structure: no threads, locks or clock.
//!
//! A [`RawWheel`] is two halves that meet at a timer's index. One stores the timers, and the other
//! keeps their indices in order of deadline. Start at `layout`, and then read `cascade`.
//!
//! | Half | Module | Job |
//! |---|---|---|
//! | Storage | `arena` | Values by index, in pages; memory follows the values that are left |
//! | | `page` | One page, spread out or packed |
//! | | `stock` | Which page fills next, and which to pack |
//! | | `timer` | A value with its header: stamp, deadline and place |
//! | | `key` | An index and a stamp, so that a stale key matches nothing |
//! | Order | `layout` | The places where a timer can stand; linking and unlinking |
//! | | `cascade` | Moving the cursor forward, and timers down the levels |
//! | | `levels` | The rings of buckets, and which level a deadline belongs to |
//! | | `bucket` | Timers in insertion order, as chunks of indices |
//! | | `near` | A short sorted list, which spares a sparse wheel the levels |
//! | | `overdue` | Timers whose deadline had passed when they came |
//! | | `vacated` | Removals that are finished in batches |
//! | | `express` | A layout with three short cuts, for a shard's tasks |
//! | | `intake` | Far timers, left unsorted until most have been cancelled |
//! | | `run` | Timers of one deadline, linked a chunk at a time |
//! | | `front` | Due timers, unlinked a chunk at a time |
//! | Both | `driver` | Calls of bounded work, for the layers that hold a lock |

mod arena;
mod bucket;
mod cascade;
mod driver;
mod express;
mod front;
mod intake;
mod key;
mod layout;
mod levels;
mod near;
mod overdue;
mod page;
mod run;
mod stock;
#[cfg(all(test, not(tickwheel_loom)))]
mod tests;
mod timer;
mod vacated;

use std::num::NonZeroU64;
use std::{fmt, mem};

pub use self::key::Key;

pub(crate) use self::arena::MAX_LEN;
pub(crate) use self::driver::SPIKE;
pub(crate) use self::express::Express;
pub(crate) use self::layout::{Layout, Place};
pub(crate) use self::page::{LONGEST_PAGE, Page};
pub(crate) use self::stock::Stock;
pub(crate) use self::timer::{Header, Timer, TimerHeaders};

use self::arena::Arena;
use self::bucket::CHUNK_LEN;
use self::cascade::SLICE;

/// The most that [`RawWheel::with_capacity`] reserves.
const MAX_RESERVED: usize = 1 << 24;

/// A hierarchical timing wheel as a plain collection, for use in your own event loop.
///
/// Time is a `u64` count of ticks, starting at 0; what a tick stands for is up to you. Inserting,
/// removing and resetting take O(1) for any deadline from now on. A deadline that has already passed
/// is sorted in among the other such deadlines, in time logarithmic in their number.
///
/// ```
/// use tickwheel::RawWheel;
///
/// let mut wheel = RawWheel::new();
/// wheel.insert(30, "close the connection");
/// wheel.insert(10, "send a ping");
/// let resend = wheel.insert(20, "resend");
/// wheel.remove(resend);
///
/// let mut log = Vec::new();
/// while let Some(tick) = wheel.next_wake() {
///     wheel.advance(tick); // An event loop would first wait for this tick.
///     while let Some(job) = wheel.pop() {
///         log.push((tick, job));
///     }
/// }
/// assert_eq!(log, [(10, "send a ping"), (30, "close the connection")]);
/// ```
#[derive(Clone)]
pub struct RawWheel<T> {
    next_stamp: NonZeroU64,
    timers: Arena<Timer<T>>,
    layout: Layout,
}

impl<T> RawWheel<T> {
    /// Creates an empty wheel at tick 0, without allocating.
    #[must_use]
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// Creates an empty wheel with room for `capacity` timers, or for 2<sup>24</sup> if that is less.
    ///
    /// A wheel grows a page at a time and never copies its timers, so this is seldom needed.
    #[must_use]
    pub fn with_capacity(capacity: usize) -> Self {
        let capacity = capacity.min(MAX_RESERVED);
        Self {
            next_stamp: NonZeroU64::MIN,
            timers: Arena::with_capacity(capacity),
            layout: Layout::new(0, Arena::with_capacity(capacity / CHUNK_LEN)),
        }
    }

    /// Adds a timer that falls due at the tick `deadline`.
    ///
    /// # Panics
    ///
    /// If the wheel already holds about 2<sup>32</sup> timers.
    #[inline]
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        self.layout.make_room(deadline, &mut self.timers);
        let stamp = self.next_stamp;
        self.next_stamp = stamp.saturating_add(1);
        let index = self.timers.insert_with(|index| {
            let place = self.layout.link(index, deadline);
            Timer { header: Header { stamp, deadline, place }, value }
        });
        Key { index, stamp }
    }

    /// Removes a timer, due or not, and returns its value. Returns `None` for a stale key.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let timer = self.timers.remove_if(key.index, |timer| timer.header.stamp == key.stamp)?;
        self.layout.unlink(key.index, timer.header);
        Some(timer.value)
    }

    /// Gives a timer, due or not, a new deadline. Returns `false` for a stale key.
    ///
    /// The key stays valid. Among equal deadlines, the timer counts as newly inserted.
    ///
    /// ```
    /// let mut wheel = tickwheel::RawWheel::new();
    /// let idle = wheel.insert(60, "idle");
    /// assert!(wheel.reset(idle, 90));
    /// assert_eq!(wheel.deadline(idle), Some(90));
    /// ```
    #[inline]
    pub fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let Some(timer) = self.timer(key) else {
            return false;
        };
        self.layout.unlink(key.index, timer.header);
        self.layout.make_room(deadline, &mut self.timers);
        let timer = self.timers.header_mut(key.index);
        (timer.deadline, timer.place) = (deadline, self.layout.link(key.index, deadline));
        true
    }

    /// Moves time forward to the tick `now`. A step back is ignored.
    ///
    /// If you call this by each [`next_wake`](Self::next_wake), no call moves more than about 500
    /// timers between levels, however many are pending. If you leap past it, the work that was missed
    /// is made up by later calls and by [`pop`](Self::pop); the results are the same.
    #[inline]
    pub fn advance(&mut self, now: u64) {
        let missed_a_call = self.layout.is_behind() && now > self.layout.now;
        self.layout.now = self.layout.now.max(now);
        if self.layout.needs_turn() {
            let missed = if missed_a_call { self.layout.backlog } else { 0 };
            self.layout.turn(SLICE + missed, &mut self.timers);
        }
    }

    /// Removes the next due timer and returns its value: by deadline, ties in insertion order.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.pop_entry().map(|(.., value)| value)
    }

    /// Like [`pop`](Self::pop), but also returns the timer's deadline, and its key, which is now stale.
    ///
    /// ```
    /// let mut wheel = tickwheel::RawWheel::new();
    /// let ping = wheel.insert(10, "ping");
    /// assert_eq!(wheel.pop_entry(), None);
    /// wheel.advance(25);
    /// assert_eq!(wheel.pop_entry(), Some((ping, 10, "ping")));
    /// ```
    #[inline]
    pub fn pop_entry(&mut self) -> Option<(Key, u64, T)> {
        self.turn_until_due();
        self.pop_due()
    }

    /// The key, deadline and value of the timer that [`pop`](Self::pop) would remove.
    #[inline]
    pub fn peek(&mut self) -> Option<(Key, u64, &T)> {
        self.turn_until_due();
        let index = self.layout.first_due(&self.timers)?;
        Some(self.timers[index].entry(index))
    }

    /// The key, deadline and value of the timer that is first in line, due or not.
    ///
    /// It takes O(1) if deadlines were inserted in rising order, as with one time to live for all.
    /// Otherwise it may search the first bucket of each level, and timers that are far off share a
    /// wide bucket: at worst, that is all of them. To learn how long an event loop may wait,
    /// [`next_wake`](Self::next_wake) is always O(1).
    ///
    /// ```
    /// let mut cache = tickwheel::RawWheel::new();
    /// cache.insert(9_000, "fresh");
    /// cache.insert(5_000, "nearly stale");
    ///
    /// // The cache is full, so the entry that would expire first makes room.
    /// let (key, deadline, _) = cache.earliest().unwrap();
    /// assert_eq!((deadline, cache.remove(key)), (5_000, Some("nearly stale")));
    /// ```
    #[must_use]
    pub fn earliest(&self) -> Option<(Key, u64, &T)> {
        let index = self.layout.earliest(&self.timers)?;
        Some(self.timers[index].entry(index))
    }

    /// The tick by which to call [`advance`](Self::advance) again, or `None` if the wheel is empty.
    ///
    /// It is never after the earliest deadline to come, and may be before it. It is the current tick
    /// if timers are due, or if the wheel has more work to do right away.
    #[inline]
    #[must_use]
    pub fn next_wake(&self) -> Option<u64> {
        let Layout { now, wake, due_len, .. } = self.layout;
        let at_once = due_len > 0 || self.layout.is_behind();
        (!self.is_empty()).then(|| if at_once { now } else { wake.max(now) })
    }

    /// The latest tick given to [`advance`](Self::advance).
    #[must_use]
    pub fn now(&self) -> u64 {
        self.layout.now
    }

    /// A timer's value, or `None` for a stale key.
    #[inline]
    #[must_use]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.timer(key).map(|timer| &timer.value)
    }

    /// A timer's value, to change in place, or `None` for a stale key.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let timer = self.timers.get_mut(key.index)?;
        (timer.header.stamp == key.stamp).then_some(&mut timer.value)
    }

    /// A timer's deadline, or `None` for a stale key.
    #[inline]
    #[must_use]
    pub fn deadline(&self, key: Key) -> Option<u64> {
        self.timer(key).map(|timer| timer.header.deadline)
    }

    /// The key, deadline and value of every timer, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64, &T)> {
        (0..self.page_count()).flat_map(|page| self.iter_page(page))
    }

    /// The number of timers, due ones included.
    #[must_use]
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    /// Whether the wheel holds no timer.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of timers that the wheel has room for.
    #[must_use]
    pub fn capacity(&self) -> usize {
        self.timers.capacity()
    }

    /// Removes every timer. The time and the memory are kept, and all keys become stale.
    pub fn clear(&mut self) {
        let mut chunks = mem::replace(&mut self.layout.chunks, Arena::with_capacity(0));
        chunks.clear();
        self.layout = Layout::new(self.layout.now, chunks);
        self.timers.clear();
    }

    /// Frees memory, so that what is left is in proportion to the timers, however they are scattered.
    /// Keys stay valid.
    pub fn shrink_to_fit(&mut self) {
        self.layout.flush_vacated();
        self.timers.shrink_to_fit();
        self.layout.chunks.shrink_to_fit();
        if !self.layout.uses_buckets() {
            self.layout.levels = Default::default();
        }
    }

    #[inline]
    fn timer(&self, key: Key) -> Option<&Timer<T>> {
        let timer = self.timers.get(key.index)?;
        (timer.header.stamp == key.stamp).then_some(timer)
    }

    #[inline]
    fn turn_until_due(&mut self) {
        let layout = &mut self.layout;
        while layout.wake <= layout.now && layout.cursor < layout.now && layout.reached.is_empty() {
            layout.turn(SLICE, &mut self.timers);
        }
    }
}

impl<T> Default for RawWheel<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for RawWheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawWheel")
            .field("now", &self.now())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
