//! One open queue. The server knows it by a random id, under which it keeps the memo of its latest trip.

use std::time::{Duration, Instant};

use redis::Value;

use super::answer::Envelope;
use super::bundle::Bundle;
use super::link::{Link, ScriptReply};
use super::request::{self, Preamble};
use super::route::Bearing;
use super::script::Names;
use super::subscriber::Subscription;
use super::{answer, cluster};
use crate::queue::store::dispatch::{Answered, Opening};
use crate::queue::store::server::rules;
use crate::queue::store::server::trips;
use crate::queue::store::{Answer, Audience, Notice, Step};
use crate::queue::types::{QueueError, Receipt, StoreErrorKind};

pub(crate) struct Client {
    pub(super) bearing: Bearing,
    pub(super) channel: String,
    pub(super) audience: Audience,
    /// Made when someone may first have to wait, so a producer has none.
    pub(super) subscription: Option<Subscription>,
    /// Those of the present round.
    pub(super) notices: Vec<Notice>,
    preamble: Preamble,
    id: u128,
    /// The number of the latest trip.
    serial: u64,
    /// The latest trip that is known to have leased nothing but what its reply brought.
    answered: u64,
    lease: Duration,
    timeout: Duration,
}

impl Client {
    pub(super) fn new(opening: &Opening<'_>, is_in_cluster: bool, timeout: Duration) -> Self {
        let id = rules::client_id();
        let mut names = Names::new(opening.name, id);
        if is_in_cluster {
            // While a slot moves, a script may not touch a key that it has just emptied, and would
            // fail half way. Naming a key that never exists makes the server refuse the trip at the
            // start instead, with `TRYAGAIN`.
            names.keys.push(names.channel.clone());
        }
        Self {
            bearing: Bearing::new(cluster::slot(&names.channel)),
            preamble: Preamble::new(&names, opening.settings, timeout),
            channel: names.channel,
            audience: opening.audience.clone(),
            subscription: None,
            notices: Vec::new(),
            id,
            serial: 0,
            answered: 0,
            lease: opening.settings.lease,
            timeout,
        }
    }

    /// Creates the queue, or for a guest makes sure that it exists.
    pub(super) fn open(
        &mut self,
        link: &Link,
        opening: &Opening<'_>,
        deadline: Instant,
    ) -> Result<(), QueueError> {
        let (name, is_guest) = (opening.name, opening.settings.guest);
        self.begin_trip();
        let command = self.command(&[Bundle::Open(!is_guest)]);
        let reply = link.invoke(&mut self.bearing, &command, deadline, None)?;
        let mut values = Envelope::open(reply.value, 1, 0)?.values;
        self.answered = self.serial;
        if is_guest && values.pop() != Some(Value::Int(1)) {
            return Err(QueueError::store(
                StoreErrorKind::NotFound,
                format!("there is no queue {name:?}"),
            ));
        }
        Ok(())
    }

    /// Answers all steps. If they are a repeat, their first trip is the one that was begun last.
    pub(super) fn apply(
        &mut self,
        link: &Link,
        steps: &[Step],
        mut is_repeat: bool,
        deadline: Instant,
    ) -> Vec<Answered> {
        let mut unconfirmed: Option<QueueError> = None;
        trips::each(steps, deadline, self.timeout, request::work, |trip, deadline| {
            if let Some(error) = &unconfirmed {
                // The replicas have used up one timeout, and each later trip would cost another.
                return Err(error.clone());
            }
            let was_sent = std::mem::take(&mut is_repeat);
            if !was_sent {
                self.begin_trip();
            }
            // A claim's leases run while it waits for replicas, and its handlers need most of that time.
            let max_wait = trip.iter().any(is_claim).then(|| self.lease / 4);
            let bundles = Bundle::all(trip);
            let command = self.command(&bundles);
            let mut reply = link.invoke(&mut self.bearing, &command, deadline, max_wait)?;
            reply.was_repeated |= was_sent;
            unconfirmed.clone_from(&reply.unconfirmed);
            self.read(trip, &bundles, reply)
        })
    }

    pub(super) fn begin_trip(&mut self) {
        self.serial += 1;
    }

    fn receipt(&self) -> Receipt {
        rules::receipt(self.id, self.serial)
    }

    /// The call of the script for the trip that was begun last.
    pub(super) fn command(&self, bundles: &[Bundle<'_>]) -> Vec<u8> {
        self.preamble.command(self.serial, self.answered, self.receipt(), bundles)
    }

    /// An answer for each step of that trip.
    pub(super) fn read(
        &mut self,
        trip: &[Step],
        bundles: &[Bundle<'_>],
        reply: ScriptReply,
    ) -> Result<Vec<Answered>, QueueError> {
        let Envelope { values, notices, reader } =
            Envelope::open(reply.value, bundles.len(), self.receipt())?;
        self.notices.extend(notices);
        let mut answers = Vec::with_capacity(trip.len());
        for (&bundle, value) in bundles.iter().zip(values) {
            let read = match (value, &reply.unconfirmed) {
                (Value::ServerError(error), _) => Err(answer::refusal(error, &reply.from.address)),
                (_, Some(error)) if bundle.needs_replicas() => Err(error.clone()),
                (value, _) => reader.read(bundle, value),
            };
            answers.extend(read.unwrap_or_else(|error| fail(bundle, &error)));
        }
        // An earlier try may be yet to arrive. If this one leased nothing, that one still can.
        let has_leased = |(step, answer): (&Step, &Answered)| {
            is_claim(step) && matches!(answer, Ok(Answer::Found(look)) if !look.found.is_empty())
        };
        if !reply.was_repeated || trip.iter().zip(&answers).any(has_leased) {
            self.answered = self.serial;
        }
        Ok(answers)
    }
}

fn is_claim(step: &Step) -> bool {
    matches!(step, Step::Claim { .. })
}

fn fail(bundle: Bundle<'_>, error: &QueueError) -> Vec<Answered> {
    bundle.steps().iter().map(|_| Err(error.clone())).collect()
}
