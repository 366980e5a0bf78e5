use std::error::Error;
use std::fmt;

pub(super) const MAX_TEXT_BYTES: usize = 1_024;

/// Why a [`Cron`](crate::Cron) could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CronError {
    /// The text is longer than 1,024 bytes.
    TooLong,
    /// The expression has neither five fields nor six.
    #[non_exhaustive]
    FieldCount {
        /// How many it has.
        found: usize,
    },
    /// A field cannot be read.
    #[non_exhaustive]
    InvalidField {
        /// Which field: `second`, `minute`, `hour`, `day of month`, `month` or `day of week`.
        field: &'static str,
        /// The field as it was typed, cut to 40 characters.
        text: String,
        /// What is wrong with it, for people to read.
        reason: &'static str,
    },
    /// The expression starts with `@`, but is not a shorthand such as `@daily`.
    #[non_exhaustive]
    UnknownShorthand {
        /// The expression as it was typed, cut to 40 characters.
        text: String,
    },
    /// No date fits the fields, as with 30 February.
    NoSuchDate,
    /// The zone's clocks skip every time that the expression names.
    AlwaysSkipped,
    /// There is no IANA time zone of this name.
    #[non_exhaustive]
    UnknownZone {
        /// The name as it was typed, cut to 40 characters.
        name: String,
        /// The zone that may have been meant.
        similar: Option<String>,
    },
}

pub(super) fn excerpt(text: &str) -> String {
    text.chars().take(40).collect()
}

impl fmt::Display for CronError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => {
                write!(f, "the cron expression is too long: the most is {MAX_TEXT_BYTES} bytes")
            }
            Self::FieldCount { found } => write!(
                f,
                "a cron expression has 5 fields (minute, hour, day of month, month, day of week), \
                 or 6 with the second first, and no year: this has {found}"
            ),
            Self::InvalidField { field, text, reason } => {
                write!(f, "the {field} field, `{text}`, {reason}")
            }
            Self::UnknownShorthand { text } => write!(
                f,
                "`{text}` is not a cron shorthand: use @hourly, @daily, @weekly, @monthly or @yearly"
            ),
            Self::NoSuchDate => f.write_str(
                "the cron expression would never run: that day of month never comes in that month",
            ),
            Self::AlwaysSkipped => f.write_str(
                "the cron expression would never run: the zone's clocks skip that hour on that day",
            ),
            Self::UnknownZone { name, similar: Some(similar) } => {
                write!(f, "unknown time zone `{name}`: did you mean `{similar}`?")
            }
            Self::UnknownZone { name, similar: None } => {
                write!(f, "unknown time zone `{name}`: use an IANA name, such as `Europe/Berlin`")
            }
        }
    }
}

impl Error for CronError {}
