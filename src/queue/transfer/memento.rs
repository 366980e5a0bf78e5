//! What each of the two queues keeps of a move, and its stored text.

use std::sync::Arc;

use super::{Queue, TAKEN_OVER, in_use};
use crate::queue::store::{Answer, Pile, Step};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, QueueError, Record, StoreErrorKind};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Memento {
    /// Which of the two has it.
    pub(super) side: Side,
    /// Random numbers, by which the two queues know each other.
    pub(super) source: u64,
    pub(super) target: u64,
    /// The call that last took the move up.
    pub(super) run: u64,
    /// Whether the queue was paused before the move.
    pub(super) was_paused: bool,
    pub(super) task: Task,
}

/// Messages that are in both queues, and must leave one. Doing that twice does no harm.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Task {
    pub(super) leave: Side,
    pub(super) pile: Pile,
    /// Each one's id on that side, and the due time with which it was copied.
    pub(super) messages: Vec<(MessageId, Millis)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Source,
    Target,
}

impl Task {
    pub(super) const NONE: Self =
        Self { leave: Side::Source, pile: Pile::Waiting, messages: Vec::new() };

    pub(super) fn new<P>(leave: Side, pile: Pile, records: &[Record<P>]) -> Self {
        Self { leave, pile, messages: records.iter().map(|it| (it.id, it.due)).collect() }
    }
}

impl Memento {
    pub(super) fn is_source_of(&self, other: &Self) -> bool {
        (self.side, other.side, self.target) == (Side::Source, Side::Target, other.target)
            && (self.source == other.source || other.is_idle_target())
    }

    /// That is all there is at the start of a move and at its end, so any source may take it up.
    pub(super) fn is_idle_target(&self) -> bool {
        self.side == Side::Target && self.task.messages.is_empty()
    }

    /// As in `side=target source=7 target=8 run=9 was=paused leave=source pile=waiting 41@1800000000000`.
    fn encode(&self) -> String {
        let Self { side, source, target, run, was_paused, task: Task { leave, pile, messages } } =
            self;
        let [side, leave] =
            [side, leave].map(|it| if *it == Side::Source { "source" } else { "target" });
        let was = if *was_paused { "paused" } else { "running" };
        let pile = if *pile == Pile::Dead { "dead" } else { "waiting" };
        let messages = String::from_iter(messages.iter().map(|(id, due)| format!(" {id}@{due}")));
        format!(
            "side={side} source={source} target={target} run={run} was={was} leave={leave} pile={pile}{messages}"
        )
    }

    fn decode(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut field = |name: &str| words.next()?.strip_prefix(name)?.strip_prefix('=');
        let read_side = |word| if word == "source" { Side::Source } else { Side::Target };
        let side = read_side(field("side")?);
        let mut number = |name| field(name)?.parse().ok();
        let (source, target, run) = (number("source")?, number("target")?, number("run")?);
        let was_paused = field("was")? == "paused";
        let leave = read_side(field("leave")?);
        let pile = if field("pile")? == "dead" { Pile::Dead } else { Pile::Waiting };
        let message = |word: &str| {
            let (id, due) = word.split_once('@')?;
            Some((id.parse().ok()?, due.parse().ok()?))
        };
        let task = Task { leave, pile, messages: words.map(message).collect::<Option<_>>()? };
        Some(Self { side, source, target, run, was_paused, task })
            .filter(|memento| memento.encode() == text)
    }
}

fn text(memento: Option<&Memento>) -> Arc<str> {
    memento.map(Memento::encode).unwrap_or_default().into()
}

/// One of the two queues, with its memento as this run last knew it.
pub(super) struct End<'a> {
    pub(super) queue: &'a Queue,
    pub(super) memento: Option<Memento>,
}

impl<'a> End<'a> {
    pub(super) fn read(queue: &'a Queue) -> Result<Self, QueueError> {
        let end = Self { queue, memento: None };
        let damaged = || {
            QueueError::store(
                StoreErrorKind::NotAQueue,
                "the record of an unfinished move cannot be read",
            )
        };
        let memento =
            end.import(Vec::new(), None)?.map(|it| Memento::decode(&it).ok_or_else(damaged));
        Ok(Self { queue, memento: memento.transpose()? })
    }

    /// Whether it was paused before any move paused it.
    pub(super) fn was_paused(&self) -> Result<bool, QueueError> {
        match &self.memento {
            Some(memento) => Ok(memento.was_paused),
            None => Ok(self.queue.stats()?.paused),
        }
    }

    pub(super) fn write(&mut self, memento: Option<Memento>) -> Result<(), QueueError> {
        self.write_with(Vec::new(), memento)
    }

    pub(super) fn set_task(&mut self, task: Task) -> Result<(), QueueError> {
        self.add(Vec::new(), task)
    }

    /// Stores both, or neither.
    pub(super) fn add(
        &mut self,
        records: Vec<Record<Vec<u8>>>,
        task: Task,
    ) -> Result<(), QueueError> {
        self.write_with(records, self.memento.as_ref().map(|it| Memento { task, ..*it }))
    }

    fn write_with(
        &mut self,
        records: Vec<Record<Vec<u8>>>,
        memento: Option<Memento>,
    ) -> Result<(), QueueError> {
        let new = text(memento.as_ref());
        if self.import(records, Some(new.clone()))?.unwrap_or_default() != new {
            return Err(in_use(TAKEN_OVER));
        }
        self.memento = memento;
        Ok(())
    }

    fn import(
        &self,
        records: Vec<Record<Vec<u8>>>,
        memento: Option<Arc<str>>,
    ) -> Result<Option<Arc<str>>, QueueError> {
        match self.ask(Step::Import { records, expected: text(self.memento.as_ref()), memento })? {
            Answer::Memento(memento) => Ok(memento),
            other => Err(other.unexpected()),
        }
    }
}
