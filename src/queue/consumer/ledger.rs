//! The leases that a steward holds, from the claim until the store has taken the verdict.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use slab::Slab;

use super::inbox::{ActReply, Submitted, Verdict};
use super::options::sweep_period;
use super::trouble::Trouble;
use crate::queue::hub::Hub;
use crate::queue::rules::life::{Effect, Event};
use crate::queue::store::{Acted, Reply};
use crate::queue::supervision::{Deadline, Tenure, Term};
use crate::queue::{Delivery, MessageId, QueueError, StoreErrorKind};
use crate::wheel::contain;

pub(super) struct Ledger<T> {
    hub: Arc<Hub<T>>,
    /// The leases that the crew has, whether or not their handlers have started.
    running: Slab<Holding<T>>,
    /// The errands under way, oldest first.
    errands: VecDeque<(Errand<T>, ActReply)>,
    /// The errands that failed, and are to be tried again.
    failed: Vec<Errand<T>>,
    /// The unplanned occurrences that verdicts have left.
    pub(super) successors: Vec<MessageId>,
}

struct Holding<T> {
    delivery: Arc<Delivery<T>>,
    /// `None` while a renewal is under way.
    renew_at: Option<Deadline>,
}

/// What the store is to do with a lease. It is kept until the store has answered.
struct Errand<T> {
    delivery: Arc<Delivery<T>>,
    purpose: Purpose,
    /// Whether an earlier try failed, and may yet have taken effect.
    is_repeat: bool,
}

enum Purpose {
    /// For the assignment with this key. It was last submitted no sooner than `asked`.
    Renewal {
        key: usize,
        asked: Instant,
    },
    Verdict(Verdict),
}

