//! The lines of all a store's open queues, and which of them make the next round.
//!
//! Lines with little to do share a round. A *heavy* one goes alone: it has much to do, or is in trouble.
//! Heavy rounds leave a lane free, and on a single lane they take turns with the light ones.
//!
//! The hall waits for nothing and wakes nobody: the [dispatcher](super::dispatcher) has its lock and its
//! threads. A mailbox is locked after the hall, or alone.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::backend::Backend;
use super::line::{Contact, Line};
use super::round::{Member, Round, Seat, Share};
use crate::queue::store::{Audience, News, Notice, Witness};
use crate::sync::now;
use crate::wheel::contain;

const MAX_MEMBERS: usize = 64;

/// The longest that a round waits for the callers of the one before it.
const MAX_GATHER: Duration = Duration::from_micros(200);

pub(super) struct Hall<B: Backend> {
    /// Each with its seat, unless that is in a round.
    lines: BTreeMap<u64, (Line, Option<Seat<B>>)>,
    last_line: u64,
    /// The lines that have steps and a seat, in order of arrival.
    ready: VecDeque<u64>,
    /// The steps in all lines.
    waiting: usize,
    rounds: usize,
    heavy_rounds: usize,
    last_was_heavy: bool,
    /// How many steps the next round may hope for, and until when.
    expected: (usize, Instant),
    contact: Contact,
    timeout: Duration,
}

/// Who wants to run a round.
#[derive(Clone, Copy)]
pub(super) enum Runner {
    /// One of the store's own.
    Thread,
    /// It runs only a round that this line is in.
    Caller(u64),
    /// It finishes this line, out of turn.
    Closer(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Heavy(u64),
    Light,
}

/// Whom to tell of a round. That runs user code, so it is done under no lock, and with the lane free.
#[derive(Default)]
pub(super) struct Tidings {
    wakers: Vec<Waker>,
    news: Vec<(Audience, News)>,
    notices: Vec<(Witness, Notice)>,
}

impl Tidings {
    pub(super) fn spread(self) {
        self.notices.into_iter().for_each(|(witness, notice)| contain(|| witness(notice)));
        for waker in self.wakers {
            contain(|| waker.wake());
        }
        self.news.into_iter().for_each(|(audience, news)| audience.announce(news));
    }
}

impl<B: Backend> Hall<B> {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            lines: BTreeMap::new(),
            last_line: 0,
            ready: VecDeque::new(),
            waiting: 0,
            rounds: 0,
            heavy_rounds: 0,
            last_was_heavy: false,
            expected: (0, now()),
            contact: Contact::new(),
            timeout,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn add(&mut self, seat: Seat<B>) -> u64 {
        self.last_line += 1;
        self.lines.insert(self.last_line, (Line::new(), Some(seat)));
        self.last_line
    }

