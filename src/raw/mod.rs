//! The data structure: no threads, locks or clock.

mod arena;
mod bucket;
mod cascade;
mod driver;
mod due;
mod key;
mod levels;
#[cfg(all(test, not(tickwheel_loom)))]
mod tests;

use std::fmt;
use std::num::NonZeroU64;

pub use self::key::Key;

use self::arena::Arena;
use self::bucket::{CHUNK_LEN, Chunks, Spot};
use self::cascade::{CROWDED, SLICE};
use self::due::Due;
use self::levels::{Level, Levels};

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
    /// The caller's time.
    now: u64,
    /// The tick that the levels are laid out from. It trails `now` while there is nothing to do.
    cursor: u64,
    /// Before this tick, a turn would find nothing to do.
    wake: u64,
    /// The timers per tick that the early cascade must move to finish in time.
    backlog: usize,
    next_stamp: NonZeroU64,
    timers: Arena<Timer<T>, 1024>,
    chunks: Chunks,
    due: Due,
    levels: Levels,
    #[cfg(test)]
    moved: usize,
}

#[derive(Clone)]
struct Timer<T> {
    stamp: NonZeroU64,
    deadline: u64,
    place: Place,
    value: T,
}

impl<T> Timer<T> {
    fn key(&self, index: u32) -> Key {
        let stamp = self.stamp;
        Key { index, stamp }
    }
}

/// A [`Home`] and a [`Spot`], flattened to fit eight bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Place {
    home: Home,
    chunk: u32,
    position: u8,
}

impl Place {
    const PARKED: Self = Self::new(Home::Parked, Spot { chunk: 0, position: 0 });

    const fn new(home: Home, Spot { chunk, position }: Spot) -> Self {
        Self { home, chunk, position }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Home {
    /// In this level, or among the due timers once the cursor has reached the deadline. A bucket can
    /// so fall due without its timers being touched.
    Level(Level),
    Overdue,
    Parked,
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
            now: 0,
            cursor: 0,
            wake: u64::MAX,
            backlog: 0,
            next_stamp: NonZeroU64::MIN,
            timers: Arena::with_capacity(capacity),
            chunks: Arena::with_capacity(capacity / CHUNK_LEN),
            due: Due::default(),
            levels: Levels::default(),
            #[cfg(test)]
            moved: 0,
        }
    }

