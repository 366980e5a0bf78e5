//! The queue's vocabulary: ids, messages, records, errors and times. It uses no other layer.

mod cursor;
mod error;
mod extras;
mod headers;
mod id;
mod info;
#[cfg(feature = "serde")]
mod json;
mod letter;
mod limit;
mod message;
mod payload;
mod record;
mod recurrence;
mod schedule;
mod sizes;
mod story;
pub(crate) mod time;

pub use self::cursor::{Cursor, ParseCursorError};
pub use self::error::{QueueError, SendError, StoreError, StoreErrorKind};
pub(crate) use self::extras::Extras;
use self::headers::Headers;
pub use self::id::{MessageId, ParseIdError};
pub use self::info::{MessageInfo, MessageState, Outcome, Page, QueueStats, Replaced};
#[cfg(feature = "serde")]
pub use self::json::Json;
pub use self::letter::{DeadLetter, DeadReason};
pub use self::limit::{GroupInfo, Limit};
pub(crate) use self::limit::{Ties, check_tie};
pub use self::message::Message;
pub(crate) use self::message::Timing;
pub use self::payload::Payload;
pub(crate) use self::record::{
    Contents, Notes, Receipt, Record, Series, Status, Undecoded, record_getters,
};
pub use self::recurrence::Recurrence;
pub(crate) use self::recurrence::Rhythm;
pub(crate) use self::sizes::{MAX_BATCH, MAX_STEP_BYTES, check_key, check_name, error_text};
pub use self::sizes::{MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_PAYLOAD_LEN};
pub(crate) use self::story::Story;
pub use self::story::{ConsumerInfo, Ending, FailedAttempt, Finished, MAX_FAILURES};
pub use self::time::Due;
