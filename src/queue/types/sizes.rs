//! The sizes that a queue takes.

use std::sync::Arc;

use super::QueueError;

/// The most bytes in a message's key: 1,024.
pub const MAX_KEY_LEN: usize = 1024;

/// The most bytes in the encoded payload of a stored queue: 16 MiB.
pub const MAX_PAYLOAD_LEN: usize = 16 << 20;

/// The most bytes in the names and values of a message's headers, together: 8,192.
pub const MAX_HEADERS_LEN: usize = 8192;

/// The most bytes of an error's text that a message keeps.
const MAX_ERROR_LEN: usize = 4096;

/// The most messages that one step of a store adds, leases, lists or purges.
pub(crate) const MAX_BATCH: usize = 1000;

/// A step takes no further message once it has this many bytes of payloads.
pub(crate) const MAX_STEP_BYTES: usize = MAX_PAYLOAD_LEN;

pub(crate) fn check_key(key: &str) -> Result<(), QueueError> {
    match key.len() {
        1..=MAX_KEY_LEN => Ok(()),
        len => Err(QueueError::InvalidKey(len)),
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), QueueError> {
    const MAX_NAME_LEN: usize = 255;
    match name.len() {
        1..=MAX_NAME_LEN => Ok(()),
        len => Err(QueueError::InvalidArgument(format!(
            "a queue's name has 1 to {MAX_NAME_LEN} bytes, not {len}"
        ))),
    }
}

/// As much of an error's text as a message keeps.
pub(crate) fn error_text(error: impl ToString) -> Arc<str> {
    let text = error.to_string();
    let end = (0..=MAX_ERROR_LEN.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].into()
}
