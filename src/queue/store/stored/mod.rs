//! What the SQLite and Redis stores share: payloads become bytes here, on the caller's thread, and
//! steps go through a [`Dispatcher`] to a [`Backend`].

mod backend;
mod dispatch;

use std::error::Error;
use std::marker::PhantomData;
use std::panic;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(super) use self::backend::{Answer, Backend, DeadRecord, NewMessage, Step};
use self::dispatch::{Dispatcher, StepResult, Ticket};
use super::reply::Pending;
use super::{
    Checked, Fallible, Leased, Look, Pile, Purged, Record, Reply, Sent, Settlement, Store, Target,
};
use crate::queue::info::Contents;
use crate::queue::rules::{self, Fate, Terms};
use crate::queue::signal::Signals;
use crate::queue::time::Next;
use crate::queue::{
    Cursor, DeadLetter, DeadReason, DelayQueue, Due, MAX_PAYLOAD_LEN, Message, MessageId,
    MessageInfo, MessageState, Outcome, Payload, QueueBuilder, QueueError, QueueStats, SendError,
    StoreErrorKind,
};

impl<T: Payload> QueueBuilder<T> {
    /// Checks the queue's name, and makes a queue of the backend that `open` gives. A backend needs
    /// the signals only if it hears of changes that others make.
    pub(super) fn stored<B: Backend>(
        self,
        name: &str,
        open: impl FnOnce(&Self, &Arc<Signals>) -> Result<B, QueueError>,
    ) -> Result<DelayQueue<T>, QueueError> {
        rules::check_name(name)?;
        let signals = Arc::<Signals>::default();
        let dispatcher = Dispatcher::start(Box::new(open(&self, &signals)?), signals.clone())?;
        Ok(DelayQueue::new(self, signals, Box::new(Stored { dispatcher, payload: PhantomData })))
    }
}

struct Stored<T> {
    dispatcher: Arc<Dispatcher>,
    payload: PhantomData<fn() -> T>,
}

/// A step under way, and how to turn its result into the caller's.
struct Call<F> {
    ticket: Ticket,
    finish: Option<F>,
}

impl<R, F: FnOnce(StepResult) -> R + Send> Pending<R> for Call<F> {
    fn wait(mut self: Box<Self>) -> R {
        let result = self.ticket.wait();
        self.finish.take().expect("a reply is read once")(result)
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<R> {
        let poll = self.ticket.poll(cx);
        poll.map(|result| self.finish.take().expect("a reply is read once")(result))
    }
}

/// Submits a step, and makes the reply from the one kind of answer that it has.
macro_rules! ask {
    ($stored:expr, $step:expr, $answer:pat => $reply:expr) => {
        $stored.call($step, move |result| match result? {
            $answer => Ok($reply),
            _ => Err(wrong_answer()),
        })
    };
}

fn wrong_answer() -> QueueError {
    QueueError::store(StoreErrorKind::Other, "the store's answer does not fit the step")
}

impl<T: Payload> Stored<T> {
    fn call<R>(
        &self,
        step: Step,
        finish: impl FnOnce(StepResult) -> R + Send + 'static,
    ) -> Reply<R> {
        let ticket = self.dispatcher.submit(step);
        Reply::Pending(Box::new(Call { ticket, finish: Some(finish) }))
    }

    /// Inserts those of a batch that can be encoded, and hands the results for all to `finish`.
    fn insert_all<R: 'static>(
        &self,
        batch: Vec<Checked<T>>,
        finish: fn(Vec<Sent<T>>) -> R,
    ) -> Reply<R> {
        let mut encoded = Vec::with_capacity(batch.len());
        let keep = |checked: Checked<T>| {
            let (message, terms) = checked?;
            match encode(&message, terms) {
                Ok(new) => encoded.push(new),
                Err(reason) => return Err(SendError::new(reason, message)),
            }
            Ok(message)
        };
        let kept: Vec<_> = batch.into_iter().map(keep).collect();
        let nothing_to_insert = encoded.is_empty();

        let pair_up = move |result| {
            let (mut results, failure) = match result {
                Ok(Answer::Inserted(results)) => (results.into_iter(), None),
                other => (Vec::new().into_iter(), other.err()),
            };
            let results = kept.into_iter().map(|message| {
                let message = message?;
                let failed = || Err(failure.clone().unwrap_or_else(wrong_answer));
                results
                    .next()
                    .unwrap_or_else(failed)
                    .map_err(|reason| SendError::new(reason, message))
            });
            finish(results.collect())
        };
        if nothing_to_insert {
            Reply::Ready(pair_up(Ok(Answer::Inserted(Vec::new()))))
        } else {
            self.call(Step::Insert(encoded), pair_up)
        }
    }
}

fn encode<T: Payload>(message: &Message<T>, terms: Terms) -> Result<NewMessage, QueueError> {
    let payload =
        message.payload.encode().map_err(|error| QueueError::Encode(error.to_string()))?;
    if payload.len() > MAX_PAYLOAD_LEN {
        return Err(QueueError::PayloadTooLarge(payload.len()));
    }
    Ok(NewMessage { payload, key: message.key.clone(), terms })
}

/// Damaged bytes can make a decoder panic, which must not end every consumer that meets them.
fn decode<T: Payload>(bytes: &[u8]) -> Result<T, Box<dyn Error + Send + Sync>> {
    panic::catch_unwind(|| T::decode(bytes)).unwrap_or_else(|_| Err("the decoder panicked".into()))
}

