//! A message as the relay holds it.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::generation::gen_short_string;
use lapin::types::parsing::parse_short_string;
use lapin::types::{AMQPValue, ShortString};
use tickwheel::queue::Payload;

use super::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl From<Delivery> for Envelope {
    fn from(Delivery { routing_key, properties, data, .. }: Delivery) -> Self {
        Self { routing_key, properties, body: data }
    }
}

/// Stored in AMQP's own encoding, which no new version of a library can change.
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
    /// The message as a dead letter: persistent, with its `reason` in a header. Two properties become
    /// headers too: `expiration` would drop the letter, and `user_id` could get it refused.
    pub fn dead_letter(&self, reason: &str) -> Self {
        let old = &self.properties;
        let mut headers: BTreeMap<_, _> =
            old.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default();
        let notes = [
            ("x-relay-error", Some(reason)),
            ("x-relay-expiration", old.expiration().as_ref().map(ShortString::as_str)),
            ("x-relay-user-id", old.user_id().as_ref().map(ShortString::as_str)),
        ];
        for (name, text) in notes {
            headers.extend(text.map(|text| (name.into(), AMQPValue::LongString(text.into()))));
        }

        let mut new = BasicProperties::default().with_headers(headers.into()).with_delivery_mode(2);
        macro_rules! keep {
            ($($get:ident $set:ident),*) => {
                $(if let Some(value) = old.$get() { new = new.$set(value.to_owned()); })*
            };
        }
        keep!(content_type with_content_type, content_encoding with_content_encoding);
        keep!(priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to);
        keep!(message_id with_message_id, timestamp with_timestamp, kind with_type);
        keep!(app_id with_app_id, cluster_id with_cluster_id);
        Self { routing_key: self.routing_key.clone(), properties: new, body: self.body.clone() }
    }
}
