//! Ladders as text.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{Backoff, BackoffError, Waits};
use crate::clock::duration_from_nanos;

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;

/// Nanoseconds and names, longest unit first. The first name is the one printed.
const UNITS: [(u128, &[&str]); 7] = [
    (DAY, &["d", "day", "days", "天"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours", "小时"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes", "分", "分钟"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds", "秒"]),
    (1_000_000, &["ms", "msec", "millis", "millisecond", "milliseconds", "毫秒"]),
    (1_000, &["us", "µs", "μs", "microsecond", "microseconds"]),
    (1, &["ns", "nanosecond", "nanoseconds"]),
];

/// Besides spaces.
const SEPARATORS: [char; 9] = ['\n', ',', ';', '/', '|', '、', '，', '；', '／'];

const NO_NUMBER: &str = "is not a number with a unit, such as `30s` or `1.5h`";
const NO_UNIT: &str = "has no unit: add one of ms, s, m, h, d";
const UNKNOWN_UNIT: &str = "has an unknown unit: use ms, s, m, h or d";
const MONTHS: &str = "could be minutes or months: write `m` for minutes, or use days";
const RUN_TOGETHER: &str = "looks like several steps: put a space or a comma between them";
const SPLIT: &str =
    "could be part of the step before: join them, as in `1h30m`, or put a comma between";
const NOT_ISO: &str = "is not an ISO 8601 duration, such as `PT30S` or `P1DT12H`";
const ISO_MONTHS: &str =
    "is in months or years, whose length varies: use days, or `PT1M` for a minute";
const TOO_LONG: &str = "is too long";

impl FromStr for Backoff {
    type Err = BackoffError;

    fn from_str(text: &str) -> Result<Self, BackoffError> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::ladder([]));
        }
        // Java prints a list in brackets.
        let listed = text.trim().strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let text = listed.unwrap_or(text);
        let groups: Vec<_> =
            text.split(SEPARATORS).map(words).filter(|group| !group.is_empty()).collect();
        let mut steps = Vec::new();
        for group in &groups {
            let (mut unit_before, mut is_prose) = (0, groups.len() > 1);
            for word in group {
                let invalid = |reason| BackoffError::InvalidStep {
                    position: steps.len() + 1,
                    text: word.chars().take(40).collect(),
                    reason,
                };
                if let Some(iso) = word.strip_prefix(['P', 'p']) {
                    steps.push(parse_iso(&iso.to_ascii_uppercase()).map_err(invalid)?);
                    unit_before = 0;
                    continue;
                }
                let (step, unit) = parse_step(word, parse_unit).map_err(invalid)?;
                // Someone who parts steps with commas, or writes units out, means `1h 30m` as one.
                is_prose |= word.bytes().filter(|&byte| !is_numeric(byte.into())).count() > 2;
                if is_prose && unit < unit_before {
                    return Err(invalid(SPLIT));
                }
                unit_before = unit;
                steps.push(step);
            }
        }
        if steps.is_empty() { Err(BackoffError::Empty) } else { Ok(Self::ladder(steps)) }
    }
}

/// Splits at white space, except between a number and its unit.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match words.last_mut() {
            Some(last) if last.ends_with(is_numeric) && word.starts_with(char::is_alphabetic) => {
                last.extend([" ", word]);
            }
            _ => words.push(word.to_owned()),
        }
    }
    words
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// Reads `90s`, `1.5 m` or `1m30s`. Returns the duration and its smallest unit.
fn parse_step(
    mut text: &str,
    parse_unit: fn(&str) -> Result<u128, &'static str>,
) -> Result<(Duration, u128), &'static str> {
    let (mut total, mut smallest) = (0_u128, u128::MAX);
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()));
        let (name, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if matches!(number, "" | ".") || fraction.contains('.') {
            return Err(NO_NUMBER);
        }
        let unit = parse_unit(name.trim())?;
        if unit >= smallest {
            return Err(RUN_TOGETHER);
        }
        let nanos = scale(whole, fraction, unit).ok_or(TOO_LONG)?;
        (total, smallest, text) = (total.saturating_add(nanos), unit, rest);
    }
    Ok((duration_from_nanos(total).ok_or(TOO_LONG)?, smallest))
}

/// Reads what follows the `P` of an ISO 8601 duration, in capitals.
fn parse_iso(text: &str) -> Result<Duration, &'static str> {
    if text.is_empty() || text.ends_with('T') {
        return Err(NOT_ISO);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let (days, _) = parse_step(date, |name| match name {
        "W" => Ok(7 * DAY),
        "D" => Ok(DAY),
        "M" | "Y" => Err(ISO_MONTHS),
        _ => Err(NOT_ISO),
    })?;
    let (rest, _) = parse_step(time, |name| match name {
        "H" | "M" | "S" => parse_unit(&name.to_ascii_lowercase()),
        _ => Err(NOT_ISO),
    })?;
    days.checked_add(rest).ok_or(TOO_LONG)
}

fn parse_unit(name: &str) -> Result<u128, &'static str> {
    let lowercase = name.to_lowercase();
    match name {
        "" => Err(NO_UNIT),
        "M" => Err(MONTHS),
        _ => (UNITS.iter().find(|(_, names)| names.contains(&lowercase.as_str())))
            .map(|(nanos, _)| *nanos)
            .ok_or(UNKNOWN_UNIT),
    }
}

/// `whole.fraction` units in nanoseconds, exactly, rounded up.
fn scale(whole: &str, fraction: &str, unit: u128) -> Option<u128> {
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(digits.checked_mul(unit)?.div_ceil(divisor))
}

/// A ladder without jitter prints as text that parses back to it. Others print a description.
impl fmt::Display for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = match &self.waits {
            Waits::Ladder(steps) if steps.is_empty() => "none".to_owned(),
            Waits::Ladder(steps) => steps.iter().map(stored_span).collect::<Vec<_>>().join(" "),
            Waits::Exponential { first, cap, attempts } => {
                format!(
                    "doubling from {} to {}, {attempts} attempts",
                    stored_span(first),
                    stored_span(cap)
                )
            }
        };
        if self.jitter > 0.0 {
            text += &format!(" (jitter {})", self.jitter);
        }
        f.pad(&text)
    }
}

/// In the longest unit that divides it. Queues store it and compare it, so it must never change.
pub(crate) fn stored_span(step: &Duration) -> String {
    let nanos = step.as_nanos();
    match UNITS.iter().find(|(unit, _)| nanos >= *unit && nanos % unit == 0) {
        Some((unit, names)) => format!("{}{}", nanos / unit, names[0]),
        None => "0s".to_owned(),
    }
}
