//! What a file or a server is handed: the [`Step`]s of many callers at once, with payloads as bytes.

use std::time::Instant;

use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::Draft;
use crate::queue::store::lodging::Lodging;
use crate::queue::store::{Answer, Audience, News, Notice, Step};
use crate::queue::types::QueueError;

/// A file or a server that holds any number of queues. Dropping it lets go of that.
///
/// It is used by blocking callers and by the store's own threads, never by the ticker. Ids are never reused.
pub(crate) trait Backend: Send + Sync + 'static {
    /// What it keeps for one open queue, which is in one round at a time.
    type Queue: Send;

    /// How many rounds may run at once.
    const LANES: usize;
    /// Whether all its ids are made by `MessageId::stored`.
    const HAS_PLAIN_IDS: bool = true;
    /// Whether its time is a server's, and not the wheel's.
    const HAS_OWN_CLOCK: bool = false;

    /// Fails if the address leads nowhere, or to something else. It creates nothing.
    fn reach(&self) -> Result<(), QueueError> {
        Ok(())
    }

    /// Does now what the first `open` would do to the format.
    fn migrate(&self) -> Result<(), QueueError> {
        Ok(())
    }

    /// In order.
    fn names(&self) -> Result<Vec<String>, QueueError>;

    fn open(&self, opening: Opening<'_>) -> Result<Self::Queue, QueueError>;

    /// How that queue takes steps in its callers' transactions, if it can. This must not keep the backend open.
    fn lodging(&self, _: &Self::Queue) -> Option<Box<dyn Lodging>> {
        None
    }

    /// Carries out each part's steps in order, and answers them once all are durable. They should share a
    /// commit or a round trip. One step's refusal must not undo another.
    ///
    /// A lone part is tried until `deadline`, and must be answered. Several parts have little work each,
    /// and get one short try. Any that is left unanswered comes again, alone.
    fn apply(&self, parts: &mut [Part<'_, Self::Queue>], deadline: Instant);
}

pub(crate) struct Opening<'a> {
    pub(crate) name: &'a str,
    pub(crate) settings: &'a Settings,
    pub(crate) wheel: &'a Wheel,
    /// For a backend that hears of changes which others make.
    #[cfg_attr(not(feature = "_stored"), allow(dead_code, reason = "memory has no others"))]
    pub(crate) audience: &'a Audience,
}

/// One queue's share of a round.
pub(crate) struct Part<'a, Q> {
    pub(crate) queue: &'a mut Q,
    /// Those of all callers who were waiting, with their claims merged into one.
    pub(crate) steps: &'a [Step],
    /// Whether these are the very steps that the queue's last round left unanswered. They may have been
    /// given up instead, and then the next part is no repeat.
    #[allow(dead_code, reason = "only a server can have done what it has not answered")]
    pub(crate) is_repeat: bool,
    /// Every due time, expiry, lease end and death that is written, unless the backend hears of it as
    /// it does of other processes' changes.
    pub(crate) news: News,
    /// The lapses and expiries that it has written.
    pub(crate) notices: Vec<Notice>,
    pub(crate) answers: Option<Vec<Answered>>,
}

impl<'a, Q> Part<'a, Q> {
    pub(crate) fn new(queue: &'a mut Q, steps: &'a [Step]) -> Self {
        Self {
            queue,
            steps,
            is_repeat: false,
            news: News::NONE,
            notices: Vec::new(),
            answers: None,
        }
    }
}

/// What came of a step.
pub(crate) type Answered = Result<Answer<Vec<u8>>, QueueError>;

impl Step {
    /// The messages that it brings.
    pub(crate) fn drafts(&self) -> &[Draft] {
        if let Self::Insert(drafts) = self { drafts } else { &[] }
    }

    /// The bytes of their payloads.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Import { records, .. } => records.iter().map(|record| record.payload.len()).sum(),
            _ => self.drafts().iter().map(|draft| draft.payload.len()).sum(),
        }
    }
}
