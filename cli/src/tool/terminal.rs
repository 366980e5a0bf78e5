//! Standard error: notes and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::escape;

/// The time before progress is first shown, and between its updates.
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Unlike `eprint`, it does not panic when nobody reads.
pub fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn note(text: impl Display) {
    clear_progress();
    write(&(escape::text(escape::without_passwords(&text.to_string())) + "\n"));
}

pub fn note_lines(text: &str) {
    escape::without_passwords(text).lines().for_each(note);
}

pub fn clear_progress() {
    if SHOWS_PROGRESS.swap(false, Relaxed) {
        write("\r\x1b[K");
    }
}

/// A line that counts long work, on a terminal only. Whatever is printed next takes its place.
pub struct Progress {
    verb: &'static str,
    total: Option<u64>,
    next_update: Option<Instant>,
}

impl Progress {
    pub fn new(verb: &'static str, total: Option<u64>) -> Self {
        let next_update = io::stderr().is_terminal().then(|| Instant::now() + PROGRESS_PERIOD);
        Self { verb, total, next_update }
    }

    pub fn set_total(&mut self, total: u64) {
        self.total = Some(total);
    }

    pub fn is_due(&self) -> bool {
        self.next_update.is_some_and(|time| time <= Instant::now())
    }

    pub fn update(&mut self, done: u64) {
        if self.is_due() {
            let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
            write(&format!("\r{} {done}{total}\x1b[K", self.verb));
            SHOWS_PROGRESS.store(true, Relaxed);
            self.next_update = Some(Instant::now() + PROGRESS_PERIOD);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear_progress();
    }
}
