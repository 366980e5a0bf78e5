//! Reading the script's replies.

use std::time::Duration;

use redis::Value;

use super::address::Address;
use super::bundle::Bundle;
use super::details::{Details, lossy};
use super::fault::Cause;
use super::limit;
use super::value::{
    Parsed, bytes, count, fields, id, items, list_of, optional, parse, rows, unreadable,
};
use crate::queue::rules::life::Standing;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::rules;
use crate::queue::store::{Acted, Answer, Look, Mark, Notice, Pile, Step};
use crate::queue::types::time::{self, Millis, NEVER, Next, Now};
use crate::queue::types::{
    ConsumerInfo, GroupInfo, MessageId, QueueError, QueueStats, Receipt, Record, Replaced, Status,
    StoreErrorKind,
};

/// The longest that anyone sleeps without asking the server, in case a notification is lost.
const RECHECK: Duration = Duration::from_secs(10);

/// The reply to a trip.
pub(super) struct Envelope {
    /// A value or an error for each bundle.
    pub(super) values: Vec<Value>,
    pub(super) notices: Vec<Notice>,
    pub(super) reader: Reader,
}

/// What the values of one reply have in common.
pub(super) struct Reader {
    now: Now,
    dated_after: Option<u64>,
    /// That of the trip's leases.
    receipt: Receipt,
}

impl Envelope {
    pub(super) fn open(reply: Value, bundles: usize, receipt: Receipt) -> Parsed<Self> {
        let [status, micros, values, dated_after, notices] = fields(reply)?;
        let (now, mut values) = (Now::new(Duration::from_micros(parse(micros)?)), items(values)?);
        if bytes(status) == b"done" && values.len() == bundles {
            let notices = list_of(notices, |notice| {
                let [message, attempts, has_expired] = fields(notice)?;
                let attempts = count(attempts)?.try_into().unwrap_or(u32::MAX);
                Ok(Notice { id: id(message)?, attempts, has_expired: parse(has_expired)? })
            })?;
            let reader = Reader { now, dated_after: parse(dated_after).ok(), receipt };
            return Ok(Self { values, notices, reader });
        }
        Err(match values.pop().map(parse::<u32>) {
            Some(Ok(version @ 2..)) => QueueError::store(
                StoreErrorKind::NewerFormat,
                format_args!(
                    "the queue's keys have format version {version}; this release knows 1, 3 and 4"
                ),
            ),
            _ => QueueError::store(
                StoreErrorKind::NotAQueue,
                "the keys under this name are not those of a queue",
            ),
        })
    }
}

/// Explains the failure of one step.
pub(super) fn refusal(error: redis::ServerError, address: &Address) -> QueueError {
    Cause::Refused(error.into()).at(address).into()
}

/// The script answers a step that must be asked again with text, and no other.
fn is_behind(value: &Value) -> bool {
    matches!(value, Value::BulkString(_))
}

impl Reader {
    /// An answer for each step of a bundle.
    pub(super) fn read(&self, bundle: Bundle<'_>, value: Value) -> Parsed<Vec<Answered>> {
        match bundle {
            _ if is_behind(&value) => {
                Ok(bundle.steps().iter().map(|_| Ok(Answer::Behind)).collect())
            }
            Bundle::Inserts(steps) => inserted(value, steps),
            Bundle::Acks(steps) => acted_on_all(value, steps, Standing::Held),
            Bundle::Plans(steps) => acted_on_all(value, steps, Standing::Unplanned),
            Bundle::Gets(_) | Bundle::Step(Step::Get(_)) => list_of(value, |it| Ok(self.got(it))),
            Bundle::Resends(steps) => resent(value, steps),
            Bundle::Step(step) => Ok(vec![self.answer(step, value)]),
            Bundle::Open(_) => Ok(Vec::new()),
        }
    }

    fn answer(&self, step: &Step, value: Value) -> Answered {
        Ok(match *step {
            Step::Claim { .. } => Answer::Found(self.claimed(value)?),
            Step::Act(_) => Answer::Acted(acted(value)?),
            Step::List { pile: Pile::Dead, .. } => {
                Answer::Found(self.listed(value, Some(|it| it.as_dead))?)
            }
            Step::List { pile, .. } => {
                let mut look = self.listed(value, None)?;
                if pile == Pile::Series {
                    look.found.iter_mut().for_each(|record| record.rank = 0);
                }
                Answer::Found(look)
            }
            Step::History { .. } => Answer::Found(self.listed(value, Some(|it| it.as_finished))?),
            Step::RemoveDead(_) => Answer::Removed(parse(value)?),
            Step::Purge { .. } => {
                let mut items = items(value)?.into_iter();
                let count = parse(items.next().ok_or_else(unreadable)?)?;
                let rest = items.next().map(parse).transpose()?;
                let rest = rest.map(|(newest, due, id)| Mark { newest, place: (due, id) });
                Answer::Purged { count, rest }
            }
            Step::Stats => Answer::Stats(stats(value)?.into()),
            Step::Groups { .. } => groups(value)?,
            Step::Consumers => Answer::Consumers(rows(value)?.filter_map(consumer).collect()),
            Step::Import { .. } => {
                let [memento, holder] = fields(value)?;
                if let Some(holder) = optional(holder, id)? {
                    return Err(QueueError::Duplicate(holder));
                }
                Answer::Memento(Some(lossy(&bytes(memento))).filter(|text| !text.is_empty()))
            }
            Step::Pause(_) | Step::Limit(..) | Step::KeepHistory { .. } | Step::Attend { .. } => {
                Answer::Done
            }
            #[cfg(feature = "test-util")]
            Step::Advance { .. } => Answer::Done,
            Step::Insert(_) | Step::Get(_) | Step::Resend(_) => return Err(unreadable()),
        })
    }

