//! Reading what `private.run` returns.

use std::time::Duration;
use std::{iter, mem};

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::rules;
use crate::queue::store::server::trips::Bundle;
use crate::queue::store::{Acted, Answer, Look, Mark, News, Pile, Step};
use crate::queue::types::time::{Millis, NEVER, Next, Now};
use crate::queue::types::{
    DeadReason, Extras, MessageId, Notes, QueueError, QueueStats, Receipt, Record, Replaced,
    Series, Status, StoreErrorKind,
};

type Read<T> = Result<T, QueueError>;
/// An element of an answer: a name, or the digits of a number.
type Word = Option<String>;
type Number = Option<u64>;

/// The reply to a trip.
pub(super) struct TripReply {
    pub(super) now: Now,
    /// Of the messages that the trip has written: the first due time, and the first time of a death.
    pub(super) news: [Number; 2],
    pub(super) has_memo: bool,
    pub(super) bundles: Vec<BundleReply>,
}

/// What one bundle of steps gave.
pub(super) struct BundleReply {
    /// `None` if the server is still catching up, and the step must be asked again.
    answer: Option<Vec<Word>>,
    messages: Vec<Row>,
}

impl TripReply {
    /// For a trip that has only opened it.
    pub(super) fn finds_the_queue(&self) -> bool {
        self.bundles.iter().flat_map(|open| &open.answer).any(|words| numbers(words) == [Some(1)])
    }
}

pub(super) fn trip_reply(rows: Vec<Row>, count: usize) -> Read<TripReply> {
    let (mut bundles, mut messages) = (Vec::new(), Vec::new());
    for row in rows {
        if number(&row, "id")?.is_some() {
            messages.push(row);
        } else {
            let answer = column(&row, "answer")?;
            bundles.push(BundleReply { answer, messages: mem::take(&mut messages) });
        }
    }
    match numbers(&bundles.pop().and_then(|last| last.answer).unwrap_or_default())[..] {
        [Some(clock), due, death, memo] if bundles.len() == count => Ok(TripReply {
            now: Now::new(Duration::from_micros(clock)),
            news: [due, death],
            has_memo: memo == Some(1),
            bundles,
        }),
        _ => Err(unreadable()),
    }
}

pub(super) fn add_news(news: &mut News, [due, death]: [Option<Millis>; 2]) {
    news.due_at(due.unwrap_or(NEVER));
    news.may_die_at(death.unwrap_or(NEVER));
}

/// The waiting messages that `stats` has counted so far. A large queue takes several steps.
#[derive(Clone, Copy, Default)]
pub(super) struct PartialCount {
    /// The due time and the id of the last that was counted.
    pub(super) place: (u64, u64),
    delayed: u64,
    ready: u64,
    first_due: Option<Millis>,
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
    /// An answer for each step of a bundle.
    pub(super) fn read(&mut self, bundle: Bundle<'_>, reply: BundleReply) -> Vec<Answered> {
        let Some(words) = reply.answer else { return vec![Ok(Answer::Behind)] };
        let mut triples = words.chunks(3).chain(iter::repeat(&[][..]));
        match bundle {
            Bundle::Inserts(steps) => {
                let results = |step: &Step| {
                    let own = triples.by_ref().take(step.drafts().len());
                    Ok(Answer::Inserted(own.map(inserted).collect()))
                };
                steps.iter().map(results).collect()
            }
            Bundle::Acks(steps) => triples.take(steps.len()).map(acted).collect(),
            Bundle::Step(step) => vec![self.answer(step, &words, &reply.messages)],
            Bundle::Open(_) => Vec::new(),
        }
    }

    fn answer(&mut self, step: &Step, words: &[Word], rows: &[Row]) -> Answered {
        let numbers = &numbers(unless_locked(words)?)[..];
        Ok(match (step, numbers) {
            (Step::Claim { .. }, &[Some(at), Some(leased), ref ids @ ..]) => {
                let unplanned = ids.iter().flatten().skip(leased as usize);
                Answer::Found(Look {
                    unplanned: unplanned.copied().map(MessageId::stored).collect(),
                    ..self.look(rows, Pile::Waiting, self.receipt, self.next(at))?
                })
            }
            (Step::Act(_), _) => acted(words)?,
            (Step::Get(_), _) => Answer::Found(self.look(rows, Pile::Waiting, 0, Next::NEVER)?),
            (&Step::List { pile, .. }, &[Some(at), caught_up]) => {
                let more = rows.first().map_or(Ok(false), |row| column(row, "more"))?;
                // Deaths that are yet to be written go at the end, so only a last page needs them.
                if !more && caught_up != Some(1) {
                    return Ok(Answer::Behind);
                }
                Answer::Found(Look { more, ..self.look(rows, pile, 0, self.next(at))? })
            }
            (Step::Resend(_), [_, None, _]) => Answer::Resent(None),
            (Step::Resend(_), _) => Answer::Resent(Some(inserted(words)?.id)),
            (Step::RemoveDead(_), &[removed]) => Answer::Removed(removed == Some(1)),
            (Step::Purge { .. }, &[Some(count)]) => Answer::Purged { count, rest: None },
            (Step::Purge { .. }, &[Some(count), Some(newest), Some(rank), Some(id)]) => {
                Answer::Purged { count, rest: Some(Mark { newest, place: (rank, id) }) }
            }
            (Step::Pause(_), _) => Answer::Done,
            (Step::Stats, _) => self.stats(numbers)?,
            _ => return Err(unreadable()),
        })
    }

