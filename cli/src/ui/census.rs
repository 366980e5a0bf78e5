//! An index of a queue's dead letters, for the stores can only list them from the oldest.
//!
//! It is made when a page first needs it, a little with each request, and then follows the changes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tickwheel::queue::{Cursor, DeadLetter, DeadReason, MessageId, QueueError, QueueStats};

use super::words;
use crate::store::Queue;

const SHEET_LEN: usize = 500;

/// Twice what a queue keeps by default. It holds the memory to some tens of megabytes.
pub const MAX_LETTERS: usize = 200_000;

const MAX_CAUSE_LEN: usize = 160;
const TIME_TO_FORGET: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Letter {
    pub id: MessageId,
    pub key: Option<Box<str>>,
    pub died: SystemTime,
    pub reason: DeadReason,
    pub attempts: u32,
    /// The start of its last error, without the long numbers that would set it apart from its like.
    pub cause: Arc<str>,
}

/// A page of the store's listing.
struct Sheet {
    start: Option<Cursor>,
    letters: Vec<Letter>,
}

#[derive(Default)]
pub struct Census {
    sheets: Vec<Sheet>,
    causes: HashSet<Arc<str>>,
    /// The next sheet in which to look for letters that have gone.
    swept: usize,
    /// The queue's `dead` and `total_dead`, if the sheets matched them.
    matches: Option<(u64, u64)>,
    /// How many letters had ever left the queue at the end of the last sweep.
    departed: u64,
    has_reached_end: bool,
    used: Option<Instant>,
}

pub struct Cause {
    pub text: Arc<str>,
    pub count: u64,
    pub newest: SystemTime,
}

impl Census {
    /// Reads what has changed. After `deadline` it starts only the first read of each kind, so that it
    /// always gets on.
    pub fn update(
        &mut self,
        queue: &Queue,
        stats: &QueueStats,
        deadline: Instant,
    ) -> Result<(), QueueError> {
        let (state, departed) =
            (Some((stats.dead, stats.total_dead)), stats.total_dead.wrapping_sub(stats.dead));
        self.used = Some(Instant::now());
        if self.matches == state {
            return Ok(());
        }
        if self.sheets.is_empty() {
            self.departed = departed;
        }
        let has_time = || Instant::now() < deadline;
        (self.matches, self.has_reached_end) = (None, false);
        while !self.has_reached_end && !self.is_full() {
            self.read_on(queue)?;
            if !has_time() {
                break;
            }
        }
        // Until all are read, the count cannot tell whether any of those that were read has gone.
        if !self.has_reached_end && !self.is_full() {
            return Ok(());
        }

        // Letters that are newer than the count are no reason to sweep.
        let is_stale =
            |it: &Self| it.departed != departed && (it.len() as u64 > stats.dead || it.is_full());
        let mut left = self.sheets.len();
        while left > 0 && is_stale(self) {
            self.sweep(queue)?;
            left -= 1;
            if !has_time() {
                break;
            }
        }
        if left == 0 || !is_stale(self) {
            // Letters mostly leave from the front, so the next sweep starts there.
            (self.swept, self.matches, self.departed) = (0, state, departed);
            let last = self.sheets.pop();
            self.sheets.retain(|sheet| !sheet.letters.is_empty());
            self.sheets.extend(last);
            self.causes.retain(|cause| Arc::strong_count(cause) > 1);
        }
        Ok(())
    }

    /// Reads the last sheet again, and begins the next if that one is full.
    fn read_on(&mut self, queue: &Queue) -> Result<(), QueueError> {
        let start = self.sheets.last().and_then(|sheet| sheet.start);
        let page = queue.list_dead(start, SHEET_LEN)?;
        let letters = page.items.iter().map(|letter| self.entry(letter)).collect();
        self.sheets.pop();
        self.sheets.push(Sheet { start, letters });
        self.sheets.extend(page.next.map(|next| Sheet { start: Some(next), letters: Vec::new() }));
        self.has_reached_end = page.next.is_none();
        Ok(())
    }

    fn sweep(&mut self, queue: &Queue) -> Result<(), QueueError> {
        let index = self.swept % self.sheets.len();
        let sheet = &mut self.sheets[index];
        let page = queue.list_dead(sheet.start, sheet.letters.len())?;
        let kept: HashSet<_> = page.items.iter().map(DeadLetter::id).collect();
        sheet.letters.retain(|letter| kept.contains(&letter.id));
        self.swept = index + 1;
        Ok(())
    }

