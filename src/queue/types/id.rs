use std::error::Error;
use std::fmt;
use std::str::FromStr;

/// Names one message.
///
/// A queue never gives an id twice, and a later message has a greater one. An id means something only
/// to the queue that gave it; with a stored queue, that includes the queue opened again. To keep one
/// elsewhere, turn it into text and parse it back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// Rises in the order of sending.
    pub(crate) serial: u64,
    /// Where the memory store keeps the message. Zero in the other stores.
    pub(crate) index: u32,
}

impl MessageId {
    #[cfg(feature = "_stored")]
    pub(crate) fn stored(serial: u64) -> Self {
        Self { serial, index: 0 }
    }

    pub(crate) fn is_stored(self) -> bool {
        self.index == 0
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            0 => self.serial.fmt(f),
            index => f.pad(&format!("{}-{index}", self.serial)),
        }
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

impl FromStr for MessageId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let text = text.trim();
        let (serial, index) = text.split_once('-').unwrap_or((text, "0"));
        // Serials stay below 2^63, so that a store can hold them signed.
        match (serial.parse::<i64>().map(u64::try_from), index.parse()) {
            (Ok(Ok(serial)), Ok(index)) => Ok(Self { serial, index }),
            _ => Err(ParseIdError(())),
        }
    }
}

/// The text is not a [`MessageId`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseIdError(());

impl fmt::Display for ParseIdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a message id, which is a number such as `42`, or two such as `42-7`")
    }
}

impl Error for ParseIdError {}
