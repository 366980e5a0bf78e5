//! Finding a message, whether it is live, dead or finished.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::MutexGuard;
use tickwheel::queue::{MessageId, MessageInfo, MessageState};

use super::census::{Census, Letter};
use super::monitor::{Monitor, Watched};
use crate::error::Result;
use crate::show::Found;
use crate::store::Queue;

/// How long a request may go on reading dead letters, or wait for a chart.
const TIME_TO_READ: Duration = Duration::from_millis(400);

/// The most that a search gives of one queue's dead letters, and of its history.
pub const MAX_HITS: usize = 20;

pub type Live = MessageInfo<Vec<u8>>;

/// Calls a getter that all three kinds have.
macro_rules! of_any {
    ($found:expr, |$it:ident| $get:expr) => {
        match $found {
            Found::Live($it) => $get,
            Found::Dead($it) => $get,
            Found::Finished($it) => $get,
        }
    };
}
pub(super) use of_any;

impl Found {
    pub fn state(&self) -> String {
        match self {
            Self::Live(message) => state(message).to_owned(),
            Self::Dead(_) => "dead".to_owned(),
            Self::Finished(message) => message.ending().to_string(),
        }
    }
}

pub fn state(message: &Live) -> &'static str {
    match message.state() {
        MessageState::Leased => "leased",
        MessageState::Delayed if !message.failures().is_empty() => "retrying",
        MessageState::Delayed => "delayed",
        _ => "ready",
    }
}

pub fn deadline() -> Instant {
    Instant::now() + TIME_TO_READ
}

/// The queue's dead letters, as far as they can be read by `deadline`.
pub fn census<'a>(
    watched: &'a Watched,
    queue: &Queue,
    deadline: Instant,
) -> Result<MutexGuard<'a, Census>> {
    let stats = match &watched.known().reading {
        Some(reading) => reading.stats,
        None => queue.stats()?,
    };
    let mut census = watched.census.lock();
    census.update(queue, &stats, deadline)?;
    Ok(census)
}

/// Also returns whether all dead letters have been read.
pub fn by_id(monitor: &Monitor, watched: &Watched, id: MessageId) -> Result<(Option<Found>, bool)> {
    let queue = monitor.open(watched)?;
    if let Some(found) = live_or_finished(queue, id)? {
        return Ok((Some(found), true));
    }
    if let Some(letter) = watched.census.lock().fetch(queue, id)? {
        return Ok((Some(Found::Dead(letter)), true));
    }
    let census = census(watched, queue, deadline())?;
    let letter = match census.fetch(queue, id)? {
        // It may have died since the last count.
        None if census.is_whole() => queue.newest_dead()?.filter(|letter| letter.id() == id),
        letter => letter,
    };
    Ok((letter.map(Found::Dead), census.is_whole()))
}

fn live_or_finished(queue: &Queue, id: MessageId) -> Result<Option<Found>> {
    Ok(match queue.get(id)? {
        Some(message) => Some(Found::Live(message)),
        None => queue.history_of(id)?.map(Found::Finished),
    })
}

pub struct Hit {
    pub id: MessageId,
    pub key: Option<String>,
    pub state: String,
    /// When it falls due, or ended.
    pub time: SystemTime,
    pub attempts: u32,
    pub error: Option<String>,
}

impl From<Found> for Hit {
    fn from(found: Found) -> Self {
        let time = match &found {
            Found::Live(message) => message.due(),
            Found::Dead(letter) => letter.died_at(),
            Found::Finished(message) => message.ended_at(),
        };
        let state = found.state();
        of_any!(found, |it| Self {
            id: it.id(),
            key: it.key().map(String::from),
            state,
            time,
            attempts: it.attempts(),
            error: it.last_error().map(String::from),
        })
    }
}

impl From<&Letter> for Hit {
    fn from(Letter { id, key, died, attempts, cause, .. }: &Letter) -> Self {
        let (key, error) = (key.as_deref().map(String::from), Some(cause.to_string()));
        Self { id: *id, key, state: "dead".into(), time: *died, attempts: *attempts, error }
    }
}

/// What has `text` as its key or its id, newest first, and whether all dead letters have been read.
pub fn search(monitor: &Monitor, watched: &Watched, text: &str) -> Result<(Vec<Hit>, bool)> {
    let (queue, known) = (monitor.open(watched)?, watched.known());
    let stats = known.reading.as_ref().map(|reading| reading.stats);
    let id = text.trim().trim_start_matches('#').parse::<MessageId>().ok();
    // A key may end in a space, and so may one that was pasted.
    let mut keys = vec![text, text.trim()];
    keys.dedup();
    keys.retain(|key| (1..=tickwheel::queue::MAX_KEY_LEN).contains(&key.len()));

    let mut found = Vec::from_iter(id.map(|id| live_or_finished(queue, id)).transpose()?.flatten());
    for key in &keys {
        found.extend(queue.get_key(key)?.map(Found::Live));
        if stats.is_none_or(|stats| stats.history.is_some()) {
            let history = queue.list_history_of_key(key, None, MAX_HITS)?;
            found.extend(history.items.into_iter().map(Found::Finished));
        }
    }
    let (mut hits, mut is_whole) = (Vec::from_iter(found.into_iter().map(Hit::from)), true);
    if stats.is_none_or(|stats| stats.dead > 0) {
        // In slices, between which a page can have the census.
        let census = loop {
            let census = census(watched, queue, deadline())?;
            if census.is_whole() || census.is_full() {
                break census;
            }
            MutexGuard::unlock_fair(census);
        };
        let has_key =
            |letter: &Letter| letter.key.as_deref().is_some_and(|key| keys.contains(&key));
        let letters = census.letters().rev().filter(|it| Some(it.id) == id || has_key(it));
        hits.extend(letters.take(MAX_HITS).map(Hit::from));
        is_whole = census.is_whole();
    }
    hits.sort_by_key(|hit| std::cmp::Reverse(hit.id));
    hits.dedup_by_key(|hit| hit.id);
    Ok((hits, is_whole))
}
