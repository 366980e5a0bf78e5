//! Reading what `private.run` returns.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;
use std::{iter, mem};

use tokio_postgres::Row;

use super::bunch::{Bunch, Member};
use super::figures::Figures;
pub(super) use super::figures::PartialCount;
use super::figures::text_of;
use super::row::{Column, Number, Read, column, finished, has_more, number, record, unreadable};
use crate::queue::rules::life::Standing;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::rules;
use crate::queue::store::{Acted, Answer, Look, Mark, News, Notice, Pile, Step};
use crate::queue::types::time::{Millis, NEVER, Next, Now};
use crate::queue::types::{MessageId, QueueError, Receipt, Replaced, StoreErrorKind};

/// An element of an answer: a name, or the digits of a number.
type Word = Option<String>;

/// The reply to a trip.
pub(super) struct TripReply {
    pub(super) now: Now,
    /// Of the messages that the trip has written: the first due time, and the first time of a death.
    pub(super) news: [Number; 2],
    /// The lapses and expiries that it has written.
    pub(super) notices: Vec<Notice>,
    pub(super) has_memo: bool,
    /// When this client last looked for overdue messages, if it found none.
    pub(super) calm_since: Number,
    pub(super) bookmark: Option<String>,
    pub(super) bunches: Vec<BunchReply>,
}

/// What one bunch of steps gave.
pub(super) struct BunchReply {
    /// `None` if the server is still catching up, and the step must be asked again.
    answer: Option<Vec<Word>>,
    messages: Vec<Row>,
}

impl TripReply {
    /// Takes the rows of a trip that had `count` bunches.
    pub(super) fn read(rows: &mut impl Iterator<Item = Row>, count: usize) -> Read<Self> {
        let (mut bunches, mut messages) = (Vec::new(), Vec::new());
        let last = loop {
            let row = rows.next().ok_or_else(unreadable)?;
            if number(&row, Column::Id)?.is_some() {
                messages.push(row);
            } else if bunches.len() < count {
                let answer = column(&row, Column::Answer)?;
                bunches.push(BunchReply { answer, messages: mem::take(&mut messages) });
            } else {
                break row;
            }
        };
        let words = column::<Vec<Word>>(&last, Column::Answer)?;
        match numbers(&words)[..] {
            [Some(clock), due, death, memo, calm_since, _] => Ok(Self {
                notices: words[5].as_deref().map_or(Vec::new(), notices),
                now: Now::new(Duration::from_micros(clock)),
                news: [due, death],
                has_memo: memo == Some(1),
                calm_since,
                bookmark: column(&last, Column::Bookmark)?,
                bunches,
            }),
            _ => Err(unreadable()),
        }
    }

    /// For a trip that has only opened a queue: its channel, if the queue exists.
    pub(super) fn channel(self) -> Option<String> {
        self.bunches.into_iter().next()?.answer?.pop()?
    }
}

/// Each is an id, a number of attempts, and what has happened.
fn notices(text: &str) -> Vec<Notice> {
    let notice = |words: &[&str]| {
        let (id, attempts) = (MessageId::stored(words[0].parse().ok()?), words[1].parse().ok()?);
        Some(Notice { id, attempts, has_expired: words[2] == "expired" })
    };
    Vec::from_iter(text.split(' ')).chunks_exact(3).filter_map(notice).collect()
}

pub(super) fn add_news(news: &mut News, [due, death]: [Option<Millis>; 2]) {
    news.due_at(due.unwrap_or(NEVER));
    news.may_die_at(death.unwrap_or(NEVER));
}

/// Reads what the steps of one trip gave.
pub(super) struct Reader {
    pub(super) now: Now,
    /// The receipt of the leases that this trip took.
    pub(super) receipt: Receipt,
    /// The longest that anyone may sleep.
    pub(super) recheck: Duration,
    /// What `stats` had counted before this trip.
    pub(super) counted: PartialCount,
    /// For the next trip, if this one has left a count unfinished.
    pub(super) unfinished: Option<PartialCount>,
}

