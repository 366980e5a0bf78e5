//! The exchanges and queues that the relay needs at the broker.

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::Result;
use super::settings::Settings;

/// Checks that the target exists, and declares the rest.
pub async fn declare_all(settings: &Settings, channel: &Channel) -> Result<()> {
    let (Settings { intake, target, dead, .. }, none) = (settings, FieldTable::default);
    // The target's kind and bindings are its owner's business. The default exchange has no name.
    if !target.is_empty() {
        let exists = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
        channel.exchange_declare(target.clone(), ExchangeKind::Topic, exists, none()).await?;
    }
    declare_dead(settings, channel).await?;
    // The broker itself moves what expires in the intake, and what the relay rejects.
    let mut arguments = none();
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString(dead.as_str().into()));
    declare(channel, intake, arguments).await
}

pub async fn declare_dead(settings: &Settings, channel: &Channel) -> Result<()> {
    declare(channel, &settings.dead, FieldTable::default()).await
}

/// Declares an exchange that passes everything to a queue of the same name.
async fn declare(channel: &Channel, name: &ShortString, arguments: FieldTable) -> Result<()> {
    let (name, none) = (|| name.clone(), FieldTable::default);
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    channel.exchange_declare(name(), ExchangeKind::Fanout, durable, none()).await?;
    channel.queue_declare(name(), QueueDeclareOptions::durable(), arguments).await?;
    Ok(channel.queue_bind(name(), name(), "".into(), QueueBindOptions::default(), none()).await?)
}