    /// Adds a timer that falls due at the tick `deadline`.
    ///
    /// # Panics
    ///
    /// If the wheel already holds about 2<sup>32</sup> timers.
    #[inline]
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        let index = self.timers.next_index();
        let place = self.link(index, deadline, None);
        let stamp = self.next_stamp;
        self.next_stamp = stamp.saturating_add(1);
        self.timers.insert(Timer { stamp, deadline, place, value });
        Key { index, stamp }
    }

    /// Removes a timer, due or not, and returns its value. Returns `None` for a stale key.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.timer(key)?;
        Some(self.remove_at(key.index))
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
        self.unlink(timer.place, timer.deadline);
        let place = self.link(key.index, deadline, None);
        let timer = &mut self.timers[key.index];
        (timer.place, timer.deadline) = (place, deadline);
        true
    }

    /// Moves time forward to the tick `now`. A step back is ignored.
    ///
    /// If you call this by each [`next_wake`](Self::next_wake), no call moves more than about 500
    /// timers between levels, however many are pending. If you leap past it, the work that was missed
    /// is made up by later calls and by [`pop`](Self::pop); the results are the same.
    #[inline]
    pub fn advance(&mut self, now: u64) {
        let missed_a_call = self.is_behind() && now > self.now;
        self.now = self.now.max(now);
        if self.needs_turn() {
            self.turn(SLICE + if missed_a_call { self.backlog } else { 0 });
        }
    }

    /// Removes the next due timer and returns its value: by deadline, ties in insertion order.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let index = self.find_due()?;
        Some(self.remove_at(index))
    }

    /// The key, deadline and value of the timer that [`pop`](Self::pop) would remove.
    #[inline]
    pub fn peek(&mut self) -> Option<(Key, u64, &T)> {
        let index = self.find_due()?;
        let timer = &self.timers[index];
        Some((timer.key(index), timer.deadline, &timer.value))
    }

    /// The tick by which to call [`advance`](Self::advance) again, or `None` if the wheel is empty.
    ///
    /// It is never after the earliest deadline to come, and may be before it. It is the current tick
    /// if timers are due, or if the wheel has more work to do right away.
    #[inline]
    #[must_use]
    pub fn next_wake(&self) -> Option<u64> {
        let at_once = self.due.len() > 0 || self.is_behind();
        (!self.is_empty()).then(|| if at_once { self.now } else { self.wake.max(self.now) })
    }

    /// The latest tick given to [`advance`](Self::advance).
    #[must_use]
    pub fn now(&self) -> u64 {
        self.now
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
        (timer.stamp == key.stamp).then_some(&mut timer.value)
    }

    /// A timer's deadline, or `None` for a stale key.
    #[must_use]
    pub fn deadline(&self, key: Key) -> Option<u64> {
        self.timer(key).map(|timer| timer.deadline)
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
        (self.cursor, self.wake, self.backlog) = (self.now, u64::MAX, 0);
        self.levels = Levels::default();
        self.due = Due::default();
        self.chunks.clear();
        self.timers.clear();
    }

    /// Frees every page of memory that holds no timer. Keys stay valid.
    pub fn shrink_to_fit(&mut self) {
        self.timers.shrink_to_fit();
        self.chunks.shrink_to_fit();
        if self.levels.is_empty() {
            self.levels = Levels::default();
        }
    }

    #[inline]
    fn timer(&self, key: Key) -> Option<&Timer<T>> {
        let timer = self.timers.get(key.index)?;
        (timer.stamp == key.stamp).then_some(timer)
    }

    #[inline]
    fn needs_turn(&self) -> bool {
        self.wake <= self.now || self.is_behind()
    }

    #[inline]
    fn find_due(&mut self) -> Option<u32> {
        while self.wake <= self.now && !self.due.has_reached() && !self.levels.is_empty() {
            self.turn(SLICE);
        }
        self.first_due_index()
    }

    #[inline]
    fn first_due_index(&self) -> Option<u32> {
        if self.due.len() == 0 {
            return None;
        }
        self.due.first(&self.chunks, |index| self.timers[index].deadline)
    }

    #[inline]
    fn remove_at(&mut self, index: u32) -> T {
        let timer = self.timers.remove(index);
        self.unlink(timer.place, timer.deadline);
        timer.value
    }

    /// Puts a timer in the bucket for its deadline: below the level `leaving`, if it is cascading.
    #[inline(always)]
    fn link(&mut self, index: u32, deadline: u64, leaving: Option<Level>) -> Place {
        self.wake = self.wake.min(deadline);
        let chunks = &mut self.chunks;
        if deadline > self.cursor {
            let level = self.levels.level_for(deadline, self.cursor, leaving);
            let bucket = self.levels.occupy(level, deadline);
            if bucket.len() == CROWDED && level > Level::LOWEST {
                self.wake = self.wake.min(level.start(deadline) - level.span());
            }
            Place::new(Home::Level(level), bucket.push(chunks, index, deadline))
        } else if deadline == self.cursor {
            Place::new(Home::Level(Level::LOWEST), self.due.push(chunks, index, deadline))
        } else {
            Place::new(Home::Overdue, self.due.push_overdue(chunks, index, deadline))
        }
    }

    #[inline(always)]
    fn unlink(&mut self, Place { home, chunk, position }: Place, deadline: u64) {
        let spot = Spot { chunk, position };
        match home {
            Home::Level(_) if deadline <= self.cursor => self.due.remove(&mut self.chunks, spot),
            Home::Level(level) => {
                let bucket = self.levels.bucket(level, deadline);
                bucket.remove(&mut self.chunks, spot);
                if bucket.is_empty() {
                    self.levels.take(level, deadline);
                }
            }
            Home::Overdue => self.due.remove_overdue(&mut self.chunks, spot, deadline),
            Home::Parked => {}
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
            .field("now", &self.now)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