impl Reader {
    /// An answer for each step of a bunch.
    pub(super) fn read(&mut self, bunch: &Bunch<'_>, reply: BunchReply) -> Vec<Answered> {
        let Some(words) = reply.answer else {
            let steps = if let Bunch::Alike(steps) = bunch { steps.len() } else { 1 };
            return (0..steps).map(|_| Ok(Answer::Behind)).collect();
        };
        let mut triples = words.chunks(3).chain(iter::repeat(&[][..]));
        match bunch {
            Bunch::Inserts(steps) if words.len() == 1 => {
                let mut ids = new_ids(&words[0]);
                let mut added = || Ok(Replaced { id: ids()?, previous: None });
                let results = |step: &Step| {
                    Ok(Answer::Inserted(step.drafts().iter().map(|_| added()).collect()))
                };
                steps.iter().map(results).collect()
            }
            Bunch::Inserts(steps) => {
                let results = |step: &Step| {
                    let own = triples.by_ref().take(step.drafts().len());
                    Ok(Answer::Inserted(own.map(inserted).collect()))
                };
                steps.iter().map(results).collect()
            }
            Bunch::Alike(steps) => match steps[0].step {
                Step::Act(_) if words.is_empty() => {
                    let held = Acted { standing: Some(Standing::Held), successor: None };
                    steps.iter().map(|_| Ok(Answer::Acted(held))).collect()
                }
                Step::Act(_) => {
                    let mut in_turn = Vec::from_iter(steps.iter().zip(triples));
                    in_turn.sort_unstable_by_key(|(member, _)| member.turn);
                    in_turn.into_iter().map(|(_, words)| acted(words)).collect()
                }
                Step::Resend(_) if words.len() == 1 => {
                    let mut ids = new_ids(&words[0]);
                    steps.iter().map(|_| Ok(Answer::Resent(Some(ids()?)))).collect()
                }
                Step::Resend(_) => triples.take(steps.len()).map(resent).collect(),
                _ => unless_locked(&words)
                    .and_then(|_| self.got(steps, &reply.messages))
                    .unwrap_or_else(|error| steps.iter().map(|_| Err(error.clone())).collect()),
            },
            Bunch::Step(step) => vec![self.answer(step, &words, &reply.messages)],
            Bunch::Open(_) => Vec::new(),
        }
    }

    /// Deals out the messages that several `Get`s have read.
    fn got(&self, steps: &[Member<'_>], rows: &[Row]) -> Read<Vec<Answered>> {
        let found = rows.iter().map(|row| record(row, Pile::Waiting, 0));
        let found = found.map(|record| record.map(|record| (record.id.serial, record)));
        let (mut found, more) = (found.collect::<Read<HashMap<_, _>>>()?, has_more(rows)?);
        let answer = |Member { id, .. }: &Member<'_>| match Vec::from_iter(found.remove(id)) {
            found if found.is_empty() && more => Ok(Answer::Behind),
            found => Ok(Answer::Found(Look::new(found, self.now.millis(), Next::NEVER))),
        };
        Ok(steps.iter().map(answer).collect())
    }

    fn answer(&mut self, step: &Step, words: &[Word], rows: &[Row]) -> Answered {
        let numbers = &numbers(unless_locked(words)?)[..];
        Ok(match (step, numbers) {
            (Step::Claim { .. }, &[Some(at), _, ref unplanned @ ..]) => Answer::Found(Look {
                unplanned: unplanned.iter().flatten().copied().map(MessageId::stored).collect(),
                ..self.look(rows, Pile::Waiting, self.receipt, self.next(at))?
            }),
            (Step::Act(_), _) => acted(words)?,
            (Step::Get(_), _) => Answer::Found(self.look(rows, Pile::Waiting, 0, Next::NEVER)?),
            (&Step::List { pile, .. }, &[Some(at), caught_up]) => {
                let more = has_more(rows)?;
                // Deaths that are yet to be written go at the end, so only a last page needs them.
                if !more && caught_up != Some(1) {
                    return Ok(Answer::Behind);
                }
                Answer::Found(Look { more, ..self.look(rows, pile, 0, self.next(at))? })
            }
            (Step::Resend(_), _) => resent(words)?,
            (Step::RemoveDead(_), &[removed]) => Answer::Removed(removed == Some(1)),
            (Step::Purge { .. }, &[Some(count)]) => Answer::Purged { count, rest: None },
            (Step::Purge { .. }, &[Some(count), Some(newest), Some(rank), Some(id)]) => {
                Answer::Purged { count, rest: Some(Mark { newest, place: (rank, id) }) }
            }
            (
                Step::Pause(_) | Step::Limit(..) | Step::KeepHistory { .. } | Step::Attend { .. },
                _,
            ) => Answer::Done,
            (&Step::Groups { limit, .. }, _) => Answer::Groups(
                each(&words[..limit.min(words.len())], Figures::group)?,
                words.len() > limit,
            ),
            (Step::Consumers, _) => Answer::Consumers(each(words, Figures::consumer)?),
            (Step::History { .. }, _) => {
                let mut found = rows.iter().map(finished).collect::<Read<Vec<_>>>()?;
                found.sort_by_key(|record| Reverse(record.rank));
                Answer::Found(Look {
                    more: has_more(rows)?,
                    ..Look::new(found, self.now.millis(), Next::NEVER)
                })
            }
            (Step::Import { .. }, _) => match words {
                [None, memento] => Answer::Memento(memento.as_deref().map(|it| text_of(it).into())),
                [_, holder] => {
                    return Err(id_in(holder).map_or_else(unreadable, QueueError::Duplicate));
                }
                _ => return Err(unreadable()),
            },
            #[cfg(feature = "test-util")]
            (Step::Advance { .. }, _) => Answer::Done,
            (Step::Stats, [_]) => self.stats(&Figures::read(&words[0])?),
            _ => return Err(unreadable()),
        })
    }

