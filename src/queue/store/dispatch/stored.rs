//! An open queue of a store. Payloads become bytes here, on the caller's thread.

use std::marker::PhantomData;
use std::panic;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backend::Answered;
use super::batch::no_answer;
use super::dispatcher::Desk;
use super::ticket::Ticket;
use crate::queue::rules::admit::{Draft, Terms};
use crate::queue::store::lodging::Lodging;
use crate::queue::store::reply::Pending;
use crate::queue::store::{Act, Acted, Answer, Checked, Look, Reply, Sent, Step, Storage, Target};
use crate::queue::types::time::Next;
use crate::queue::types::{
    Contents, MAX_BATCH, MAX_PAYLOAD_LEN, MAX_STEP_BYTES, Message, MessageId, Payload, QueueError,
    SendError, Undecoded, check_key, error_text,
};

/// An open queue that has no payload type yet.
pub(crate) struct Opened {
    pub(super) desk: Arc<dyn Desk>,
    pub(super) lodging: Option<Box<dyn Lodging>>,
    pub(super) has_plain_ids: bool,
}

pub(crate) struct Stored<T> {
    opened: Opened,
    payload: PhantomData<fn() -> T>,
}

/// A step under way, and how to turn its answer into the caller's result.
struct Finish<F> {
    ticket: Ticket,
    finish: Option<F>,
}

impl<R, F: FnOnce(Answered) -> R + Send> Pending<R> for Finish<F> {
    fn wait(mut self: Box<Self>) -> R {
        let answer = self.ticket.wait();
        self.finish.take().expect("a reply is read once")(answer)
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<R> {
        let poll = self.ticket.poll(cx);
        poll.map(|answer| self.finish.take().expect("a reply is read once")(answer))
    }
}

impl<T: Payload> Stored<T> {
    pub(crate) fn new(opened: Opened) -> Self {
        Self { opened, payload: PhantomData }
    }

    fn submit_then<R>(
        &self,
        step: Step,
        finish: impl FnOnce(Answered) -> R + Send + 'static,
    ) -> Reply<R> {
        let ticket = Ticket::new(&self.opened.desk, step);
        Reply::Pending(Box::new(Finish { ticket, finish: Some(finish) }))
    }

    fn ask<R: 'static>(
        &self,
        step: Step,
        finish: fn(Answer<Vec<u8>>) -> Result<R, QueueError>,
    ) -> Reply<Result<R, QueueError>> {
        if let Some(answer) = answer_if_hopeless(&step, self.opened.has_plain_ids) {
            return Reply::Ready(finish(answer));
        }
        self.submit_then(step, move |answered| answered.and_then(finish))
    }

    /// Inserts as many as make one step, and hands the results for all that it took to `finish`.
    fn insert_from<R: 'static>(
        &self,
        messages: impl Iterator<Item = Checked<T>>,
        finish: fn(Vec<Sent<T>>) -> R,
    ) -> Reply<R> {
        let (mut kept, mut drafts, mut bytes) = (Vec::new(), Vec::new(), 0);
        for checked in messages.take(MAX_BATCH) {
            kept.push(checked.and_then(|(message, terms)| match encode(&message, terms) {
                Ok(draft) => {
                    bytes += draft.payload.len();
                    drafts.push(draft);
                    Ok(message)
                }
                Err(reason) => Err(SendError::new(reason, message)),
            }));
            if bytes >= MAX_STEP_BYTES {
                break;
            }
        }

        let pair_up = move |answered: Answered| {
            let (results, rest) = match answered {
                Ok(Answer::Inserted(results)) => (results, None),
                other => (Vec::new(), other.err()),
            };
            let mut results = results.into_iter();
            let unanswered = || Err(rest.clone().unwrap_or_else(no_answer));
            let result = |message: Result<_, _>| {
                let message = message?;
                let result = results.next().unwrap_or_else(unanswered);
                result.map_err(|reason| SendError::new(reason, message))
            };
            finish(kept.into_iter().map(result).collect())
        };
        if drafts.is_empty() {
            Reply::Ready(pair_up(Ok(Answer::Inserted(Vec::new()))))
        } else {
            self.submit_then(Step::Insert(drafts), pair_up)
        }
    }
}

/// The answer to a step that names what no stored message can be.
pub(crate) fn answer_if_hopeless(step: &Step, has_plain_ids: bool) -> Option<Answer<Vec<u8>>> {
    let is_foreign = |id: &MessageId| has_plain_ids && !id.is_stored();
    let hopeless = |target: &Target| match target {
        Target::Id(id) => is_foreign(id),
        Target::Key(key) => check_key(key).is_err(),
    };
    match step {
        Step::Act(act) if hopeless(&act.target) => Some(Answer::Acted(Acted::default())),
        Step::Get(target) | Step::History { of: Some(target), .. } if hopeless(target) => {
            Some(Answer::Found(Look::new(Vec::new(), 0, Next::NEVER)))
        }
        Step::Resend(id) if is_foreign(id) => Some(Answer::Resent(None)),
        Step::RemoveDead(id) if is_foreign(id) => Some(Answer::Removed(false)),
        _ => None,
    }
}

pub(crate) fn encode<T: Payload>(message: &Message<T>, terms: Terms) -> Result<Draft, QueueError> {
    let payload =
        message.payload.encode().map_err(|error| QueueError::Encode(error.to_string()))?;
    if payload.len() > MAX_PAYLOAD_LEN {
        return Err(QueueError::PayloadTooLarge(payload.len()));
    }
    Ok(Draft { payload, notes: message.notes.clone(), terms })
}

/// Damaged bytes can make a decoder panic, which must not end every consumer that meets them.
fn decode<T: Payload>(bytes: Vec<u8>) -> Contents<T> {
    let decoded = panic::catch_unwind(|| T::decode(&bytes));
    match decoded.unwrap_or_else(|_| Err("the decoder panicked".into())) {
        Ok(payload) => Ok(Arc::new(payload)),
        Err(error) => Err(Box::new(Undecoded { bytes, error: error_text(error) })),
    }
}

impl<T: Payload> Storage<T> for Stored<T> {
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>> {
        self.insert_from([Ok((message, terms))].into_iter(), |mut results| results.swap_remove(0))
    }

    fn insert_some(&self, messages: &mut dyn Iterator<Item = Checked<T>>) -> Reply<Vec<Sent<T>>> {
        self.insert_from(messages, |results| results)
    }

    fn submit(&self, step: Step) -> Reply<Result<Answer<Contents<T>>, QueueError>> {
        self.ask(step, |answer| Ok(answer.map(decode)))
    }

    fn act(&self, act: Act) -> Reply<Result<Acted, QueueError>> {
        self.ask(Step::Act(act), |answer| match answer {
            Answer::Acted(acted) => Ok(acted),
            other => Err(other.unexpected()),
        })
    }

    fn lodging(&self) -> Option<&dyn Lodging> {
        self.opened.lodging.as_deref()
    }

    fn shut(&self) {
        self.opened.desk.shut();
    }
}
