use std::error::Error;
use std::fmt;
use std::str::FromStr;

use super::MessageId;

/// Every rank fits a Redis score exactly.
const MAX_RANK: u64 = 1 << 53;

/// A place in a listing. It stays valid while messages come and go.
///
/// It prints as text and parses back, to be handed to a script or a web page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) rank: u64,
    pub(crate) id: MessageId,
}

impl Cursor {
    /// The place behind all of this rank.
    pub(crate) fn behind(rank: u64) -> Self {
        Self {
            rank: rank.min(MAX_RANK),
            id: MessageId { serial: i64::MAX.unsigned_abs(), index: 0 },
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.rank, self.id)
    }
}

impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        let (rank, id) = text.trim().split_once('_').ok_or(ParseCursorError(()))?;
        match (rank.parse(), id.parse()) {
            (Ok(rank @ ..=MAX_RANK), Ok(id)) => Ok(Self { rank, id }),
            _ => Err(ParseCursorError(())),
        }
    }
}

/// The text is not a [`Cursor`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseCursorError(());

impl fmt::Display for ParseCursorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a cursor, which a listing gives, and looks like `1800000000000_42`")
    }
}

impl Error for ParseCursorError {}