/// Decodes the messages of a claim. Those that cannot be decoded become dead letters.
fn decode_claim<T: Payload>(
    dispatcher: &Arc<Dispatcher>,
    Look { found: records, mut next }: Look<Record<Vec<u8>>>,
) -> Look<Leased<T>> {
    let mut found = Vec::with_capacity(records.len());
    for record in records {
        match decode(&record.payload) {
            Ok(payload) => found.push(record.map(|_| Arc::new(payload))),
            Err(error) => {
                drop(dispatcher.submit(Step::Settle(Settlement {
                    id: record.id,
                    attempt: record.attempts,
                    fate: Fate::Dead(DeadReason::Undecodable),
                    error: Some(rules::error_text(error)),
                })));
                next = Some(Next::AT_ONCE);
            }
        }
    }
    Look { found, next }
}

fn contents<T: Payload>(bytes: Vec<u8>) -> Contents<T> {
    decode(&bytes).map(Arc::new).map_err(|_| bytes)
}

fn info<T: Payload>((record, state): (Record<Vec<u8>>, MessageState)) -> (Cursor, MessageInfo<T>) {
    let cursor = Cursor { rank: record.due, id: record.id };
    (cursor, MessageInfo { record: record.map(contents), state })
}

fn letter<T: Payload>(dead: DeadRecord) -> (Cursor, DeadLetter<T>) {
    let DeadRecord { number, record, reason, died } = dead;
    let cursor = Cursor { rank: number, id: record.id };
    (cursor, DeadLetter { record: record.map(contents), reason, died })
}

/// A backend stops listing once it has [`MAX_PAYLOAD_LEN`] bytes of payloads.
fn if_cut_short<'a>(records: impl Iterator<Item = &'a Record<Vec<u8>>>) -> Option<Next> {
    let bytes: usize = records.map(|record| record.payload.len()).sum();
    (bytes >= MAX_PAYLOAD_LEN).then_some(Next::AT_ONCE)
}

/// The target as a step holds it, or `None` if no stored message can match it.
fn own(target: Target<&str>) -> Option<Target<String>> {
    match target {
        Target::Id(id) => id.is_stored().then_some(Target::Id(id)),
        Target::Key(key) => rules::check_key(key).ok().map(|()| Target::Key(key.to_owned())),
    }
}

impl<T: Payload> Store<T> for Stored<T> {
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>> {
        self.insert_all(vec![Ok((message, terms))], |mut results| results.swap_remove(0))
    }

    fn insert_batch(&self, batch: Vec<Checked<T>>) -> Reply<Vec<Sent<T>>> {
        self.insert_all(batch, |results| results)
    }

    fn claim(&self, max: usize) -> Fallible<Look<Leased<T>>> {
        let dispatcher = self.dispatcher.clone();
        ask!(self, Step::Claim { max }, Answer::Claimed(look) => decode_claim(&dispatcher, look))
    }

    fn settle(&self, settlement: Settlement) -> Fallible<()> {
        ask!(self, Step::Settle(settlement), Answer::Settled => ())
    }

    fn cancel(&self, target: Target<&str>) -> Fallible<Outcome> {
        let Some(target) = own(target) else { return Reply::Ready(Ok(Outcome::Unknown)) };
        ask!(self, Step::Cancel(target), Answer::Changed(outcome) => outcome)
    }

    fn reschedule(&self, target: Target<&str>, due: Due) -> Fallible<Outcome> {
        let Some(target) = own(target) else { return Reply::Ready(Ok(Outcome::Unknown)) };
        ask!(self, Step::Reschedule(target, due), Answer::Changed(outcome) => outcome)
    }

    fn get(&self, target: Target<&str>) -> Fallible<Option<MessageInfo<T>>> {
        let Some(target) = own(target) else { return Reply::Ready(Ok(None)) };
        ask!(self, Step::Get(target), Answer::Live(mut live) => live.pop().map(|found| info(found).1))
    }

    fn list(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Fallible<Look<(Cursor, MessageInfo<T>)>> {
        let step = Step::List { after, limit };
        ask!(self, step, Answer::Live(live) => {
            let next = if_cut_short(live.iter().map(|(record, _)| record));
            Look { found: live.into_iter().map(info).collect(), next }
        })
    }

    fn list_dead(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Fallible<Look<(Cursor, DeadLetter<T>)>> {
        let step = Step::ListDead { after: after.map_or(0, |cursor| cursor.rank), limit };
        ask!(self, step, Answer::Dead(Look { found, next }) => {
            let next = if_cut_short(found.iter().map(|dead| &dead.record)).or(next);
            Look { found: found.into_iter().map(letter).collect(), next }
        })
    }

    fn resend_dead(&self, id: MessageId) -> Fallible<Option<MessageId>> {
        if !id.is_stored() {
            return Reply::Ready(Ok(None));
        }
        ask!(self, Step::ResendDead(id), Answer::Resent(new) => new)
    }

    fn remove_dead(&self, id: MessageId) -> Fallible<bool> {
        if !id.is_stored() {
            return Reply::Ready(Ok(false));
        }
        ask!(self, Step::RemoveDead(id), Answer::Removed(removed) => removed)
    }

    fn purge(&self, pile: Pile) -> Fallible<Purged> {
        ask!(self, Step::Purge(pile), Answer::Purged(purged) => purged)
    }

    fn stats(&self) -> Fallible<QueueStats> {
        ask!(self, Step::Stats, Answer::Stats(stats) => stats)
    }

    fn release(&self) {
        self.dispatcher.release();
    }
}
