//! Letting a message in.

use std::sync::Arc;

use super::{Engine, Head, Records};
use crate::queue::rules::admit::{Clash, Draft, Holder, Intent, Room, Terms};
use crate::queue::rules::life::{Event, Kind, Life};
use crate::queue::store::{Answer, SLICE, SLICE_PER_INSERT, Step, Target};
use crate::queue::types::{Ending, MessageId, Notes, QueueError, Replaced, Series, Story};

/// How an admitted message gets in. Few have a message in their way, so that is boxed.
pub(crate) enum Way {
    Clear,
    Evict(Box<Head>),
    /// Past the holder of its key.
    Clash(Box<Head>, Clash),
    /// Beside the holder of its key, and so by a way that has room.
    Beside(Box<(Head, Way)>),
}

type OrRefusal<T> = Result<T, QueueError>;

impl<R: Records> Engine<'_, R> {
    /// Whether this many newcomers can be decided on. If not, it has done a slice of catching up, and must
    /// be asked again: an expired message must not cost a live one its place, and may be behind many lapses.
    pub(crate) fn is_ready_for(&mut self, newcomers: usize) -> Result<bool, R::Error> {
        let last = (newcomers as u64).saturating_sub(1);
        Ok(self.room_after(last) == Room::Enough
            || self.catch_up(SLICE)?
            || self.room_after(last) == Room::Enough
            || self.records.alarm_floor() > self.now.millis())
    }

    /// Decides on a newcomer, once it [is ready](Self::is_ready_for). Nothing that a caller can see has changed yet.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        key: Option<&Arc<str>>,
        intent: &Intent,
    ) -> Result<OrRefusal<Way>, R::Error> {
        self.catch_up(SLICE_PER_INSERT)?;
        if key.is_none() && self.room() == Room::Enough {
            return Ok(Ok(Way::Clear));
        }
        self.find_way(key, intent)
    }

    fn find_way(
        &mut self,
        key: Option<&Arc<str>>,
        intent: &Intent,
    ) -> Result<OrRefusal<Way>, R::Error> {
        if let Some(key) = key {
            if let Some(head) = self.find(&Target::Key(key.clone()))? {
                let clash = intent.clash(self.holder(&head, intent)?);
                if clash == Clash::Displace {
                    return Ok(self.find_room()?.map(|way| Way::Beside(Box::new((head, way)))));
                }
                return Ok(clash.refusal(head.id).map_or(Ok(Way::Clash(head.into(), clash)), Err));
            }
        }
        self.find_room()
    }

    fn find_room(&mut self) -> Result<OrRefusal<Way>, R::Error> {
        Ok(match self.room() {
            Room::Enough => Ok(Way::Clear),
            Room::AfterEviction => {
                self.records.oldest()?.map(|head| Way::Evict(head.into())).ok_or(QueueError::Full)
            }
            Room::None => Err(QueueError::Full),
        })
    }

    #[inline]
    fn room(&self) -> Room {
        self.room_after(0)
    }

    #[inline]
    fn room_after(&self, others: u64) -> Room {
        let counts = self.records.counts();
        if self.records.is_full() {
            Room::None
        } else {
            self.settings.room(counts.waiting + counts.leased + others)
        }
    }

    fn holder(&mut self, head: &Head, intent: &Intent) -> Result<Holder, R::Error> {
        let same_schedule = match intent {
            Intent::Recur(new) if head.life.kind != Kind::Single => {
                let holder = self.records.read(head)?;
                holder.notes().series.as_ref().map(|series| series.schedule == new.schedule)
            }
            _ => None,
        };
        Ok(Holder { leased: head.life.lease.is_some(), same_schedule })
    }

    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        way: Way,
        payload: R::New,
        mut notes: Option<Arc<Notes>>,
        terms: &Terms,
    ) -> Result<Replaced, R::Error> {
        let life = terms.life(self.now.resolve(terms.due));
        if let Intent::Recur(new) = &terms.intent {
            let slot = self.now.wall_time(terms.due);
            if let Way::Clash(head, clash @ (Clash::Refresh | Clash::Succeed)) = way {
                let series = (clash == Clash::Succeed).then(|| new.starting_later(slot));
                return self.amend(&head, payload, series);
            }
            let notes = Notes::edit(&mut notes);
            (notes.slot, notes.series) = (Some(slot), Some(new.started()));
        }
        let previous = if matches!(way, Way::Clear) { None } else { self.make_way(way)? };
        Ok(Replaced { id: self.add(payload, notes, &life, Some(self.now.millis()))?, previous })
    }

    fn amend(
        &mut self,
        head: &Head,
        payload: R::New,
        series: Option<Series>,
    ) -> Result<Replaced, R::Error> {
        self.records.set_payload(head, payload)?;
        if series.is_some() {
            self.records.edit_series(head, |notes| notes.series = series)?;
        }
        Ok(Replaced { id: head.id, previous: None })
    }

    /// Returns the message that the newcomer replaces.
    fn make_way(&mut self, way: Way) -> Result<Option<MessageId>, R::Error> {
        let (head, event) = match way {
            Way::Clear => return Ok(None),
            Way::Evict(head) => (head, Event::Evict),
            Way::Clash(head, _) => (head, Event::Replace),
            Way::Beside(both) => {
                let (head, way) = *both;
                self.records.take_key(&head)?;
                self.update(&head, &Life { kind: Kind::Single, ..head.life }, None)?;
                return self.make_way(way);
            }
        };
        self.apply(&head, event)?;
        Ok((event == Event::Replace).then_some(head.id))
    }

    /// Takes any step, in a store that keeps bytes.
    pub(crate) fn run_on_bytes<'d>(
        &mut self,
        step: &'d Step,
        payload: impl Fn(&'d [u8]) -> R::New,
    ) -> Result<OrRefusal<Answer<R::Payload>>, R::Error> {
        match step {
            Step::Insert(drafts) => self.insert_all(drafts, payload).map(Ok),
            Step::Import { records, expected, memento } => {
                let present = self.records.memento(None)?;
                if present.as_deref().unwrap_or_default() != &**expected {
                    return Ok(Ok(Answer::Memento(present)));
                }
                match self.import(records, payload)? {
                    Ok(()) => Ok(Ok(Answer::Memento(self.records.memento(memento.as_deref())?))),
                    Err(refusal) => Ok(Err(refusal)),
                }
            }
            _ => self.run(step),
        }
    }

    fn insert_all<'d>(
        &mut self,
        drafts: &'d [Draft],
        payload: impl Fn(&'d [u8]) -> R::New,
    ) -> Result<Answer<R::Payload>, R::Error> {
        if !self.is_ready_for(drafts.len())? {
            return Ok(Answer::Behind);
        }
        let insert = |draft: &'d Draft| {
            let Draft { notes, terms, .. } = draft;
            match self.admit(Notes::or_none(notes).key.as_ref(), &terms.intent)? {
                Ok(way) => self.insert(way, payload(&draft.payload), notes.clone(), terms).map(Ok),
                Err(refusal) => Ok(Err(refusal)),
            }
        };
        drafts.iter().map(insert).collect::<Result<_, _>>().map(Answer::Inserted)
    }

    pub(super) fn resend(
        &mut self,
        id: MessageId,
    ) -> Result<OrRefusal<Option<MessageId>>, R::Error> {
        self.find(&Target::Id(id))?;
        let Some(letter) = self.records.read_dead(id)? else { return Ok(Ok(None)) };
        let notes = letter.notes();
        let key = notes.key.clone().filter(|_| notes.slot.is_none());
        let way = match self.admit(key.as_ref(), &Intent::Send)? {
            Ok(way) => way,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // The letter leaves first, or making way could drop it as the oldest.
        if self.records.book().history > 0 {
            self.keep(id, Ending::Resent, self.now.millis())?;
        }
        self.records.remove_dead(id)?;
        self.make_way(way)?;
        let life = Life::new(self.now.millis(), notes.time_to_live, Kind::Single);
        let story = Story { resent_from: Some(id), ..Story::NONE }.unless_empty();
        let notes = Notes {
            key,
            extras: notes.extras.clone(),
            slot: notes.slot,
            ties: notes.ties.clone(),
            story,
            ..Notes::NONE
        };
        self.add(letter.payload.into(), notes.unless_empty(), &life, Some(life.due))
            .map(|id| Ok(Some(id)))
    }
}