    fn stats(&mut self, numbers: &[Number]) -> Read<Answer<Vec<u8>>> {
        let &[Some(delayed), Some(ready), first_due, due, id, Some(leased), dead, dropped, paused] =
            numbers
        else {
            return Err(unreadable());
        };
        let (delayed, ready) = (self.counted.delayed + delayed, self.counted.ready + ready);
        let first_due = self.counted.first_due.or(first_due);
        if let Some(place) = due.zip(id) {
            self.unfinished = Some(PartialCount { place, delayed, ready, first_due });
            return Ok(Answer::Behind);
        }
        let waited = first_due.and_then(|due| self.now.millis().checked_sub(due));
        Ok(Answer::Stats(QueueStats {
            delayed,
            ready,
            leased,
            dead: dead.unwrap_or(0),
            dead_dropped: dropped.unwrap_or(0),
            oldest_ready: waited.map(Duration::from_millis),
            paused: paused == Some(1),
        }))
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

fn acted(words: &[Word]) -> Answered {
    let [standing, successor, _] = unless_locked(words)? else { return Err(unreadable()) };
    let standing = standing.as_deref().and_then(rules::standing);
    Ok(Answer::Acted(Acted { standing, successor: id_in(successor) }))
}

fn inserted(words: &[Word]) -> Read<Replaced> {
    match unless_locked(words)? {
        [None, new, _] => Ok(Replaced { id: id_in(new).ok_or_else(unreadable)?, previous: None }),
        [Some(verdict), new, other] => rules::verdict_on(verdict, id_in(new), id_in(other)),
        _ => Err(unreadable()),
    }
}

fn record(row: &Row, pile: Pile, receipt: Receipt) -> Read<Record<Vec<u8>>> {
    let count = |name| number(row, name).map(Option::unwrap_or_default);
    let bytes = |name| column::<Option<&[u8]>>(row, name);
    let text = |name| bytes(name).map(|bytes| Some(String::from_utf8_lossy(bytes?).into()));
    let (due, lease_end) = (count("due")?, number(row, "lease_end")?);
    let (rank, status) = match (pile, lease_end) {
        (Pile::Dead, _) => {
            let reason = DeadReason::from_name(column(row, "reason")?);
            (count("rank")?, Status::Dead { reason, died: count("died")? })
        }
        (Pile::Leased, Some(until)) => (until, Status::Leased { until, receipt }),
        (_, Some(until)) => (due, Status::Leased { until, receipt }),
        (_, None) => (due, Status::Waiting),
    };
    let series = |schedule| {
        let (left, ended) = (number(row, "remaining")?, number(row, "ended")?);
        Ok::<_, QueueError>(Series { schedule, left, ended, start: number(row, "start")? })
    };
    let notes = Notes {
        key: text("key")?,
        last_error: text("error")?,
        extras: bytes("extras")?.map_or(Extras::NONE, Extras::decode),
        time_to_live: number(row, "time_to_live")?,
        slot: number(row, "slot")?,
        series: text("schedule")?.map(series).transpose()?,
    };
    Ok(Record {
        id: MessageId::stored(count("id")?),
        rank: if pile == Pile::Series { 0 } else { rank },
        status,
        due,
        attempts: count("attempts")?.try_into().unwrap_or(u32::MAX),
        notes: notes.unless_empty(),
        payload: column(row, "payload")?,
    })
}

/// A negative number, which only an edit by hand can store, reads as 0. An error would fail the
/// other messages of the reply too.
fn number(row: &Row, name: &str) -> Read<Number> {
    Ok(column::<Option<i64>>(row, name)?.map(|number| number.try_into().unwrap_or(0)))
}

fn column<'a, V: FromSql<'a>>(row: &'a Row, name: &str) -> Read<V> {
    row.try_get(name).map_err(|_| unreadable())
}

fn unreadable() -> QueueError {
    let problem = "the schema `tickwheel` gave an answer that cannot be read";
    QueueError::store(StoreErrorKind::NotAQueue, problem)
}