    /// Whether it has steps, or is in a round.
    pub(super) fn is_busy(&self, key: u64) -> bool {
        self.lines.get(&key).is_some_and(|(line, seat)| line.len() > 0 || seat.is_none())
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<Seat<B>> {
        self.lines.remove(&key)?.1
    }

    /// Lets `edit` add to a line, unless that is gone.
    pub(super) fn edit(&mut self, key: u64, edit: impl FnOnce(&mut Line)) {
        let Some((line, seat)) = self.lines.get_mut(&key) else { return };
        let before = line.len();
        edit(line);
        self.waiting += line.len() - before;
        if before == 0 && line.len() > 0 && seat.is_some() {
            self.ready.push_back(key);
        }
    }

    pub(super) fn is_open(&self, key: u64) -> bool {
        self.lines.get(&key).is_some_and(|(line, _)| line.is_open)
    }

    /// The callers just answered often call again at once, so the next round waits briefly for them.
    /// Otherwise they would split into two groups that commit in turn.
    pub(super) fn expects_more(&self) -> bool {
        self.waiting < self.expected.0 && now() < self.expected.1
    }

    pub(super) fn has_round_for(&self, runner: Runner) -> bool {
        match runner {
            // This is asked at each poll, so it mostly weighs no line.
            Runner::Thread if self.has_heavy_lane() => {
                self.rounds < B::LANES && !self.ready.is_empty()
            }
            _ => self.choose(runner).is_some(),
        }
    }

    fn has_heavy_lane(&self) -> bool {
        self.heavy_rounds < (B::LANES - 1).max(1)
    }

    fn is_light(&self, key: u64) -> bool {
        self.lines[&key].0.is_light()
    }

    fn choose(&self, runner: Runner) -> Option<Choice> {
        if self.rounds == B::LANES {
            return None;
        }
        let ready = || self.ready.iter().copied();
        let light = || ready().any(|key| self.is_light(key)).then_some(Choice::Light);
        let heavy = || {
            let first = self.has_heavy_lane().then(|| ready().find(|&key| !self.is_light(key)));
            first.flatten().map(Choice::Heavy)
        };
        let next =
            || if self.last_was_heavy { light().or_else(heavy) } else { heavy().or_else(light) };
        match runner {
            Runner::Thread => next(),
            Runner::Caller(own) | Runner::Closer(own) if !self.ready.contains(&own) => None,
            Runner::Caller(own) => {
                let wanted = if self.is_light(own) { Choice::Light } else { Choice::Heavy(own) };
                next().filter(|next| *next == wanted)
            }
            Runner::Closer(own) => Some(Choice::Heavy(own)),
        }
    }

    /// Takes a lane, and the steps for it.
    pub(super) fn begin_round(&mut self, runner: Runner) -> Option<Round<B>> {
        let (choice, mut members, start) = (self.choose(runner)?, Vec::new(), now());
        let mut too_late = None;
        self.ready.retain(|&key| {
            let Some((line, seat)) = self.lines.get_mut(&key) else { return false };
            let is_chosen = match choice {
                Choice::Heavy(chosen) => key == chosen,
                Choice::Light => members.len() < MAX_MEMBERS && line.is_light(),
            };
            if is_chosen {
                let before = line.len();
                let batch = line.take_batch(&self.contact, self.timeout);
                self.waiting -= before - line.len();
                if batch.steps.is_empty() {
                    return line.len() > 0;
                }
                let outage = line.contact.outage.as_ref().or(self.contact.outage.as_ref());
                too_late = outage.filter(|_| batch.deadline <= start).cloned();
                members.extend(seat.take().map(|seat| Member { line: key, seat, batch }));
            }
            !is_chosen
        });
        self.last_was_heavy = choice != Choice::Light;
        self.rounds += 1;
        self.heavy_rounds += usize::from(self.last_was_heavy);
        let too_late = too_late.filter(|_| members.len() == 1);
        Some(Round { members, is_heavy: self.last_was_heavy, too_late, start })
    }

    pub(super) fn end_round(&mut self, round: Round<B>, shares: Vec<Share>) -> Tidings {
        let (mut tidings, end) = (Tidings::default(), now());
        for (Member { line: key, seat, mut batch }, (answers, news, notices)) in
            round.members.into_iter().zip(shares)
        {
            let Some((line, place)) = self.lines.get_mut(&key) else { continue };
            let before = line.len();
            match answers {
                Some(answers) => {
                    self.contact.note(&answers, end);
                    line.deliver(&mut batch, answers, (round.start, end), &mut tidings.wakers);
                }
                None => line.repeat(batch),
            }
            self.waiting += line.len() - before;
            tidings.news.extend((news != News::NONE).then(|| (seat.audience.clone(), news)));
            tidings
                .notices
                .extend(notices.into_iter().map(|notice| (seat.witness.clone(), notice)));
            *place = Some(seat);
            self.ready.extend((line.len() > 0).then_some(key));
        }
        self.rounds -= 1;
        self.heavy_rounds -= usize::from(round.is_heavy);
        let until = end + ((end - round.start) / 2).min(MAX_GATHER);
        self.expected = (self.waiting + tidings.wakers.len(), until);
        tidings
    }
}
