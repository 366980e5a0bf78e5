//! Rates of delivery, as they are typed and shown.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::time;

const FORM: &str = "write a count and a span of time, such as `5/s`, `100 per minute` or `3/10s`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: u32,
    pub span: Duration,
}

/// A whole number. `1,000` and `1.000` are refused, since each is one in some countries.
pub fn count(text: &str) -> Result<u32, String> {
    let digits = text.trim().replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("write a whole number in digits alone, such as `1000`".into());
    }
    digits.parse().map_err(|_| format!("the most is {}", u32::MAX))
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spaced = text.replace(['/', '／'], " / ");
        let words = Vec::from_iter(spaced.split_whitespace());
        let parts = |word: &&str| {
            ["/", "per", "every", "each", "in", "a", "an"].contains(&&*word.to_lowercase())
        };
        let (before, after) = words.split_at(words.iter().position(parts).ok_or(FORM)?);
        let ([_, ..], [_, first, ..]) = (before, after) else { return Err(FORM.into()) };

        // As in `5 calls a second`, and nginx's `5r/s`.
        let before = before.join(" ").to_lowercase();
        let number = before.trim_end_matches(char::is_alphabetic);
        let nouns = "r req reqs requests msg msgs message messages call calls deliveries times";
        if number != before && !nouns.split(' ').any(|noun| noun == &before[number.len()..]) {
            return Err(FORM.into());
        }
        let count = count(number).map_err(|cause| match number.contains(['.', ',']) {
            true => format!("{cause}; for half a message a second, write `1/2s`"),
            false => cause,
        })?;

        let is_bare_unit = first.starts_with(char::is_alphabetic) && !first.starts_with(['P', 'p']);
        let span = format!("{}{}", if is_bare_unit { "1" } else { "" }, after[1..].join(" "));
        let span = time::period(&span).map_err(|cause| format!("bad span of time: {cause}"))?;
        Ok(Self { count, span })
    }
}

/// In a form that can be typed back.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = time::exact(self.span);
        let unit = span.strip_prefix('1').filter(|rest| rest.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", self.count, unit.unwrap_or(&span))
    }
}

#[cfg(test)]
mod tests {
    use super::Rate;

    #[test]
    fn a_rate_is_read_as_people_type_it() {
        for (typed, shown) in [
            (
                &["5/s", " 5 / S ", "5/1s", "5/sec", "5r/s", "5 calls a second", "5／秒", "5/PT1S"]
                    [..],
                "5/s",
            ),
            (
                &["100 per minute", "100 PER Min", "100/m", "100/60s", "100\u{a0}messages/min"],
                "100/m",
            ),
            (&["3/10s", "3 every 10 seconds", "3 in 10 s"], "3/10s"),
            (&["1_000 an hour", "1000 deliveries per hour"], "1000/h"),
            (&["1/1.5s"], "1/1500ms"),
            (&["0/day"], "0/d"),
        ] {
            for text in typed.iter().chain([&shown]) {
                assert_eq!(
                    text.parse::<Rate>().map(|it| it.to_string()).as_deref(),
                    Ok(shown),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn what_could_be_misread_names_its_cause() {
        for (text, cause) in [
            ("5", "such as `5/s`"),
            ("5/", "such as `5/s`"),
            ("/s", "such as `5/s`"),
            ("", "such as `5/s`"),
            ("5k/s", "such as `5/s`"),
            ("5 s/m", "such as `5/s`"),
            ("0.5/s", "`1/2s`"),
            ("1,000/h", "digits alone"),
            ("1 000/h", "digits alone"),
            ("-5/s", "digits alone"),
            ("9999999999/s", "the most is"),
            ("5/0s", "above zero"),
            ("5/10", "has no unit"),
            ("5/M", "minutes or months"),
            ("5/month", "unknown unit"),
            ("5/s/m", "bad span"),
        ] {
            let error = text.parse::<Rate>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