impl<T> Ledger<T> {
    pub(super) fn new(hub: &Arc<Hub<T>>) -> Self {
        let (running, errands, failed, successors) = Default::default();
        Self { hub: hub.clone(), running, errands, failed, successors }
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    /// The leases that a claim must leave room for. Those whose verdicts are under way do not count,
    /// because the store ends them before it gets to the claim.
    pub(super) fn held(&self) -> usize {
        self.running.len() + self.failed.iter().filter(|errand| errand.is_verdict()).count()
    }

    pub(super) fn awaits_store(&self) -> bool {
        !self.errands.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.errands.is_empty() && self.failed.is_empty()
    }

    pub(super) fn unconfirmed_verdicts(&self) -> usize {
        let errands = self.errands.iter().map(|(errand, _)| errand);
        errands.chain(&self.failed).filter(|errand| errand.is_verdict()).count()
    }

    /// Returns the assignment's key.
    pub(super) fn begin(&mut self, delivery: Arc<Delivery<T>>, lease: Term) -> usize {
        self.running.insert(Holding { delivery, renew_at: Some(self.renewal_time(lease)) })
    }

    /// When a lease has aged by a sweep's period.
    pub(super) fn renewal_time(&self, lease: Term) -> Deadline {
        let whole = self.hub.settings.lease;
        let aged = whole.saturating_sub(lease.span);
        Deadline::after(lease.asked, sweep_period(whole).saturating_sub(aged))
    }

    pub(super) fn end(&mut self, Submitted { key, verdict, reply }: Submitted) {
        let (delivery, purpose) = (self.running.remove(key).delivery, Purpose::Verdict(verdict));
        self.errands.push_back((Errand { delivery, purpose, is_repeat: false }, reply));
    }

    /// Renews the leases that are old enough.
    pub(super) fn sweep(&mut self, now: Instant) {
        for (key, Holding { delivery, renew_at }) in &mut self.running {
            if delivery.supervision().wants_renewal(now)
                && renew_at.take_if(|time| time.has_come(now)).is_some()
            {
                let purpose = Purpose::Renewal { key, asked: now };
                let errand = Errand { delivery: delivery.clone(), purpose, is_repeat: false };
                self.errands.push_back(errand.submit());
            }
        }
    }

    /// Repeats the errands that failed, except for those that can no longer have an effect.
    pub(super) fn try_again(&mut self, now: Instant, trouble: &Trouble<T>) {
        for mut errand in mem::take(&mut self.failed) {
            if let Purpose::Renewal { asked, .. } = &mut errand.purpose {
                *asked = now;
            }
            let supervision = errand.delivery.supervision();
            let is_of_use = if errand.is_verdict() {
                errand.delivery.may_hold(now)
            } else {
                supervision.wants_renewal(now)
            };
            if is_of_use {
                self.errands.push_back(Errand { is_repeat: true, ..errand }.submit());
                continue;
            }
            if errand.is_verdict() {
                errand.lose(Tenure::Lost, trouble);
            }
            contain(|| drop(errand));
        }
    }

    /// Starts the store on the errands, and deals with the answers that have come.
    pub(super) fn poll(&mut self, trouble: &mut Trouble<T>, cx: &mut Context<'_>) {
        let now = self.hub.wheel.now();
        while let Some((errand, reply)) = self.errands.pop_front() {
            let answer = match reply {
                Reply::Ready(answer) => answer,
                Reply::Pending(mut pending) => match pending.poll(cx) {
                    Poll::Ready(answer) => answer,
                    Poll::Pending => {
                        self.errands.push_front((errand, Reply::Pending(pending)));
                        break;
                    }
                },
            };
            match answer {
                Ok(acted) => {
                    trouble.store_answered();
                    self.answered(&errand, acted, now, trouble);
                    contain(|| drop(errand));
                }
                // The handler's own transaction has the message locked, so it cannot lapse meanwhile.
                Err(QueueError::Store(error))
                    if error.kind() == StoreErrorKind::InUse
                        && errand.delivery.is_acked_within()
                        && !errand.is_verdict() =>
                {
                    self.renew_later(&errand, now);
                    contain(|| drop(errand));
                }
                Err(error) => {
                    trouble.store_failed(error);
                    self.failed.push(errand);
                }
            }
        }
    }

    fn renew_later(&mut self, errand: &Errand<T>, now: Instant) {
        if let (Purpose::Renewal { key, .. }, false) =
            (&errand.purpose, errand.delivery.supervision().has_ended())
        {
            let lease = Term { asked: now, span: self.hub.settings.lease };
            errand.delivery.supervision().learn(Tenure::Until(lease.end()));
            self.running[*key].renew_at = Some(Deadline::At(now));
        }
    }

    fn answered(&mut self, errand: &Errand<T>, acted: Acted, now: Instant, trouble: &Trouble<T>) {
        let (supervision, event) = (errand.delivery.supervision(), errand.event());
        // A message that is gone while the lease must still hold can only have been revoked.
        let is_revoked = acted.standing.is_none() && errand.delivery.may_hold(now);
        let loss = if is_revoked { Tenure::Revoked } else { Tenure::Lost };
        let was_acked_within = acted.standing.is_none() && errand.delivery.is_acked_within();
        match errand.purpose {
            // The verdict may have reached the store first, and the key may be another attempt's by now.
            Purpose::Renewal { .. } if supervision.has_ended() => {}
            Purpose::Renewal { .. } if was_acked_within => {}
            Purpose::Verdict(_) if was_acked_within => {
                self.hub.telemetry.settled(&errand.delivery.record, Event::Ack, None);
            }
            Purpose::Renewal { key, asked } if acted.applied(event) => {
                let lease = Term { asked, span: self.hub.settings.lease };
                supervision.learn(Tenure::Until(lease.end()));
                self.running[key].renew_at = Some(self.renewal_time(lease));
            }
            Purpose::Renewal { .. } => errand.lose(loss, trouble),
            Purpose::Verdict(Verdict { ref why, .. }) => {
                // If an earlier try took effect unanswered, the store refuses the repeat. That shows as
                // a message that is gone or, after a verdict that keeps it, as any refusal.
                let would_be_gone = matches!(event.rule().effect, Effect::End(_));
                let got_through = errand.is_repeat && (acted.standing.is_none() || !would_be_gone);
                if acted.applied(event) || got_through {
                    self.hub.telemetry.settled(&errand.delivery.record, event, why.as_deref());
                } else {
                    errand.lose(loss, trouble);
                }
            }
        }
        self.successors.extend(acted.successor);
    }
}

impl<T> Errand<T> {
    fn is_verdict(&self) -> bool {
        matches!(self.purpose, Purpose::Verdict(_))
    }

    fn event(&self) -> Event {
        match &self.purpose {
            Purpose::Renewal { .. } => Event::Extend(self.delivery.hub.settings.lease),
            Purpose::Verdict(verdict) => verdict.event,
        }
    }

    fn submit(self) -> (Self, ActReply) {
        let why = match &self.purpose {
            Purpose::Renewal { .. } => None,
            Purpose::Verdict(verdict) => verdict.why.clone(),
        };
        let reply = self.delivery.submit(self.event(), why);
        (self, reply)
    }

    /// Notes that the lease is gone, unless that is known. A revoke is deliberate, so it is not reported.
    fn lose(&self, loss: Tenure, trouble: &Trouble<T>) {
        let supervision = self.delivery.supervision();
        if matches!(supervision.tenure(), Tenure::Until(_)) {
            supervision.learn(loss);
            if loss == Tenure::Lost {
                self.delivery.hub.telemetry.lease_lost(&self.delivery.record);
                trouble.report(&QueueError::LeaseLost);
            }
        }
    }
}
