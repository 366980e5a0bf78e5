//! A recurrence as it is stored, such as `every 5m; times 3`. `recur` compares this text to tell whether
//! a series has a new recurrence, so it must never change.

use std::time::Duration;

use super::recurrence::{Recurrence, Rhythm};
use crate::Missed;
use crate::clock::duration_from_nanos;

const MISSED: [(Missed, &str); 2] = [(Missed::Burst, "burst"), (Missed::Delay, "delay")];

const SECOND: u128 = 1_000_000_000;
const UNITS: [(u128, &str); 7] = [
    (86_400 * SECOND, "d"),
    (3_600 * SECOND, "h"),
    (60 * SECOND, "m"),
    (SECOND, "s"),
    (1_000_000, "ms"),
    (1_000, "us"),
    (1, "ns"),
];

impl Recurrence {
    pub(crate) fn schedule(&self) -> String {
        let rhythm = match &self.rhythm {
            Rhythm::Every(period) => format!("every {}", write_span(*period)),
            Rhythm::Cron(cron) => format!("cron {cron}"),
        };
        let first = Some(self.first).filter(|&first| first != self.rhythm.usual_first());
        let missed = MISSED.iter().find(|(missed, _)| *missed == self.missed);
        let parts = [
            Some(rhythm),
            first.map(|first| format!("first after {}", write_span(first))),
            self.times.map(|count| format!("times {count}")),
            missed.map(|(_, word)| format!("missed {word}")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    }

    /// `None` if the text is damaged, or of a later release.
    pub(crate) fn from_schedule(text: &str) -> Option<Self> {
        let mut parts = text.split("; ");
        let rhythm = match parts.next()?.split_once(' ')? {
            ("every", period) => Rhythm::Every(read_span(period)?),
            ("cron", cron) => Rhythm::Cron(cron.into()),
            _ => return None,
        };
        parts.try_fold(Self::new(rhythm), |so_far, part| match part.rsplit_once(' ')? {
            ("first after", delay) => Some(so_far.first_after(read_span(delay)?)),
            ("times", count) => Some(so_far.times(count.parse().ok()?)),
            ("missed", word) => Some(so_far.missed(MISSED.iter().find(|(_, w)| *w == word)?.0)),
            _ => None,
        })
    }
}

/// In the longest unit that divides it.
fn write_span(span: Duration) -> String {
    let nanos = span.as_nanos();
    let unit = UNITS.iter().find(|(unit, _)| nanos >= *unit && nanos % unit == 0);
    unit.map_or("0s".to_owned(), |(unit, name)| format!("{}{name}", nanos / unit))
}

fn read_span(text: &str) -> Option<Duration> {
    let (count, name) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (unit, _) = UNITS.iter().find(|(_, known)| *known == name)?;
    duration_from_nanos(count.parse::<u128>().ok()?.checked_mul(*unit)?)
}
