//! The exchanges and queues that the relay needs at the broker.
//!
//! AMQP cannot ask what kind a queue is or would be, and refuses a declaration that does not fit by
//! closing the channel. So the relay tries its declarations in turn, each on a channel of its own.

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Connection, ErrorKind, ExchangeKind};

use super::Result;
use super::settings::Settings;

/// In RabbitMQ 4, a quorum queue gives up on a message after 20 deliveries unless it has a limit of its
/// own. There -1 means none, but RabbitMQ 3 takes that for a limit that is already passed.
const NO_DELIVERY_LIMIT: AMQPValue = AMQPValue::LongInt(i32::MAX);

/// Whose arguments a queue has.
#[derive(Clone, Copy, PartialEq)]
pub enum Arguments {
    Ours,
    /// It was declared beforehand, and may have no dead-letter exchange.
    Foreign,
}

/// Checks that the target exists, and declares the rest. Returns whose arguments the intake has.
pub async fn declare_all(settings: &Settings, connection: &Connection) -> Result<Arguments> {
    let (Settings { intake, target, dead, .. }, none) = (settings, FieldTable::default);
    // The target's kind and bindings are its owner's business. The default exchange has no name.
    if !target.is_empty() {
        let exists = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
        let channel = connection.create_channel().await?;
        channel.exchange_declare(target.clone(), ExchangeKind::Topic, exists, none()).await?;
        channel.close(200, "declared".into()).await?;
    }
    declare_dead(settings, connection).await?;
    // The broker itself moves what expires in the intake, and what the relay rejects.
    let mut arguments = none();
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString(dead.as_str().into()));
    declare(connection, intake, arguments).await
}

pub async fn declare_dead(settings: &Settings, connection: &Connection) -> Result<()> {
    declare(connection, &settings.dead, FieldTable::default()).await.map(drop)
}

/// Declares an exchange that passes everything to a queue of the same name.
async fn declare(
    connection: &Connection,
    name: &ShortString,
    arguments: FieldTable,
) -> Result<Arguments> {
    let whose = declare_queue(connection, name, arguments).await?;
    let (name, none) = (|| name.clone(), FieldTable::default);
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    let channel = connection.create_channel().await?;
    channel.exchange_declare(name(), ExchangeKind::Fanout, durable, none()).await?;
    channel.queue_bind(name(), name(), "".into(), QueueBindOptions::default(), none()).await?;
    channel.close(200, "declared".into()).await?;
    Ok(whose)
}

/// The queue's kind is left to the virtual host's default.
async fn declare_queue(
    connection: &Connection,
    name: &ShortString,
    plain: FieldTable,
) -> lapin::Result<Arguments> {
    let attempt = async |options, arguments| {
        let channel = connection.create_channel().await?;
        channel.queue_declare(name.clone(), options, arguments).await?;
        channel.close(200, "declared".into()).await
    };
    let mut unlimited = plain.clone();
    unlimited.insert("x-delivery-limit".into(), NO_DELIVERY_LIMIT);
    let mut quorum = unlimited.clone();
    quorum.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    // A new classic queue refuses the first. Only a queue that exists can refuse the second.
    for arguments in [unlimited, plain, quorum] {
        match attempt(QueueDeclareOptions::durable(), arguments).await {
            Err(error) if does_not_fit(&error) => {
                if error.to_string().contains("inequivalent arg 'x-delivery-limit'") {
                    log!(
                        "the queue {name} may drop a message at its delivery limit; raise it with a policy"
                    );
                }
            }
            declared => return declared.map(|()| Arguments::Ours),
        }
    }
    let exists = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    attempt(exists, FieldTable::default()).await?;
    log!("the queue {name} was declared with other arguments, and is used as it is");
    Ok(Arguments::Foreign)
}

fn does_not_fit(error: &lapin::Error) -> bool {
    let ErrorKind::ProtocolError(error) = error.kind() else { return false };
    matches!(error.kind(), AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED))
}
