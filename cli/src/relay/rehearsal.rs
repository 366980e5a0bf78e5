//! Finds out which messages the broker would refuse, without delivering any.
//!
//! RabbitMQ refuses a `user_id` or a routing key by closing the channel. That loses the confirms of the
//! messages before it, which would have to be published twice. But it makes the same checks inside a
//! transaction, so the relay first publishes empty messages there, and rolls them back.

use std::collections::{HashMap, HashSet};

use futures_util::future::{join_all, try_join_all};
use lapin::options::BasicPublishOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ErrorKind};

use super::envelope::Envelope;

/// The most channels to rehearse on at once.
const CHANNELS: u16 = 32;

/// The parts of a message that the broker checks against the relay's permissions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access<'a> {
    routing_key: &'a str,
    user_id: Option<&'a str>,
}

impl<'a> Access<'a> {
    pub fn of(envelope: &'a Envelope) -> Self {
        let user_id = envelope.properties.user_id().as_ref().map(ShortString::as_str);
        Self { routing_key: envelope.routing_key.as_str(), user_id }
    }

    /// The most bytes of it that a refusal quotes.
    pub fn quoted_len(&self) -> usize {
        self.routing_key.len().max(self.user_id.map_or(0, str::len))
    }
}

pub struct Rehearsal<'a> {
    connection: &'a Connection,
    exchange: &'a ShortString,
    /// Kept from one rehearsal to the next, unless the broker closes it.
    channel: Option<Channel>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(connection: &'a Connection, exchange: &'a ShortString) -> Self {
        Self { connection, exchange, channel: None }
    }

    /// The accesses that fail, each with its error. One round trip if there are none.
    pub async fn failures<'c>(
        &mut self,
        accesses: HashSet<Access<'c>>,
    ) -> HashMap<Access<'c>, lapin::Error> {
        let (accesses, channel) = (Vec::from_iter(accesses), self.channel.take());
        match (self.attempt(channel, &accesses).await, &accesses[..]) {
            (Ok(channel), _) => {
                self.channel = Some(channel);
                HashMap::new()
            }
            (Err(error), &[only]) => [(only, error)].into(),
            (Err(_), _) => self.one_by_one(&accesses).await,
        }
    }

    /// Rehearses on a channel of its own.
    pub async fn once(&self, accesses: &[Access<'_>]) -> lapin::Result<()> {
        self.attempt(None, accesses).await?.close(200, "rehearsed".into()).await
    }

    async fn one_by_one<'c>(&self, accesses: &[Access<'c>]) -> HashMap<Access<'c>, lapin::Error> {
        let alone = async |access| self.once(&[access]).await;
        let at_once = (self.connection.configuration().channel_max() / 4).clamp(1, CHANNELS);
        let mut failures = HashMap::new();
        for accesses in accesses.chunks(at_once.into()) {
            let results = join_all(accesses.iter().map(|&access| alone(access))).await;
            let results = accesses.iter().zip(results);
            failures.extend(results.filter_map(|(&access, result)| Some((access, result.err()?))));
        }
        failures
    }

    async fn attempt(
        &self,
        open: Option<Channel>,
        accesses: &[Access<'_>],
    ) -> lapin::Result<Channel> {
        let channel = match open {
            Some(channel) => channel,
            None => {
                let channel = self.connection.create_channel().await?;
                channel.tx_select().await?;
                channel
            }
        };
        // A recent-history exchange remembers a message as it routes it, before any commit.
        let mut headers = FieldTable::default();
        headers.insert("x-recent-history-no-store".into(), AMQPValue::Boolean(true));
        let publish = |access: &Access<'_>| {
            let mut properties = BasicProperties::default().with_headers(headers.clone());
            if let Some(user_id) = access.user_id {
                properties = properties.with_user_id(user_id.into());
            }
            let (exchange, key) = (self.exchange.clone(), access.routing_key.into());
            channel.basic_publish(exchange, key, BasicPublishOptions::default(), &[], properties)
        };
        try_join_all(accesses.iter().map(publish)).await?;
        channel.tx_rollback().await?;
        Ok(channel)
    }
}

/// Whether the broker has closed the channel over a message that it will never take.
pub fn is_refusal(error: &lapin::Error) -> bool {
    use AMQPSoftError::{ACCESSREFUSED, PRECONDITIONFAILED};
    let ErrorKind::ProtocolError(error) = error.kind() else { return false };
    matches!(error.kind(), AMQPErrorKind::Soft(ACCESSREFUSED | PRECONDITIONFAILED))
}