    fn entry(&mut self, letter: &DeadLetter<Vec<u8>>) -> Letter {
        let cause = cause(letter);
        let cause = self.causes.get(&*cause).cloned().unwrap_or_else(|| cause.into());
        self.causes.insert(cause.clone());
        Letter {
            id: letter.id(),
            key: letter.key().map(Into::into),
            died: letter.died_at(),
            reason: letter.reason(),
            attempts: letter.attempts(),
            cause,
        }
    }

    /// Spares a sweep for a letter that the dashboard itself has removed.
    pub fn remove(&mut self, ids: &HashSet<MessageId>) {
        self.sheets.iter_mut().for_each(|sheet| sheet.letters.retain(|it| !ids.contains(&it.id)));
    }

    pub fn forget_if_unused(&mut self) {
        if self.used.is_some_and(|used| used.elapsed() > TIME_TO_FORGET) {
            *self = Self::default();
        }
    }

    pub fn len(&self) -> usize {
        self.sheets.iter().map(|sheet| sheet.letters.len()).sum()
    }

    /// Whether it has every letter. If not, it has the oldest.
    pub fn is_whole(&self) -> bool {
        self.has_reached_end
    }

    /// Whether it has stopped at [`MAX_LETTERS`].
    pub fn is_full(&self) -> bool {
        self.len() >= MAX_LETTERS
    }

    /// Oldest first.
    pub fn letters(&self) -> impl DoubleEndedIterator<Item = &Letter> {
        self.sheets.iter().flat_map(|sheet| &sheet.letters)
    }

    /// The commonest first.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes = BTreeMap::new();
        for Letter { cause, died, .. } in self.letters() {
            let sum = causes.entry(cause).or_insert((0, *died));
            *sum = (sum.0 + 1, sum.1.max(*died));
        }
        let cause = |(text, (count, newest))| Cause { text: Arc::clone(text), count, newest };
        let mut causes = Vec::from_iter(causes.into_iter().map(cause));
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        causes
    }

    pub fn fetch(
        &self,
        queue: &Queue,
        id: MessageId,
    ) -> Result<Option<DeadLetter<Vec<u8>>>, QueueError> {
        for sheet in &self.sheets {
            if let Some(index) = sheet.letters.iter().position(|letter| letter.id == id) {
                let page = queue.list_dead(sheet.start, index + 1)?;
                return Ok(page.items.into_iter().find(|letter| letter.id() == id));
            }
        }
        Ok(None)
    }
}

/// What a letter is summed up under. A status such as 503 stays, and an order's number does not.
pub fn cause(letter: &DeadLetter<Vec<u8>>) -> String {
    let Some(error) = letter.last_error().filter(|error| !error.trim().is_empty()) else {
        return format!("({}, with no error)", letter.reason());
    };
    let (text, mut cause) = (words::start(error, MAX_CAUSE_LEN), String::new());
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let is_long_number = run.len() > 3 && run[0].is_ascii_digit();
        cause += if is_long_number { "#" } else { std::str::from_utf8(run).unwrap_or_default() };
    }
    cause
}

#[test]
fn with_no_time_it_gets_on_and_misses_no_letter_that_leaves_meanwhile() {
    use tickwheel::Wheel;
    use tickwheel::queue::{Message, Store};

    let queue = Queue::builder(Wheel::global()).open(&Store::memory(), "orders").unwrap();
    for _ in 0..3 * SHEET_LEN {
        queue.send(Message::new(vec![])).unwrap();
        queue.recv().unwrap().reject().unwrap();
    }
    let update = |census: &mut Census| {
        census.update(&queue, &queue.stats().unwrap(), Instant::now()).unwrap();
    };
    let mut census = Census::default();
    update(&mut census);
    assert_eq!((census.len(), census.is_whole()), (SHEET_LEN, false));

    let first = census.letters().next().unwrap().id;
    assert!(queue.remove_dead(first).unwrap());
    (0..3).for_each(|_| update(&mut census));
    assert_eq!((census.len(), census.is_whole()), (3 * SHEET_LEN - 1, true));
    assert!(census.letters().all(|letter| letter.id != first));
}
