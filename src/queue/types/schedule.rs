//! A recurrence as it is stored, such as `every 5m; times 3`. `recur` compares this text to tell whether
//! a series has a new recurrence, so it must never change.

use super::recurrence::{Recurrence, Rhythm};
use crate::backoff::stored_span;
use crate::{Backoff, Missed};

const MISSED: [(Missed, &str); 2] = [(Missed::Burst, "burst"), (Missed::Delay, "delay")];

impl Recurrence {
    pub(crate) fn schedule(&self) -> String {
        let rhythm = match &self.rhythm {
            Rhythm::Every(period) => format!("every {}", stored_span(period)),
            Rhythm::Cron(cron) => format!("cron {cron}"),
        };
        let first = Some(self.first).filter(|&first| first != self.rhythm.usual_first());
        let missed = MISSED.iter().find(|(missed, _)| *missed == self.missed);
        let parts = [
            Some(rhythm),
            first.map(|first| format!("first after {}", stored_span(&first))),
            self.times.map(|count| format!("times {count}")),
            missed.map(|(_, word)| format!("missed {word}")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    }

    /// `None` if the text is damaged, or of a later release.
    pub(crate) fn from_schedule(text: &str) -> Option<Self> {
        let read_span = |text: &str| text.parse::<Backoff>().ok()?.level(1).ok();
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
