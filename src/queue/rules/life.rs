//! A message's life.
//!
//! [`Event::rule`] says to which messages an event applies, and with what [`Effect`]. [`decide`] works
//! that out for one message at one time. A store on a server must decide there, to be atomic: it is
//! sent the `Rule` as data, and knows the effects but no events.

use std::time::Duration;

use crate::queue::types::time::{self, Millis, NEVER, Now};
use crate::queue::types::{DeadReason, Due, Ending, Receipt};

/// The last error of a message whose lease lapsed.
pub(crate) const LEASE_LAPSED: &str = "the lease lapsed";

/// How long a receiver has to plan an occurrence that it has come across, before another may.
pub(crate) const TIME_TO_PLAN: Duration = Duration::from_secs(1);

/// All that the rules need to know of a live message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Life {
    pub(crate) due: Millis,
    pub(crate) expires: Millis,
    pub(crate) time_to_live: Option<Millis>,
    /// Deliveries so far, one that is under way included.
    pub(crate) attempts: u32,
    pub(crate) lease: Option<Lease>,
    pub(crate) kind: Kind,
    pub(crate) marks: Marks,
}

/// What is true of few messages. SQLite stores these bits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Marks(pub(crate) u8);

impl Marks {
    pub(crate) const NONE: Self = Self(0);
    /// It has a group or a chain.
    pub(crate) const TIED: Self = Self(1);
    /// It is due, and set aside until it is first in its chain, or until its group's turn.
    pub(crate) const AT_CHAIN: Self = Self(2);
    pub(crate) const AT_GROUP: Self = Self(4);
    pub(crate) const PARKED: Self = Self(2 | 4);
    /// It has been delivered, and so keeps its chain's turn.
    pub(crate) const HAS_TURN: Self = Self(8);
    /// Its story has its first due time.
    pub(crate) const RETURNED: Self = Self(16);
    pub(crate) const FAILED: Self = Self(32);

    #[inline(always)]
    pub(crate) fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    pub(crate) fn with(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    pub(crate) fn without(self, some: Self) -> Self {
        Self(self.0 & !some.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Single,
    /// The present occurrence of a series.
    Occurrence,
    /// An occurrence whose slot has yet to be worked out, which no server can do. It neither expires
    /// nor is leased.
    Unplanned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lease {
    pub(crate) until: Millis,
    pub(crate) receipt: Receipt,
    /// `None` only for a lease of the first stored formats.
    pub(crate) lapse: Option<Lapse>,
}

/// What the end of a lease does. It is fixed by the process that takes the lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lapse {
    Retry(Millis),
    Dead,
}

/// Where a live message stands, for one caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Waiting,
    Unplanned,
    /// It is leased, and the caller has the receipt.
    Held,
    /// It is leased to somebody else.
    InFlight,
}

/// All that can happen to a live message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Ack,
    Retry(Duration),
    GiveUp(DeadReason),
    Release,
    Postpone(Duration),
    Extend(Duration),
    Cancel,
    Skip,
    Revoke,
    Reschedule(Due),
    /// The slot of an occurrence has been worked out, or its calendar has no more.
    Plan(Option<Millis>),
    Expire,
    Evict,
    Replace,
    Purge,
    /// It is in another store now.
    Depart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) applies_to: &'static [Standing],
    pub(crate) effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    /// It is gone, and so is its series.
    Remove,
    /// It is gone, or a dead letter. Its series goes on with an unplanned occurrence.
    End(Option<DeadReason>),
    /// It waits, for a new due time or the one that it had. Its expiry stays, but is moved up to now
    /// if it has passed: a message does not expire in a consumer's hands.
    Return { due: Option<Due>, refund: bool },
    /// It waits for a new due time, from which its time to live counts. If it was unplanned, that is
    /// its slot. An occurrence that is moved ahead of its slot leaves that slot to the next.
    Move(Due),
    /// Its lease lasts at least this long from now.
    Hold(Duration),
}

impl Event {
    #[inline(always)]
    pub(crate) fn rule(self) -> Rule {
        use Effect::{End, Hold, Move, Remove, Return};
        use Standing::{Held, InFlight, Unplanned, Waiting};

        let after = |wait| Some(Due::After(wait));
        let (applies_to, effect): (&[Standing], _) = match self {
            Self::Ack => (&[Held], End(None)),
            Self::Retry(wait) => (&[Held], Return { due: after(wait), refund: false }),
            Self::GiveUp(reason) => (&[Held], End(Some(reason))),
            Self::Release => (&[Held], Return { due: None, refund: true }),
            Self::Postpone(delay) => (&[Held], Return { due: after(delay), refund: true }),
            Self::Extend(lease) => (&[Held], Hold(lease)),
            Self::Cancel | Self::Replace | Self::Purge | Self::Depart => {
                (&[Waiting, Unplanned], Remove)
            }
            Self::Skip => (&[Waiting], End(None)),
            Self::Revoke => (&[Waiting, Unplanned, InFlight], Remove),
            Self::Reschedule(due) => (&[Waiting, Unplanned], Move(due)),
            Self::Plan(Some(slot)) => (&[Unplanned], Move(Due::At(time::system_time(slot)))),
            Self::Plan(None) => (&[Unplanned], Remove),
            Self::Expire => (&[Waiting], End(Some(DeadReason::Expired))),
            Self::Evict => (&[Waiting], End(Some(DeadReason::OverLength))),
        };
        Rule { applies_to, effect }
    }