    fn look(&self, found: Vec<Record<Vec<u8>>>, next: Value) -> Parsed<Look<Vec<u8>>> {
        let next = self.now.next(parse::<Millis>(next)?.min(NEVER)).within(RECHECK);
        Ok(Look::new(found, self.now.millis(), next))
    }

    fn claimed(&self, value: Value) -> Parsed<Look<Vec<u8>>> {
        let [leased, until, unplanned, next] = fields(value)?;
        let status = Status::Leased { until: count(until)?, receipt: self.receipt };
        // Messages of one batch mostly have the same details.
        let (mut last, mut details) = (Value::Nil, Details::unpack(&[]));
        let found = rows(leased)?.map(|[message, payload, packed]| {
            if let (Value::BulkString(new), false) = (&packed, packed == last) {
                details = Details::unpack(new);
                last = packed;
            }
            Ok(self.record(id(message)?, status, details.clone(), payload))
        });
        let look = self.look(found.collect::<Parsed<_>>()?, next)?;
        Ok(Look { unplanned: list_of(unplanned, id)?, ..look })
    }

    fn got(&self, value: Value) -> Answered {
        if is_behind(&value) {
            return Ok(Answer::Behind);
        }
        Ok(Answer::Found(Look::new(self.records(value, None)?, self.now.millis(), Next::NEVER)))
    }

    fn listed(
        &self,
        value: Value,
        ending: Option<fn(&Details) -> Status>,
    ) -> Parsed<Look<Vec<u8>>> {
        let [found, more, next] = fields(value)?;
        Ok(Look { more: parse(more)?, ..self.look(self.records(found, ending)?, next)? })
    }

    /// What `add_record` in `message.lua` makes. `ending` gives the status of those that are not live.
    fn records(
        &self,
        value: Value,
        ending: Option<fn(&Details) -> Status>,
    ) -> Parsed<Vec<Record<Vec<u8>>>> {
        let record = |[message, payload, packed, is_leased, score]: [Value; 5]| {
            let (mut details, rank) =
                (Details::unpack(&bytes(packed)), parse::<f64>(score)? as u64);
            let status = match ending {
                Some(ending) => ending(&details),
                None if parse(is_leased)? => Status::Leased { until: rank, receipt: 0 },
                None => {
                    details.due = rank;
                    Status::Waiting
                }
            };
            Ok(Record { rank, ..self.record(id(message)?, status, details, payload) })
        };
        rows(value)?.map(record).collect()
    }

    fn record(
        &self,
        id: MessageId,
        status: Status,
        details: Details,
        payload: Value,
    ) -> Record<Vec<u8>> {
        let sent = details.sent(id, self.dated_after);
        let Details { due, expires, attempts, notes, .. } = details;
        Record {
            id,
            rank: due,
            status,
            due,
            expires,
            sent,
            attempts,
            notes,
            payload: bytes(payload),
        }
    }
}

fn acted(value: Value) -> Parsed<Acted> {
    let mut items = items(value)?.into_iter();
    let standing = items.next().map(parse::<String>).transpose()?;
    let successor = items.next().map(id).transpose()?;
    Ok(Acted { standing: standing.and_then(|name| rules::standing(&name)), successor })
}

fn acted_on_all(value: Value, steps: &[Step], usual: Standing) -> Parsed<Vec<Answered>> {
    let mut all = vec![Acted { standing: Some(usual), successor: None }; steps.len()];
    let [others, successors] = fields(value)?;
    for other in items(others)? {
        let [n, result] = fields(other)?;
        *nth(&mut all, n)? = acted(result)?;
    }
    for [n, successor] in rows(successors)? {
        nth(&mut all, n)?.successor = Some(id(successor)?);
    }
    Ok(all.into_iter().map(|acted| Ok(Answer::Acted(acted))).collect())
}

