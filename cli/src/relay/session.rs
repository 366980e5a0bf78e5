//! The relay's work on one connection. An error ends the session, and leaves each message that was in
//! hand on the side that it came from.

use std::mem;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicQosOptions, ExchangeDeclareOptions,
    QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};
use tickwheel::queue::{Delivery, Message, QueueError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::envelope::Envelope;
use super::publisher::Publisher;
use super::settings::Settings;
use super::{LONGEST_WAIT, Queue, Result, delay};

/// The most messages in hand, in each direction. They share a commit and a wait for confirms.
const BATCH: u16 = 256;

/// How long to hold a new message that the file or the broker cannot take now.
const PAUSE: Duration = Duration::from_secs(1);

/// Returns `Ok` once it is told to stop and has finished what it has in hand.
pub async fn run(settings: &Settings, queue: &Queue, stop: &CancellationToken) -> Result<()> {
    let properties = ConnectionProperties::default().with_connection_name("tickwheel relay".into());
    let connect = Connection::connect_uri(settings.broker.clone(), properties);
    let Some(connected) = stop.run_until_cancelled(timeout(LONGEST_WAIT, connect)).await else {
        return Ok(());
    };
    let connection = (connected.map_err(|_| "the broker does not answer")?)
        .map_err(|error| format!("cannot connect to the broker: {error}"))?;

    let channel = connection.create_channel().await?;
    let consumer = subscribe(settings, &channel).await?;
    eprintln!("relaying from {} to {}", settings.intake, settings.target);
    let (inward, outward) = (
        Publisher::new(settings, &connection).await?,
        Publisher::new(settings, &connection).await?,
    );
    tokio::try_join!(take_in(consumer, queue, inward, stop), release(queue, outward, stop))?;
    // Closing waits until the broker has read the last acknowledgement.
    channel.close(200, "stopping".into()).await?;
    Ok(connection.close(200, "stopping".into()).await?)
}

async fn subscribe(settings: &Settings, channel: &Channel) -> Result<Consumer> {
    let (Settings { intake, target, dead, .. }, none) = (settings, FieldTable::default);
    // The target's kind and bindings are its owner's business. The default exchange has no name.
    if !target.is_empty() {
        let exists = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
        channel.exchange_declare(target.clone(), ExchangeKind::Topic, exists, none()).await?;
    }
    declare(channel, dead, none()).await?;
    // A message with an `expiration` may reach it in the intake, while the relay is down.
    let mut arguments = none();
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString(dead.as_str().into()));
    declare(channel, intake, arguments).await?;

    channel.basic_qos(BATCH, BasicQosOptions::default()).await?;
    let options = BasicConsumeOptions::default();
    Ok(channel.basic_consume(intake.clone(), "".into(), options, none()).await?)
}

/// Declares an exchange that passes everything to a queue of the same name.
async fn declare(channel: &Channel, name: &ShortString, arguments: FieldTable) -> Result<()> {
    let (name, none) = (|| name.clone(), FieldTable::default);
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    channel.exchange_declare(name(), ExchangeKind::Fanout, durable, none()).await?;
    channel.queue_declare(name(), QueueDeclareOptions::durable(), arguments).await?;
    Ok(channel.queue_bind(name(), name(), "".into(), QueueBindOptions::default(), none()).await?)
}

/// Moves messages from the intake to the file, or straight on.
async fn take_in(
    mut consumer: Consumer,
    queue: &Queue,
    mut publisher: Publisher<'_>,
    stop: &CancellationToken,
) -> Result<()> {
    while let Some(first) = stop.run_until_cancelled(consumer.next()).await {
        let mut batch = vec![first.ok_or("the broker has cancelled the subscription")??];
        while let Some(Some(next)) = poll_once(consumer.next()).await {
            batch.push(next?);
        }
        let last = batch[batch.len() - 1].acker.clone();
        sort(batch.into_iter().map(Envelope::from), queue, &mut publisher).await?;
        last.ack(BasicAckOptions { multiple: true }).await?;
    }
    Ok(())
}

/// Returns once each message is in the file, with the target, or among the dead letters.
async fn sort(
    envelopes: impl Iterator<Item = Envelope>,
    queue: &Queue,
    publisher: &mut Publisher<'_>,
) -> Result<()> {
    let (mut now, mut later) = (Vec::new(), Vec::new());
    for envelope in envelopes {
        match delay::read(&envelope.properties) {
            Ok(Duration::ZERO) => now.push(envelope),
            Ok(delay) => later.push(Message::new(envelope).after(delay)),
            Err(reason) => publisher.dead_letter(&envelope, &reason).await?,
        }
    }
    // The file goes first, because a delay counts from there.
    store(later, queue, publisher).await?;
    let done = publisher.forward(&Vec::from_iter(&now)).await?;
    let declined = now.into_iter().zip(done).filter(|&(_, done)| !done);
    let declined = declined.map(|(envelope, _)| Message::new(envelope).after(PAUSE));
    store(declined.collect(), queue, publisher).await
}

/// Waits out a failing disk. To end the session would also stop the releases that make room on it.
async fn store(
    mut messages: Vec<Message<Envelope>>,
    queue: &Queue,
    publisher: &mut Publisher<'_>,
) -> Result<()> {
    loop {
        let mut failure = None;
        let results = queue.send_batch_async(mem::take(&mut messages)).await;
        for refused in results.into_iter().filter_map(|sent| sent.err()) {
            let (reason, message) = (refused.reason().clone(), refused.into_message());
            if let QueueError::PayloadTooLarge(_) | QueueError::Encode(_) = reason {
                publisher.dead_letter(message.payload(), &reason.to_string()).await?;
            } else {
                failure = Some(reason);
                messages.push(message);
            }
        }
        let Some(failure) = failure else { return Ok(()) };
        eprintln!("{failure}; trying again in {PAUSE:?}");
        sleep(PAUSE).await;
    }
}

/// Moves messages from the file to the target as they fall due.
async fn release(
    queue: &Queue,
    mut publisher: Publisher<'_>,
    stop: &CancellationToken,
) -> Result<()> {
    while let Some(due) = stop.run_until_cancelled(queue.recv_batch_async(BATCH.into())).await {
        let due = due?;
        let done = publisher.forward(&Vec::from_iter(due.iter().map(Delivery::payload))).await?;
        // A delivery that is dropped comes again, after the queue's backoff.
        let done =
            due.into_iter().zip(done).filter_map(|(delivery, done)| done.then_some(delivery));
        let acks = queue.ack_batch_async(Vec::from_iter(done)).await;
        if let Some(error) = acks.into_iter().find_map(|ack| ack.err()) {
            eprintln!("messages that were published will be published again: {error}");
        }
    }
    Ok(())
}
