//! A message as the relay holds it.

use lapin::BasicProperties;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::generation::gen_short_string;
use lapin::types::parsing::parse_short_string;
use lapin::types::{AMQPValue, ShortString};
use tickwheel::queue::Payload;

use super::{Result, frames};

/// The payload of a relay's queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

/// Stored as the routing key, the properties and the body, one after the other. The first two are in
/// AMQP's own encoding, which no new version of a library can change.
impl Payload for Envelope {
    fn encode(&self) -> Result<Vec<u8>> {
        let head = gen_short_string(self.routing_key.as_str())(Vec::new().into())?;
        let mut bytes = gen_properties(&self.properties)(head)?.write;
        bytes.extend(&self.body);
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (rest, routing_key) = parse_short_string(bytes)?;
        let (body, properties) = parse_properties(rest)?;
        Ok(Self { routing_key, properties, body: body.to_vec() })
    }
}

impl Envelope {
    /// The properties of the message as a dead letter: persistent, with its `reason` in a header. Two
    /// properties become headers too: `expiration` would drop the letter, and `user_id` could get it
    /// refused. These three notes give way where the frame has no room for them.
    pub(super) fn dead_letter_properties(&self, reason: &str, frame_max: usize) -> BasicProperties {
        let old = &self.properties;
        let mut new = BasicProperties::default().with_delivery_mode(2);
        macro_rules! keep {
            ($($get:ident $set:ident),*) => {
                $(if let Some(value) = old.$get() { new = new.$set(value.to_owned()); })*
            };
        }
        keep!(content_type with_content_type, content_encoding with_content_encoding);
        keep!(priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to);
        keep!(message_id with_message_id, timestamp with_timestamp, kind with_type);
        keep!(app_id with_app_id, cluster_id with_cluster_id, headers with_headers);

        let moved = [("x-relay-expiration", old.expiration()), ("x-relay-user-id", old.user_id())];
        for (name, text) in moved {
            let noted = text.as_ref().map(|text| with_note(&new, name, text.as_str()));
            new = noted.filter(|noted| frames::header_len(noted) <= frame_max).unwrap_or(new);
        }
        let without_reason = frames::header_len(&with_note(&new, "x-relay-error", ""));
        let Some(room) = frame_max.checked_sub(without_reason) else { return new };
        let end = (0..=reason.len().min(room)).rfind(|&end| reason.is_char_boundary(end));
        with_note(&new, "x-relay-error", &reason[..end.unwrap_or(0)])
    }
}

fn with_note(properties: &BasicProperties, name: &str, text: &str) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default();
    headers.insert(name.into(), AMQPValue::LongString(text.into()));
    properties.clone().with_headers(headers)
}
