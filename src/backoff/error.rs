use std::error::Error;
use std::fmt;

/// Why a [`Backoff`](crate::Backoff) could not be made, or has no such level.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackoffError {
    /// The text has no steps.
    Empty,
    /// A step of the text cannot be read.
    #[non_exhaustive]
    InvalidStep {
        /// Which step, from 1.
        position: usize,
        /// The step as it was typed, cut to 40 characters.
        text: String,
        /// What is wrong with it, for people to read.
        reason: &'static str,
    },
    /// The level is zero, or past the last.
    #[non_exhaustive]
    NoSuchLevel {
        /// The level that was asked for.
        level: u32,
        /// How many levels there are.
        levels: u32,
    },
    /// An exponential backoff starts at zero, so it would never grow.
    ZeroFirstDelay,
    /// The cap of an exponential backoff is less than its first delay.
    CapBelowFirstDelay,
    /// An exponential backoff allows no attempt.
    ZeroAttempts,
    /// The jitter is not between 0 and 1.
    JitterOutOfRange,
}

impl fmt::Display for BackoffError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => {
                f.write_str("the ladder is empty: write steps such as `1s 5s 30s`, or `none`")
            }
            Self::InvalidStep { position, text, reason } => {
                write!(f, "step {position} of the ladder, `{text}`, {reason}")
            }
            Self::NoSuchLevel { level, levels } => {
                write!(f, "there is no level {level}: the {levels} levels are numbered from 1")
            }
            Self::ZeroFirstDelay => f.write_str("the first delay is zero, so it would never grow"),
            Self::CapBelowFirstDelay => f.write_str("the cap is less than the first delay"),
            Self::ZeroAttempts => f.write_str("the number of attempts is zero"),
            Self::JitterOutOfRange => f.write_str("the jitter is not a fraction between 0 and 1"),
        }
    }
}

impl Error for BackoffError {}