    /// How a history keeps the message that it ends.
    #[inline(always)]
    pub(crate) fn ending(self) -> Option<Ending> {
        Some(match self {
            Self::Ack => Ending::Acknowledged,
            Self::Cancel => Ending::Cancelled,
            Self::Skip => Ending::Skipped,
            Self::Revoke => Ending::Revoked,
            Self::Replace => Ending::Replaced,
            Self::Purge => Ending::Purged,
            Self::Depart => Ending::Moved,
            _ => return None,
        })
    }

    /// Whether it adds a failed attempt to the message's story.
    #[inline(always)]
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Retry(_) | Self::GiveUp(_))
    }

    /// Whether the message's story must keep the due time that this replaces, unless it has an earlier.
    #[inline(always)]
    pub(crate) fn puts_off(self) -> bool {
        matches!(self, Self::Retry(_) | Self::Postpone(_))
    }
}

/// What a store must write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Remove,
    End(Option<DeadReason>),
    Become(Life),
    /// The same, for an occurrence that now has this slot.
    Plan(Life, Millis),
    /// The same, for one that has its slot, and will now run at this wall time.
    Move(Life, Millis),
}

/// What an event does to a message, or `None` if it does not apply.
#[inline(always)]
pub(crate) fn decide(
    life: &Life,
    event: Event,
    receipt: Option<Receipt>,
    now: Now,
) -> Option<Change> {
    let Rule { applies_to, effect } = event.rule();
    if !applies_to.contains(&life.standing(receipt)) {
        return None;
    }
    Some(match effect {
        Effect::Remove => Change::Remove,
        Effect::End(reason) => Change::End(reason),
        Effect::Return { due, refund } => Change::Become(Life {
            due: due.map_or(life.due, |due| now.resolve(due)),
            expires: life.expires.max(now.millis()),
            attempts: life.attempts.saturating_sub(refund.into()),
            lease: None,
            ..*life
        }),
        Effect::Move(due) => {
            let moved = Life::new(now.resolve(due), life.time_to_live, life.kind);
            let moved = Life { attempts: life.attempts, marks: life.marks, ..moved };
            match life.kind {
                Kind::Unplanned => {
                    let planned = Life::new(moved.due, life.time_to_live, Kind::Occurrence);
                    Change::Plan(Life { marks: life.marks, ..planned }, now.wall_time(due))
                }
                Kind::Occurrence => Change::Move(moved, now.to_wall(moved.due.max(now.millis()))),
                Kind::Single => Change::Become(moved),
            }
        }
        Effect::Hold(span) => Change::Become(Life {
            lease: life
                .lease
                .map(|lease| Lease { until: lease.until.max(now.after(span)), ..lease }),
            ..*life
        }),
    })
}

impl Life {
    /// A message that has never been delivered.
    #[inline]
    pub(crate) fn new(due: Millis, time_to_live: Option<Millis>, kind: Kind) -> Self {
        let span = time_to_live.filter(|_| kind != Kind::Unplanned);
        let expires = span.map_or(NEVER, |span| time::add(due, span));
        Self { due, expires, time_to_live, attempts: 0, lease: None, kind, marks: Marks::NONE }
    }

    /// The message as it is handed to a consumer. `lapse` is asked about that attempt.
    #[inline]
    pub(crate) fn leased(
        &self,
        until: Millis,
        receipt: Receipt,
        lapse: impl FnOnce(u32) -> Lapse,
    ) -> Self {
        let attempts = self.attempts.saturating_add(1);
        Self {
            attempts,
            lease: Some(Lease { until, receipt, lapse: Some(lapse(attempts)) }),
            ..*self
        }
    }

    #[inline]
    pub(crate) fn standing(&self, receipt: Option<Receipt>) -> Standing {
        match (self.lease, self.kind) {
            (Some(lease), _) if Some(lease.receipt) == receipt => Standing::Held,
            (Some(_), _) => Standing::InFlight,
            (None, Kind::Unplanned) => Standing::Unplanned,
            (None, _) => Standing::Waiting,
        }
    }

    /// When something happens to it unasked: its lease lapses, or it expires.
    #[inline]
    pub(crate) fn alarm(&self) -> Millis {
        self.lease.map_or(self.expires, |lease| lease.until)
    }
}

impl Lapse {
    /// A lapse is a failed attempt, at the end of the lease.
    pub(crate) fn event(self) -> Event {
        match self {
            Self::Retry(wait) => Event::Retry(Duration::from_millis(wait)),
            Self::Dead => Event::GiveUp(DeadReason::OutOfAttempts),
        }
    }
}
