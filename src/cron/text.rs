//! Cron expressions as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use croner::parser::CronParser;
use jiff::tz::TimeZone;

use super::error::{MAX_TEXT_BYTES, excerpt};
use super::{Cron, CronError, zone};

const SHORTHANDS: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

const LONG_NAMES: &str = "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY JANUARY FEBRUARY \
    MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

const ZERO_STEP: &str = "has a step of zero";
const LONG_STEP: &str = "has a step longer than the field, and a step does not carry into the next";
const BACKWARDS: &str = "has a range that runs backwards: split it in two, as in `22-23,0-2`";
const STRAY_MARK: &str = "has a `?`, which belongs in a day field: of six fields, the first is the \
    second, so for an expression from EventBridge, leave out the year";

struct Field {
    name: &'static str,
    /// How many values it has.
    span: u32,
    /// What to say when it cannot be read.
    advice: &'static str,
}

const FIELDS: [Field; 6] = [
    Field { name: "second", span: 60, advice: "must be 0 to 59, as in `5`, `0,30` or `*/10`" },
    Field { name: "minute", span: 60, advice: "must be 0 to 59, as in `5`, `0,30` or `*/10`" },
    Field { name: "hour", span: 24, advice: "must be 0 to 23, as in `2`, `9-17` or `*/6`" },
    Field { name: "day of month", span: 31, advice: "must be 1 to 31, as in `1,15`, or `L`" },
    Field { name: "month", span: 12, advice: "must be 1 to 12 or Jan to Dec, in rising ranges" },
    Field {
        name: "day of week",
        span: 7,
        advice: "must be 0 to 7 or Sun to Sat, in rising ranges",
    },
];

/// The places of the day of month and the day of week.
const DAY_FIELDS: [usize; 2] = [3, 5];

/// An expression without its zone.
pub(super) struct Fields {
    /// As it was typed, but for white space.
    text: String,
    pub(super) matcher: croner::Cron,
    /// Whether it names times of day, such as 02:30, rather than a rhythm, such as every 15 minutes.
    pub(super) is_time_of_day: bool,
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        Self::read(text, Marks::InDayFields)
    }
}

/// Where `?` may stand.
#[derive(Clone, Copy, PartialEq)]
enum Marks {
    /// Elsewhere it shows that the fields are in EventBridge's order, and would all be misread.
    InDayFields,
    /// As in what 0.2 stored.
    #[cfg(feature = "queue")]
    Anywhere,
}

impl Cron {
    /// Reads what a queue has stored, which must keep its slots even if it would now be refused.
    #[cfg(feature = "queue")]
    pub(crate) fn from_stored_text(text: &str) -> Result<Self, CronError> {
        Self::read(text, Marks::Anywhere)
    }

    fn read(text: &str, marks: Marks) -> Result<Self, CronError> {
        let (zone, text) = split_zone(text).map_or((None, text), |(name, rest)| (Some(name), rest));
        if text.len() > MAX_TEXT_BYTES {
            return Err(CronError::TooLong);
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").replace(", ", ",");
        let cron = Self { fields: Arc::new(Fields::parse(text, marks)?), zone: TimeZone::UTC };
        let cron = cron.unless_impossible(CronError::NoSuchDate)?;
        match zone {
            Some(name) => cron.in_zone(name),
            None => Ok(cron),
        }
    }
}

/// The name in a leading `CRON_TZ=name` or `TZ=name`, and what follows it.
fn split_zone(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_once('=')?;
    let rest = rest.trim_start();
    let is_zone = ["CRON_TZ", "TZ"].iter().any(|known| key.trim().eq_ignore_ascii_case(known));
    is_zone.then(|| rest.split_once(char::is_whitespace).unwrap_or((rest, "")))
}

impl Fields {
    fn parse(text: String, marks: Marks) -> Result<Self, CronError> {
        let typed = six_fields(&text)?;
        let fields = typed.map(in_standard_form);
        let invalid = |(index, reason): (usize, _)| CronError::InvalidField {
            field: FIELDS[index].name,
            text: excerpt(typed[index]),
            reason,
        };
        let is_stray = |&at: &usize| !DAY_FIELDS.contains(&at) && typed[at].contains('?');
        if let Some(at) = (0..6).find(is_stray).filter(|_| marks == Marks::InDayFields) {
            return Err(invalid((at, STRAY_MARK)));
        }
        if let Some(fault) = (0..6).find_map(|at| Some((at, FIELDS[at].bad_step(&fields[at])?))) {
            return Err(invalid(fault));
        }
        let [_, minute, hour, ..] = fields.each_ref().map(|field| field.starts_with('*'));
        // As in crontab, either day field is enough only if neither was typed with a star first.
        let needs_both = DAY_FIELDS.iter().any(|&at| typed[at].starts_with(['*', '?']));
        let parser = CronParser::builder().sloppy_ranges(true).dom_and_dow(needs_both).build();
        let matcher = parser.parse(&fields.join(" "));
        let matcher = matcher.map_err(|_| invalid(find_fault(&parser, &fields)))?;
        Ok(Self { text, matcher, is_time_of_day: !minute && !hour })
    }
}

fn six_fields(text: &str) -> Result<[&str; 6], CronError> {
    let shorthand = SHORTHANDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    if shorthand.is_none() && text.starts_with('@') {
        return Err(CronError::UnknownShorthand { text: excerpt(text) });
    }
    let text = shorthand.map_or(text, |(_, fields)| fields);
    let mut fields: Vec<_> = text.split_whitespace().collect();
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    fields.try_into().map_err(|fields: Vec<_>| CronError::FieldCount { found: fields.len() })
}

/// Shortens names, and writes Spring's `?` and `0/15` as crontab's `*` and `*/15`.
fn in_standard_form(field: &str) -> String {
    let shorten = |field: String, name: &str| field.replace(name, &name[..3]);
    let field = LONG_NAMES.split(' ').fold(field.to_ascii_uppercase(), shorten);
    match field.strip_prefix("0/") {
        Some(step) => format!("*/{step}"),
        None => field.replace('?', "*"),
    }
}

/// The parser's errors do not say which field is at fault, so each is tried alone.
fn find_fault(parser: &CronParser, fields: &[String; 6]) -> (usize, &'static str) {
    let fails_alone = |&index: &usize| {
        let mut alone = ["*"; 6];
        alone[index] = &fields[index];
        parser.parse(&alone.join(" ")).is_err()
    };
    let index = (0..5).find(fails_alone).unwrap_or(5);
    let runs_backwards = fields[index].split([',', '/']).any(|part| {
        let ends = part.split_once('-').map(|(from, to)| (from.parse::<u8>(), to.parse::<u8>()));
        matches!(ends, Some((Ok(from), Ok(to))) if from > to)
    });
    (index, if runs_backwards { BACKWARDS } else { FIELDS[index].advice })
}

impl Field {
    /// The parser takes `*/90` for minutes, and would run it every hour.
    fn bad_step(&self, text: &str) -> Option<&'static str> {
        text.split(',').find_map(|part| match part.split_once('/')?.1.parse::<u32>().ok()? {
            0 => Some(ZERO_STEP),
            step => (step > self.span).then_some(LONG_STEP),
        })
    }
}

impl Cron {
    /// Queues store it and compare it, so it must never change.
    pub(crate) fn stored_text(&self) -> String {
        match self.zone_name() {
            zone::UTC => self.fields.text.to_string(),
            zone => format!("CRON_TZ={zone} {}", self.fields.text),
        }
    }
}

/// Prints text that parses back to an equal `Cron`, with `CRON_TZ=` first unless the zone is UTC.
impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.stored_text())
    }
}
