//! Numbers, errors and users' text in words.

use std::time::{Duration, SystemTime};

use crate::error::Error;
use crate::escape;

/// As in `1,234,567`.
pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A few digits, as in `0.25`, `12` and `1.5M`.
pub fn brief(value: f64) -> String {
    let (value, unit) = match value {
        999_500.0.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let scale = match value {
        10.0.. => 1.0,
        1.0.. => 10.0,
        _ => 100.0,
    };
    format!("{}{unit}", (value * scale).round() / scale)
}

pub fn ago(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub fn cause(error: impl Into<Error>) -> String {
    use Error::{Failed, Invalid, NotFound, Refused};
    match error.into() {
        Failed(text) | Invalid(text) | NotFound(text) | Refused(text) => {
            escape::text(escape::without_passwords(&text))
        }
        other => format!("{other:?}"),
    }
}

/// The start of a text that may be long, on one line.
pub fn start(bytes: impl AsRef<[u8]>, most: usize) -> String {
    let (part, is_cut) = cut(bytes.as_ref(), most);
    escape::text(part) + if is_cut { "…" } else { "" }
}

/// About `most` bytes, with no character split, and whether that left any out.
pub fn cut(bytes: &[u8], most: usize) -> (&[u8], bool) {
    let goes_on = |end: &usize| bytes.get(*end).is_some_and(|byte| byte & 0xc0 == 0x80);
    let end = (most..most + 4).find(|end| !goes_on(end)).unwrap_or(most).min(bytes.len());
    (&bytes[..end], end < bytes.len())
}
