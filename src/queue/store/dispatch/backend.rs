//! What a file or a server is handed: the [`Step`]s of many callers at once, with payloads as bytes.

use std::time::Instant;

use crate::queue::rules::admit::Draft;
use crate::queue::store::{Answer, News, Step};
use crate::queue::types::QueueError;

/// A file or a server that holds one queue. Dropping it lets go of that.
///
/// One thread uses it at a time: a blocking caller's or the queue's own, never the ticker. Ids are made
/// by `MessageId::stored`, and never reused.
pub(crate) trait Backend: Send + 'static {
    /// Carries out the steps in order, and returns an answer to each once all are durable.
    ///
    /// They are those of all callers who were waiting, with their claims merged into one, and should
    /// share a commit or a round trip. One step's refusal must not undo another.
    ///
    /// Every due time, expiry, lease end and death that is written goes into `news`, unless the
    /// backend hears of it as it does of other processes' changes. A server is tried until `deadline`.
    fn apply(&mut self, steps: &[Step], news: &mut News, deadline: Instant) -> Vec<Answered>;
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
        self.drafts().iter().map(|draft| draft.payload.len()).sum()
    }
}
