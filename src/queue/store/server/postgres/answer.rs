//! Reading what `tickwheel.run` returns.

use std::time::Duration;
use std::{iter, mem};

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::queue::store::dispatch::{Request, Response};
use crate::queue::store::server::rules;
use crate::queue::store::server::trips::{self, Part};
use crate::queue::store::{Acted, Answer, Look, Mark, News, Pile, Step};
use crate::queue::types::time::{Millis, NEVER, Next, Now};
use crate::queue::types::{
    DeadReason, Headers, MessageId, Notes, QueueError, QueueStats, Receipt, Record, Replaced,
    Series, Status, StoreErrorKind,
};

type Read<T> = Result<T, QueueError>;
type Number = Option<u64>;

/// Stands first in the answer about a message that a caller's transaction has locked.
const LOCKED: Number = Some(u64::MAX);

/// The reply to a run.
pub(super) struct RunReply {
    pub(super) now: Now,
    /// Of the messages that the run has written: the first due time, and the first time of a death.
    pub(super) news: [Number; 2],
    pub(super) has_memo: bool,
    /// One for each part.
    pub(super) steps: Vec<StepReply>,
}

/// What one step gave.
pub(super) struct StepReply {
    /// `None` if the server is still catching up, and the step must be asked again.
    pub(super) numbers: Option<Vec<Number>>,
    messages: Vec<Row>,
}

pub(super) fn run_reply(rows: Vec<Row>, parts: usize) -> Read<RunReply> {
    let (mut steps, mut messages) = (Vec::new(), Vec::new());
    for row in rows {
        if number(&row, "id")?.is_some() {
            messages.push(row);
        } else {
            let numbers: Option<Vec<Option<i64>>> = column(&row, "answer")?;
            let numbers = numbers.map(|all| all.iter().map(|n| n.map(|n| n as u64)).collect());
            steps.push(StepReply { numbers, messages: mem::take(&mut messages) });
        }
    }
    match steps.pop().and_then(|last| last.numbers).as_deref() {
        Some(&[Some(clock), due, death, memo]) if steps.len() == parts => Ok(RunReply {
            now: Now::new(Duration::from_micros(clock)),
            news: [due, death],
            has_memo: memo == Some(1),
            steps,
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

/// Reads what the steps of one run gave.
pub(super) struct Reader {
    pub(super) now: Now,
    /// The receipt of the leases that this run took.
    pub(super) receipt: Receipt,
    /// The longest that anyone may sleep.
    pub(super) recheck: Duration,
    /// What `stats` had counted before this run.
    pub(super) counted: PartialCount,
    /// For the next run, if this one has left a count unfinished.
    pub(super) unfinished: Option<PartialCount>,
}

impl Reader {
    /// A response for each request of a part.
    pub(super) fn read(&mut self, part: Part<'_>, reply: StepReply) -> Vec<Response> {
        let Some(numbers) = reply.numbers else { return vec![Ok(Answer::Behind).into()] };
        let mut triples = numbers.chunks(3).chain(iter::repeat(&[][..]));
        match part {
            Part::Inserts(requests) => {
                let results = |request: &Request| {
                    let own = triples.by_ref().take(trips::drafts(request).len());
                    Response::Inserted(own.map(inserted).collect())
                };
                requests.iter().map(results).collect()
            }
            Part::Acks(requests) => triples.take(requests.len()).map(|n| acted(n).into()).collect(),
            Part::Step(step) => vec![self.answer(step, &numbers, &reply.messages).into()],
            Part::Open(_) => Vec::new(),
        }
    }

    fn answer(&mut self, step: &Step, numbers: &[Number], rows: &[Row]) -> Read<Answer<Vec<u8>>> {
        Ok(match (step, numbers) {
            (_, [LOCKED, ..]) => return Err(locked()),
            (Step::Claim { .. }, &[Some(at), Some(leased), ref ids @ ..]) => {
                let unplanned = ids.iter().flatten().skip(leased as usize);
                Answer::Found(Look {
                    unplanned: unplanned.copied().map(MessageId::stored).collect(),
                    ..self.look(rows, Pile::Waiting, self.receipt, self.next(at))?
                })
            }
            (Step::Act(_), _) => acted(numbers)?,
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
            (Step::Resend(_), _) => Answer::Resent(Some(inserted(numbers)?.id)),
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

fn letter(code: Number) -> Option<String> {
    code.map(|code| char::from(code as u8).into())
}

fn acted(numbers: &[Number]) -> Read<Answer<Vec<u8>>> {
    match *numbers {
        [LOCKED, ..] => Err(locked()),
        [standing, successor, _] => Ok(Answer::Acted(Acted {
            standing: letter(standing).and_then(|letter| rules::standing(&letter)),
            successor: successor.map(MessageId::stored),
        })),
        _ => Err(unreadable()),
    }
}

fn inserted(numbers: &[Number]) -> Read<Replaced> {
    let id = |number: Number| number.map(MessageId::stored);
    match *numbers {
        [LOCKED, ..] => Err(locked()),
        [None, Some(new), _] => Ok(Replaced { id: MessageId::stored(new), previous: None }),
        [verdict, new, other] => {
            trips::verdict_on(&letter(verdict).unwrap_or_default(), id(new), id(other))
        }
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
        headers: bytes("headers")?.map_or(Headers::NONE, Headers::decode),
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

fn locked() -> QueueError {
    let problem = "a transaction that is still open holds this message, or its key";
    QueueError::store(StoreErrorKind::InUse, problem)
}

fn unreadable() -> QueueError {
    let problem = "the schema `tickwheel` gave an answer that cannot be read";
    QueueError::store(StoreErrorKind::NotAQueue, problem)
}