    fn stats(&mut self, figures: &Figures) -> Answer<Vec<u8>> {
        match figures.stats(self.counted, self.now.millis()) {
            Ok(stats) => Answer::Stats(stats.into()),
            Err(so_far) => {
                self.unfinished = Some(so_far);
                Answer::Behind
            }
        }
    }

    fn next(&self, at: Millis) -> Next {
        self.now.next(at).within(self.recheck)
    }

    /// Puts the messages in the order of `pile`.
    fn look(&self, rows: &[Row], pile: Pile, receipt: Receipt, next: Next) -> Read<Look<Vec<u8>>> {
        let found = rows.iter().map(|row| record(row, pile, receipt));
        let mut found = found.collect::<Read<Vec<_>>>()?;
        found.sort_by_key(|record| (record.rank, record.id));
        Ok(Look::new(found, self.now.millis(), next))
    }
}

fn each<T>(words: &[Word], read: fn(&Figures) -> T) -> Read<Vec<T>> {
    words.iter().map(|word| Ok(read(&Figures::read(word)?))).collect()
}

/// Gives one after another from an array of them.
fn new_ids(word: &Word) -> impl FnMut() -> Read<MessageId> {
    let mut ids = word.as_deref().unwrap_or("").trim_matches(['{', '}']).split(',');
    move || ids.next().and_then(|id| id.parse().ok()).map(MessageId::stored).ok_or_else(unreadable)
}

fn number_in(word: &Word) -> Number {
    word.as_ref()?.parse::<i64>().ok().map(|number| number.try_into().unwrap_or(0))
}

fn numbers(words: &[Word]) -> Vec<Number> {
    words.iter().map(number_in).collect()
}

fn id_in(word: &Word) -> Option<MessageId> {
    number_in(word).map(MessageId::stored)
}

fn unless_locked(words: &[Word]) -> Read<&[Word]> {
    let problem = "a transaction that is still open holds this message, or its key";
    match words {
        [Some(first), ..] if first == "locked" => {
            Err(QueueError::store(StoreErrorKind::InUse, problem))
        }
        _ => Ok(words),
    }
}

pub(super) fn acted(words: &[Word]) -> Answered {
    let [standing, successor, _] = unless_locked(words)? else { return Err(unreadable()) };
    let standing = standing.as_deref().and_then(rules::standing);
    Ok(Answer::Acted(Acted { standing, successor: id_in(successor) }))
}

fn resent(words: &[Word]) -> Answered {
    match unless_locked(words)? {
        [_, None, _] => Ok(Answer::Resent(None)),
        _ => Ok(Answer::Resent(Some(inserted(words)?.id))),
    }
}

pub(super) fn inserted(words: &[Word]) -> Read<Replaced> {
    match unless_locked(words)? {
        [None, new, _] => Ok(Replaced { id: id_in(new).ok_or_else(unreadable)?, previous: None }),
        [Some(verdict), new, other] => rules::verdict_on(verdict, id_in(new), id_in(other)),
        _ => Err(unreadable()),
    }
}
