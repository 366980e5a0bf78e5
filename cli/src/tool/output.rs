//! Standard output, for people or for scripts.

use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::{escape, terminal};

pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json }
    }

    /// Writes without escaping.
    pub fn bytes(&self, bytes: &[u8]) -> Result<()> {
        terminal::clear_progress();
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => Error::ClosedPipe,
            _ => Error::Failed(format!("cannot write the output: {error}")),
        })
    }

    pub fn line(&self, text: impl AsRef<[u8]>) -> Result<()> {
        self.bytes((escape::text(text) + "\n").as_bytes())
    }

    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).map_err(|e| Error::Failed(e.to_string()))?;
        self.bytes((escape::json(&json) + "\n").as_bytes())
    }

    /// Says what a command has done. A closed pipe is no error here, so that it cannot hide a failure
    /// that is yet to be reported.
    pub fn done(&self, text: impl AsRef<[u8]>, json: serde_json::Value) -> Result<()> {
        match if self.is_json { self.json(&json) } else { self.line(text) } {
            Err(Error::ClosedPipe) => Ok(()),
            result => result,
        }
    }
}

/// As in `1 message` and `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
