//! What the stores outside this process's memory share: payloads become bytes here, on the caller's
//! thread, and steps go through a [`Dispatcher`] to a [`Backend`].

mod backend;
mod dispatcher;
mod line;
#[cfg(all(test, tickwheel_loom))]
pub(crate) mod models;
mod round;
mod ticket;

use std::marker::PhantomData;
use std::panic;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub(crate) use self::backend::{Answered, Backend};
use self::dispatcher::Dispatcher;
use self::ticket::Ticket;
use super::reply::Pending;
use super::{Act, Acted, Answer, Checked, Lobbies, Look, Reply, Sent, Step, Store, Target};
use crate::Wheel;
use crate::queue::rules::admit::{Draft, Terms};
use crate::queue::types::time::Next;
use crate::queue::types::{
    Contents, MAX_BATCH, MAX_PAYLOAD_LEN, MAX_STEP_BYTES, Message, Payload, QueueError, SendError,
    Undecoded, check_key, error_text,
};

pub(crate) struct Stored<T> {
    dispatcher: Arc<Dispatcher>,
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
    /// `timeout` is how long a call keeps trying while the backend is unreachable.
    pub(crate) fn new(
        backend: impl Backend,
        wheel: Wheel,
        lobbies: Lobbies,
        timeout: Duration,
    ) -> Result<Self, QueueError> {
        let dispatcher = Dispatcher::start(Box::new(backend), wheel, lobbies, timeout)?;
        Ok(Self { dispatcher, payload: PhantomData })
    }

    fn submit_then<R>(
        &self,
        step: Step,
        finish: impl FnOnce(Answered) -> R + Send + 'static,
    ) -> Reply<R> {
        let ticket = Ticket::new(&self.dispatcher, step);
        Reply::Pending(Box::new(Finish { ticket, finish: Some(finish) }))
    }

    fn ask<R: 'static>(
        &self,
        step: Step,
        finish: fn(Answer<Vec<u8>>) -> Result<R, QueueError>,
    ) -> Reply<Result<R, QueueError>> {
        if let Some(answer) = answer_if_hopeless(&step) {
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
            let unanswered = || Err(rest.clone().unwrap_or_else(round::no_answer));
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
fn answer_if_hopeless(step: &Step) -> Option<Answer<Vec<u8>>> {
    let hopeless = |target: &Target| match target {
        Target::Id(id) => !id.is_stored(),
        Target::Key(key) => check_key(key).is_err(),
    };
    match step {
        Step::Act(act) if hopeless(&act.target) => Some(Answer::Acted(Acted::default())),
        Step::Get(target) if hopeless(target) => {
            Some(Answer::Found(Look::new(Vec::new(), 0, Next::NEVER)))
        }
        Step::Resend(id) if !id.is_stored() => Some(Answer::Resent(None)),
        Step::RemoveDead(id) if !id.is_stored() => Some(Answer::Removed(false)),
        _ => None,
    }
}

fn encode<T: Payload>(message: &Message<T>, terms: Terms) -> Result<Draft, QueueError> {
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

impl<T: Payload> Store<T> for Stored<T> {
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

    fn shut(&self) {
        self.dispatcher.shut();
    }
}
