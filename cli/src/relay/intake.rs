//! Moves messages from the broker to the store. It never publishes on its connection, so it goes on
//! through an alarm. After an error, the broker delivers again whatever was not acknowledged.

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions};
use lapin::types::FieldTable;
use lapin::{Acker, BasicProperties, Consumer};
use tickwheel::queue::{Message, QueueError};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until};

use super::broker::{Broker, Link};
use super::envelope::Envelope;
use super::publisher::{Fate, Publisher};
use super::topology::Arguments;
use super::{BATCH, Queue, RETRY_WAIT, Result, delay, frames, topology};

/// A message from the broker that is not yet acknowledged or rejected.
struct Arrival {
    message: Message<Envelope>,
    original: Original,
}

/// The broker's copy of a message.
struct Original {
    acker: Acker,
    /// The relay could not read its properties, and has only the rest.
    is_unreadable: bool,
}

impl Original {
    /// The relay's copy is safe. An unreadable original is still worth a dead letter.
    async fn let_go(&self) -> lapin::Result<bool> {
        match self.is_unreadable {
            true => self.reject(false).await,
            false => self.acker.ack(BasicAckOptions::default()).await,
        }
    }

    async fn reject(&self, requeue: bool) -> lapin::Result<bool> {
        self.acker.reject(BasicRejectOptions { requeue }).await
    }
}

/// A message that the store will never take, and why.
type Unstorable = (Arrival, QueueError);

/// Returns `Ok` once it is told to stop and has finished what it has in hand.
pub async fn run(broker: &Broker<'_>, link: &Link, queue: &Queue) -> Result<()> {
    let settings = broker.settings;
    let arguments = topology::declare_all(settings, &link.connection).await?;
    tokio::select! {
        biased;
        () = broker.stop.cancelled() => return Ok(()),
        () = link.lost.cancelled() => return Err("the connection was lost".into()),
        () = wait_for_store(queue) => {}
    }
    let channel = link.connection.create_channel().await?;
    // This also bounds what is held for the store, and what waits for the bypass.
    channel.basic_qos(BATCH, BasicQosOptions::default()).await?;
    let (options, none) = (BasicConsumeOptions::default(), FieldTable::default());
    let consumer = channel.basic_consume(settings.intake.clone(), "".into(), options, none).await?;
    log!("relaying from {} to {}", settings.intake, settings.target);

    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::try_join!(
        take_in(broker, consumer, arguments, queue, sender),
        bypass(broker, receiver)
    )?;
    // Closing waits until the broker has read the last acknowledgement.
    Ok(channel.close(200, "stopping".into()).await?)
}

/// A quorum queue may limit a message's deliveries, so none is spent while the store is known to be away.
async fn wait_for_store(queue: &Queue) {
    while let Err(error) = queue.get_key_async("is the store there").await {
        log!("intake: the store failed: {error}; trying again in {RETRY_WAIT:?}");
        sleep(RETRY_WAIT).await;
    }
}

async fn take_in(
    broker: &Broker<'_>,
    mut consumer: Consumer,
    arguments: Arguments,
    queue: &Queue,
    bypass: UnboundedSender<Unstorable>,
) -> Result<()> {
    // Messages that the store failed to take wait in `held`, so that new ones are not held up.
    let (mut held, mut retry_at) = (Vec::new(), Instant::now());
    loop {
        let mut batch = Vec::new();
        tokio::select! {
            biased;
            () = broker.stop.cancelled() => return Ok(()),
            () = sleep_until(retry_at), if !held.is_empty() => batch.append(&mut held),
            first = consumer.next() => {
                let mut next = Some(first.ok_or("the broker has cancelled the subscription")?);
                while let Some(delivery) = next {
                    batch.extend(admit(delivery?, arguments).await?);
                    next = consumer.next().now_or_never().flatten();
                }
            }
        }
        let failed = store(batch, queue, &bypass).await?;
        if held.is_empty() {
            retry_at = Instant::now() + RETRY_WAIT;
        }
        held.extend(failed);
    }
}

