//! Which messages get in, and on what terms.

use std::sync::Arc;

use super::life::{Kind, Life};
use super::{Overflow, Settings};
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{Due, Message, MessageId, QueueError, Series, Timing, check_key};

/// A message that is within the limits, on its way into a file or a server.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) payload: Vec<u8>,
    pub(crate) notes: Option<Arc<crate::queue::types::Notes>>,
    pub(crate) terms: Terms,
}

#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub(crate) due: Due,
    /// The smaller of the message's and the queue's.
    pub(crate) time_to_live: Option<Millis>,
    pub(crate) intent: Intent,
}

/// The call that brings a message, which decides what a taken key does.
#[derive(Clone, Debug)]
pub(crate) enum Intent {
    Send,
    Replace,
    Debounce,
    /// It is the first occurrence of a series, and its due time is the slot.
    Recur(Arc<NewSeries>),
}

#[derive(Debug)]
pub(crate) struct NewSeries {
    pub(crate) schedule: Arc<str>,
    /// At least 1.
    pub(crate) times: Option<u64>,
}

impl NewSeries {
    /// What its first occurrence carries.
    pub(crate) fn started(&self) -> Series {
        let left = self.times.map(|times| times - 1);
        Series { schedule: self.schedule.clone(), left, ended: None, start: None }
    }

    /// What an occurrence of the series before it carries, if this one is to start at `slot`.
    pub(crate) fn starting_later(&self, slot: Millis) -> Series {
        Series { left: self.times, start: Some(slot), ..self.started() }
    }
}

/// The live message that has a newcomer's key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holder {
    pub(crate) leased: bool,
    /// If it belongs to a series: whether that has the newcomer's schedule.
    pub(crate) same_schedule: Option<bool>,
}

/// What a taken key does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Clash {
    /// The newcomer is refused with [`QueueError::Duplicate`].
    Duplicate,
    /// The newcomer is refused with [`QueueError::InFlight`].
    InFlight,
    /// The holder is removed, and the newcomer added.
    Replace,
    /// The holder loses its key and its series, and lives on. The newcomer is added, if there is room.
    Displace,
    /// The holder takes the newcomer's payload, and is otherwise as it was.
    Refresh,
    /// The same, and the newcomer's series starts when the holder ends. So the two never overlap.
    Succeed,
}

impl Intent {
    pub(crate) fn clash(&self, holder: Holder) -> Clash {
        match (self, holder.same_schedule, holder.leased) {
            (Self::Send, ..) | (Self::Recur(_), None, _) => Clash::Duplicate,
            (Self::Replace, _, true) => Clash::InFlight,
            (Self::Debounce, _, true) => Clash::Displace,
            (Self::Recur(_), Some(true), _) => Clash::Refresh,
            (Self::Recur(_), Some(false), true) => Clash::Succeed,
            (Self::Replace | Self::Debounce | Self::Recur(_), _, false) => Clash::Replace,
        }
    }
}

impl Clash {
    pub(crate) fn refusal(self, holder: MessageId) -> Option<QueueError> {
        match self {
            Self::Duplicate => Some(QueueError::Duplicate(holder)),
            Self::InFlight => Some(QueueError::InFlight(holder)),
            Self::Replace | Self::Displace | Self::Refresh | Self::Succeed => None,
        }
    }
}

/// Whether there is room for one more message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Room {
    Enough,
    /// Only if the waiting message with the least id, of no series, is evicted.
    AfterEviction,
    None,
}

impl Settings {
    #[inline(always)]
    pub(crate) fn terms<T>(
        &self,
        message: &Message<T>,
        intent: Intent,
    ) -> Result<Terms, QueueError> {
        if let Some(notes) = &message.notes {
            notes.key.as_deref().map_or(Ok(()), check_key)?;
            notes.extras.headers().check()?;
            notes.ties().check()?;
        }
        let due = match message.timing {
            Timing::Due(due) => due,
            Timing::Level(n) => Due::After(self.levels.level(n).map_err(QueueError::UnknownLevel)?),
        };
        let time_to_live = message.time_to_live.into_iter().chain(self.time_to_live).min();
        Ok(Terms { due, time_to_live: time_to_live.map(time::ceil), intent })
    }

    #[inline]
    pub(crate) fn room(&self, live: u64) -> Room {
        match self.overflow {
            _ if self.max_len.is_none_or(|max| live < max) => Room::Enough,
            Overflow::Refuse => Room::None,
            Overflow::DeadLetterOldest => Room::AfterEviction,
        }
    }
}

impl Terms {
    /// The life that a message on these terms starts with, given its due time.
    #[inline]
    pub(crate) fn life(&self, due: Millis) -> Life {
        let recurs = matches!(self.intent, Intent::Recur(_));
        Life::new(due, self.time_to_live, if recurs { Kind::Occurrence } else { Kind::Single })
    }
}