/// A result for each of `count` newcomers: `added` with its id, or else what `judged` makes of the
/// verdict, the id that it was to have, and the id of the message in its way.
fn newcomers<R>(
    value: Value,
    count: usize,
    added: fn(MessageId) -> R,
    judged: fn(&str, Option<MessageId>, Option<MessageId>) -> R,
) -> Parsed<Vec<R>> {
    let [before, remarks] = fields(value)?;
    let before = self::count(before)?;
    let mut results = Vec::from_iter((before + 1..).map(MessageId::stored).map(added).take(count));
    for remark in items(remarks)? {
        let [n, verdict, other] = fields(remark)?;
        let new = MessageId::stored(before + self::count(n.clone())?);
        *nth(&mut results, n)? =
            judged(&parse::<String>(verdict)?, Some(new), optional(other, id)?);
    }
    Ok(results)
}

fn inserted(value: Value, steps: &[Step]) -> Parsed<Vec<Answered>> {
    let counts = steps.iter().map(|step| step.drafts().len());
    let added = |id| Ok(Replaced { id, previous: None });
    let mut results = newcomers(value, counts.clone().sum(), added, rules::verdict_on)?.into_iter();
    Ok(counts.map(|count| Ok(Answer::Inserted(results.by_ref().take(count).collect()))).collect())
}

fn resent(value: Value, steps: &[Step]) -> Parsed<Vec<Answered>> {
    let added = |id| Ok(Answer::Resent(Some(id)));
    newcomers(value, steps.len(), added, |verdict, new, other| match verdict {
        "unknown" => Ok(Answer::Resent(None)),
        "behind" => Ok(Answer::Behind),
        _ => Err(rules::verdict_on(verdict, new, other).err().unwrap_or_else(unreadable)),
    })
}

fn stats(value: Value) -> Parsed<QueueStats> {
    let [counts, ages, totals, settings] = fields(value)?;
    let (delayed, ready, held, leased, retrying, dead, dead_dropped) = parse(counts)?;
    let [oldest_ready, oldest_unfinished] = fields(ages)?;
    let (total_sent, total_acknowledged, total_failed, total_dead) = parse(totals)?;
    let [paused, limit, group_limit, history, max_history] = fields(settings)?;
    let span = |value| Ok::<_, QueueError>(optional(value, count)?.map(Duration::from_millis));
    Ok(QueueStats {
        delayed,
        ready,
        leased,
        dead,
        dead_dropped,
        oldest_ready: span(oldest_ready)?,
        paused: parse(paused)?,
        held,
        retrying,
        oldest_unfinished: span(oldest_unfinished)?,
        total_sent,
        total_acknowledged,
        total_failed,
        total_dead,
        limit: limit::decode(&bytes(limit)),
        group_limit: limit::decode(&bytes(group_limit)),
        history: span(history)?,
        max_history: count(max_history)?,
    })
}

fn groups(value: Value) -> Answered {
    let [found, more, for_all] = fields(value)?;
    let for_all = limit::decode(&bytes(for_all));
    let groups = list_of(found, |group| {
        let [name, members, leased, own] = fields(group)?;
        let (leased, own) = (count(leased)?, limit::decode(&bytes(own)));
        Ok(GroupInfo {
            name: String::from_utf8_lossy(&bytes(name)).into_owned(),
            waiting: count(members)?.saturating_sub(leased),
            leased,
            limit: if own.is_none() { for_all } else { own },
            has_own_limit: !own.is_none(),
        })
    })?;
    Ok(Answer::Groups(groups, parse(more)?))
}

/// Its text is its id, its concurrency and its process.
fn consumer([text, seen]: [Value; 2]) -> Option<ConsumerInfo> {
    let text = parse::<String>(text).ok()?;
    let (concurrency, process) = text.split_once(' ')?.1.split_once(' ')?;
    Some(ConsumerInfo {
        process: process.to_owned(),
        concurrency: concurrency.parse().ok()?,
        last_seen: time::system_time(parse::<f64>(seen).ok()? as Millis),
    })
}

/// The script remarks only on the messages that did not go the usual way. This finds the one that a
/// remark is about, counting from 1.
fn nth<I>(items: &mut [I], n: Value) -> Parsed<&mut I> {
    items.get_mut(parse::<usize>(n)?.wrapping_sub(1)).ok_or_else(unreadable)
}

#[test]
fn a_number_too_large_for_an_id_is_an_error() {
    let huge = || Value::BulkString(u64::MAX.to_string().into());
    let remark = Value::Array(vec![huge(), Value::BulkString("full".into()), Value::Nil]);
    for (before, remarks) in [(huge(), vec![]), (Value::Int(5), vec![remark])] {
        let reply = Value::Array(vec![before, Value::Array(remarks)]);
        assert_eq!(newcomers(reply, 2, drop, |_, _, _| ()), Err(unreadable()));
    }
}
