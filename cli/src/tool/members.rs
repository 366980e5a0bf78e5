//! Reads a JSON object a member at a time. No value is built, so memory does not grow with the text.

use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::table::excerpt;

/// Gives `visit` each name and value of the `object`, until it refuses one.
pub fn for_each<'a>(
    object: &'a str,
    mut visit: impl FnMut(String, &'a RawValue) -> Result<(), String>,
) -> Result<(), String> {
    let (mut parser, mut refusal) = (serde_json::Deserializer::from_str(object), None);
    let goes_on = |name, value| {
        refusal = visit(name, value).err();
        refusal.is_none()
    };
    let read = parser.deserialize_map(Members(goes_on)).and_then(|()| parser.end());
    read.map_err(|error| refusal.unwrap_or_else(|| cause(&error, object)))
}

struct Members<F>(F);

impl<'a, F: FnMut(String, &'a RawValue) -> bool> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
        while let Some((name, value)) = members.next_entry()? {
            if !self.0(name, value) {
                return Err(M::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

/// The parser sees one line, so its line number would mislead. This quotes the text at the fault.
pub fn cause(error: &serde_json::Error, json: &str) -> String {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
    if error.is_eof() || text == "trailing characters" {
        return format!("{text}; each message must be on one line, which ends in \\n");
    }
    let rest = json.as_bytes().get(error.column().saturating_sub(1)..).unwrap_or_default();
    format!("bad JSON: {text}, at `{}`", excerpt(rest))
}
