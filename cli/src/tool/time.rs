//! Durations and times, as they are typed and shown.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use tickwheel::{Backoff, BackoffError};

/// Reads one step of a ladder.
pub fn duration(text: &str) -> Result<Duration, String> {
    const ONE: &str = "write one duration, such as `90s` or `1h30m`";
    match text.parse::<Backoff>() {
        Ok(ladder) if ladder.level(2).is_err() => ladder.level(1).map_err(|_| ONE.into()),
        Err(BackoffError::InvalidStep { position: 1, reason, .. }) => Err(format!("it {reason}")),
        _ => Err(ONE.into()),
    }
}

pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or("it must be above zero".into())
}

/// Reads RFC 3339. A time without an offset is refused, since the store may be anywhere.
pub fn instant(text: &str) -> Result<SystemTime, String> {
    let time = text.trim().parse::<Timestamp>().and_then(SystemTime::try_from);
    time.map_err(|_| {
        "write a date, a time and an offset, as in 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00"
            .into()
    })
}

/// Whether the text is meant as a time, and not as a duration.
pub fn is_instant(text: &str) -> bool {
    text.contains(':') || text.matches('-').count() > 1
}

/// Reads a time, or how long ago it was.
pub fn past(text: &str) -> Result<SystemTime, String> {
    if is_instant(text) {
        return instant(text);
    }
    Ok(SystemTime::now().checked_sub(duration(text)?).unwrap_or(UNIX_EPOCH))
}

/// The queue's "never" is a day past the last timestamp, and becomes that.
fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX)
}

pub fn rfc3339(time: SystemTime) -> String {
    format!("{:.3}", timestamp(time))
}

pub fn to_the_second(time: SystemTime) -> String {
    format!("{:.0}", timestamp(time))
}

/// As in `in 29m59s` and `3s ago`.
pub fn relative(time: SystemTime) -> String {
    match time.duration_since(SystemTime::now()) {
        Ok(_) if timestamp(time) == Timestamp::MAX => "never".to_owned(),
        Ok(ahead) => format!("in {}", rough(ahead)),
        Err(behind) => format!("{} ago", rough(behind.duration())),
    }
}

/// For JSON, to the millisecond.
pub fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}

/// In the longest unit that divides it.
pub fn exact(span: Duration) -> String {
    Backoff::ladder([span]).to_string()
}

/// The two largest units, in a form that can be typed back.
pub fn rough(span: Duration) -> String {
    let seconds = span.as_secs();
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match seconds {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => pair(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => pair(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}
