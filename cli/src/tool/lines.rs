//! One of `send`'s JSON lines.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use tickwheel::queue::Due;

use crate::members;
use crate::table::excerpt;
use crate::time;

const FIELDS: &str = "a line has payload or payload_base64, and may have key, group, chain, after or at, time_to_live \
    and headers";

/// What a listing prints, and a new message has no use for. Any other field may be a slip, such as a
/// misspelt delay, and is refused.
const LISTED: &str = "id state attempts last_error leased_until died_at reason slot next sent_at first_due \
    failures resent_from ending ended_at queue earlier";

/// What a line says of its message.
#[derive(Default)]
pub struct Line {
    pub payload: Vec<u8>,
    pub key: Option<String>,
    pub group: Option<String>,
    pub chain: Option<String>,
    pub due: Option<Due>,
    pub time_to_live: Option<Duration>,
    pub headers: Vec<(String, String)>,
}

/// Far more than a queue takes, so that it is the queue that refuses an ordinary excess.
const MAX_HEADERS: usize = 1000;

/// Far more than any duration or time needs.
const MAX_TIME_LEN: usize = 1000;

/// A line's values, as they were written.
#[derive(Default)]
struct Fields<'a> {
    payload: Option<&'a RawValue>,
    payload_base64: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    group: Option<&'a RawValue>,
    chain: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    at: Option<&'a RawValue>,
    time_to_live: Option<&'a RawValue>,
    headers: Option<&'a RawValue>,
}

impl<'a> Fields<'a> {
    fn set(&mut self, name: &str, value: &'a RawValue) -> Result<(), String> {
        let field = match name {
            "payload" => &mut self.payload,
            "payload_base64" => &mut self.payload_base64,
            "key" => &mut self.key,
            "group" => &mut self.group,
            "chain" => &mut self.chain,
            "after" | "delay" => &mut self.after,
            "at" | "due" => &mut self.at,
            "time_to_live" | "ttl" => &mut self.time_to_live,
            "headers" => &mut self.headers,
            "recurrence" => return Err("it is a series, which only its service can start".into()),
            _ if LISTED.split(' ').any(|listed| listed == name) => return Ok(()),
            _ => return Err(format!("the field `{}` is unknown; {FIELDS}", excerpt(name))),
        };
        if value.get() != "null" && field.replace(value).is_some() {
            return Err(format!("duplicate field `{name}`"));
        }
        Ok(())
    }
}

/// A string's text, and any other value as it was written, so that no number is rounded.
fn text(value: &RawValue) -> Result<Cow<'_, str>, String> {
    match value.get() {
        json if json.starts_with('"') => {
            serde_json::from_str(json).map(Cow::Owned).map_err(|error| members::cause(&error, json))
        }
        json => Ok(json.into()),
    }
}

fn scalar(value: &RawValue) -> Result<String, String> {
    match value.get() {
        json if json.starts_with(['{', '[']) || json == "null" => Err("it must be text".into()),
        _ => text(value).map(Cow::into_owned),
    }
}

fn field<T>(
    name: &str,
    value: Option<&RawValue>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let parsed = value.map(|value| parse(&scalar(value)?));
    parsed.transpose().map_err(|cause| format!("bad `{name}`: {cause}"))
}

fn time_field<T>(
    name: &str,
    value: Option<&RawValue>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    field(name, value, |text| match text.len() {
        ..=MAX_TIME_LEN => parse(text),
        _ => Err("it is too long".into()),
    })
}

fn base64(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).map_err(|error| error.to_string())
}

fn headers(object: &RawValue) -> Result<Vec<(String, String)>, String> {
    if !object.get().starts_with('{') {
        return Err("bad `headers`: it must be an object".into());
    }
    let mut headers = BTreeMap::new();
    members::for_each(object.get(), |name, value| {
        let value =
            scalar(value).map_err(|cause| format!("bad header `{}`: {cause}", excerpt(&name)))?;
        headers.insert(name, value);
        if headers.len() > MAX_HEADERS { Err("it has too many headers".into()) } else { Ok(()) }
    })?;
    Ok(Vec::from_iter(headers))
}

impl Line {
    /// A blank line has no message.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, String> {
        let line = std::str::from_utf8(bytes).ok().filter(|line| !line.contains('\0'));
        let line = line.ok_or("it is not UTF-8; convert the input, as with iconv")?;
        // Files that were joined have a byte-order mark each.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        if line.starts_with('[') {
            return Err("it is an array; `jq -c '.[]'` makes a line of each item".into());
        }
        if !line.starts_with('{') {
            return Err(r#"it is not a JSON object, such as {"payload": "text"}"#.into());
        }
        let mut fields = Fields::default();
        members::for_each(line, |name, value| fields.set(&name, value))?;
        Self::from_fields(fields).map(Some)
    }

    fn from_fields(fields: Fields<'_>) -> Result<Self, String> {
        let payload = match (fields.payload, fields.payload_base64) {
            (Some(value), None) => text(value)?.into_owned().into_bytes(),
            (None, Some(encoded)) if !encoded.get().starts_with('"') => {
                return Err("bad `payload_base64`: it must be a string".into());
            }
            (None, Some(encoded)) => {
                base64(&text(encoded)?).map_err(|cause| format!("bad `payload_base64`: {cause}"))?
            }
            (None, None) => return Err(format!("it has no payload; {FIELDS}")),
            (Some(_), Some(_)) => return Err("it has both payload and payload_base64".into()),
        };
        let after = time_field("after", fields.after, time::duration)?.map(Due::After);
        let at = time_field("at", fields.at, time::instant)?.map(Due::At);
        if after.and(at).is_some() {
            return Err("it has both a delay and a due time".into());
        }
        Ok(Self {
            payload,
            key: field("key", fields.key, |key| Ok(key.to_owned()))?,
            group: field("group", fields.group, |name| Ok(name.to_owned()))?,
            chain: field("chain", fields.chain, |name| Ok(name.to_owned()))?,
            due: after.or(at),
            time_to_live: time_field("time_to_live", fields.time_to_live, time::duration)?,
            headers: fields.headers.map(headers).transpose()?.unwrap_or_default(),
        })
    }
}