/// Rejects a message that cannot be read, so that the broker dead-letters it with every byte intact. If the
/// broker might drop it instead, what can be read is stored first, and the outlet dead-letters that.
async fn admit(delivery: Delivery, arguments: Arguments) -> Result<Option<Arrival>> {
    let Delivery { routing_key, properties, data: body, acker, redelivered, .. } = delivery;
    let flaw = frames::flaw(&properties);
    let original = Original { acker, is_unreadable: flaw.is_some() };
    if let Some(flaw) = flaw.filter(|_| arguments == Arguments::Ours) {
        original.reject(false).await?;
        log!("dead-lettered a message for {:?}: {flaw:?}", routing_key.as_str());
        return Ok(None);
    }
    let properties = if redelivered { without_delivery_count(properties) } else { properties };
    // An unreadable delay is due at once, and the outlet dead-letters it.
    let delay = delay::read(&properties).unwrap_or_default();
    // A send that fails may still have stored the message. With a key, the next adds no copy.
    let key = format!("{:032x}", fastrand::u128(..));
    let message = Message::new(Envelope { routing_key, properties, body }).after(delay).key(key);
    Ok(Some(Arrival { message, original }))
}

/// A quorum queue adds this header to what it delivers again. The target's consumers would take it for
/// their own queue's.
fn without_delivery_count(properties: BasicProperties) -> BasicProperties {
    let Some(headers) = properties.headers() else { return properties };
    let mut headers = headers.inner().clone();
    headers.remove("x-delivery-count");
    properties.with_headers(headers.into())
}

/// Acknowledges what the store takes, and returns what is worth another try.
async fn store(
    batch: Vec<Arrival>,
    queue: &Queue,
    bypass: &UnboundedSender<Unstorable>,
) -> Result<Vec<Arrival>> {
    let (messages, originals): (Vec<_>, Vec<_>) =
        batch.into_iter().map(|arrival| (arrival.message, arrival.original)).unzip();
    let (mut stored, mut failed, mut failure) = (Vec::new(), Vec::new(), None);
    for (sent, original) in queue.send_batch_async(messages).await.into_iter().zip(originals) {
        match sent.map_err(|refused| (refused.reason().clone(), refused.into_message())) {
            Ok(_) | Err((QueueError::Duplicate(_), _)) => stored.push(original),
            Err((reason @ (QueueError::PayloadTooLarge(_) | QueueError::Encode(_)), message)) => {
                // The bypass ends first only at a stop, and then the broker keeps the message.
                let _ = bypass.send((Arrival { message, original }, reason));
            }
            Err((reason, message)) => {
                failure = Some(reason);
                failed.push(Arrival { message, original });
            }
        }
    }
    if let Some(failure) = failure {
        log!("intake: the store failed: {failure}; trying again in {RETRY_WAIT:?}");
    }
    try_join_all(stored.iter().map(|original| original.let_go())).await?;
    Ok(failed)
}

/// Publishes what the store cannot hold, on a connection that lasts while there are such messages.
async fn bypass(broker: &Broker<'_>, mut waiting: UnboundedReceiver<Unstorable>) -> Result<()> {
    let mut link = None;
    while let Some(Some((arrival, reason))) = broker.stop.run_until_cancelled(waiting.recv()).await
    {
        let Arrival { message, original } = arrival;
        let fate = publish(broker, &mut link, message.payload(), &reason).await;
        match fate.unwrap_or_else(|error| Fate::Retry(error.to_string())) {
            Fate::Done => original.let_go().await?,
            Fate::Unsendable(cause) => {
                log!("left a message for the broker to dead-letter: {cause:?}");
                original.reject(false).await?
            }
            Fate::Retry(error) => {
                log!("bypass: {error:?}; trying again in {RETRY_WAIT:?}");
                link = None;
                sleep(RETRY_WAIT).await;
                original.reject(true).await?
            }
        };
        if waiting.is_empty() {
            link = None;
        }
    }
    Ok(())
}

async fn publish(
    broker: &Broker<'_>,
    link: &mut Option<Link>,
    envelope: &Envelope,
    reason: &QueueError,
) -> Result<Fate> {
    let link = match link {
        Some(link) => link,
        None => link.insert(broker.connect("bypass").await?),
    };
    let mut publisher = Publisher::new(broker.settings, &link.connection);
    let mut fates = if delay::read(&envelope.properties).is_ok_and(|delay| !delay.is_zero()) {
        publisher.dead_letter(&[(envelope, &reason.to_string())]).await
    } else {
        publisher.forward(&[envelope]).await
    };
    Ok(fates.remove(0))
}
