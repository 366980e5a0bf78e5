//! What a file or a server is handed: the [`Step`]s of many callers at once, with payloads as bytes.

use std::time::Instant;

use crate::queue::rules::admit::Draft;
use crate::queue::store::{Answer, News, Step};
use crate::queue::types::{QueueError, Replaced};

/// A file or a server that holds one queue. Dropping it lets go of that.
///
/// One thread uses it at a time: a blocking caller's or the queue's own, never the ticker. Ids are made
/// by `MessageId::stored`, and never reused.
pub(crate) trait Backend: Send + 'static {
    /// Carries out the requests in order, and returns a response to each once all are durable.
    ///
    /// They are those of all callers who were waiting, with their claims merged into one, and should
    /// share a commit or a round trip. One request's refusal must not undo another.
    ///
    /// Every due time, expiry, lease end and death that is written goes into `news`, unless the
    /// backend hears of it as it does of other processes' changes. A server is tried until `deadline`.
    fn apply(&mut self, requests: &[Request], news: &mut News, deadline: Instant) -> Vec<Response>;
}

#[derive(Debug)]
pub(crate) enum Request {
    /// 1 to `MAX_BATCH` messages, of which all but the last come to less than `MAX_STEP_BYTES`.
    Insert(Vec<Draft<Vec<u8>>>),
    Step(Step),
}

#[derive(Debug)]
pub(crate) enum Response {
    /// One result for each message.
    Inserted(Vec<Result<Replaced, QueueError>>),
    Answered(Answer<Vec<u8>>),
    Failed(QueueError),
}

impl Request {
    /// The bytes of payloads that it brings.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Insert(drafts) => drafts.iter().map(|draft| draft.payload.len()).sum(),
            Self::Step(_) => 0,
        }
    }
}

impl From<Result<Answer<Vec<u8>>, QueueError>> for Response {
    fn from(result: Result<Answer<Vec<u8>>, QueueError>) -> Self {
        result.map_or_else(Self::Failed, Self::Answered)
    }
}
