//! The producers and consumers around the relay, with blocking calls.

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, BasicRejectOptions,
    ConfirmSelectOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::LIMIT;

pub const TARGET: &str = "events";

pub struct Client {
    channel: Channel,
    _connection: Connection,
    runtime: Runtime,
}

pub fn table(name: &str, value: AMQPValue) -> FieldTable {
    FieldTable::default().insert(name.into(), value).clone()
}

/// The properties of a persistent message with this `x-delay`.
pub fn delayed(delay: impl Into<AMQPValue>) -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2).with_headers(table("x-delay", delay.into()))
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

impl Client {
    pub fn connect(url: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let (channel, _connection) = runtime.block_on(async {
            let connection =
                Connection::connect(url, ConnectionProperties::default()).await.unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
            (channel, connection)
        });
        Self { channel, _connection, runtime }
    }

    #[track_caller]
    fn run<R>(&self, call: impl Future<Output = lapin::Result<R>>) -> R {
        let result = self.runtime.block_on(async { timeout(LIMIT, call).await });
        result.expect("it happens in time").unwrap()
    }

    /// Declares the target, and a queue that is bound to it by `pattern` and named after that.
    pub fn bind(&self, pattern: &str, arguments: FieldTable) {
        let (channel, none, name) = (&self.channel, FieldTable::default, || pattern.into());
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.run(channel.exchange_declare(TARGET.into(), ExchangeKind::Topic, durable, none()));
        self.declare(pattern, arguments);
        let options = QueueBindOptions::default();
        self.run(channel.queue_bind(name(), TARGET.into(), name(), options, none()));
    }

    pub fn declare(&self, queue: &str, arguments: FieldTable) {
        self.run(self.channel.queue_declare(
            queue.into(),
            QueueDeclareOptions::durable(),
            arguments,
        ));
    }

    /// Takes a queue's first message and puts it back, as the management UI does to show it.
    pub fn peek(&self, queue: &str) -> Option<Delivery> {
        let delivery =
            self.run(self.channel.basic_get(queue.into(), BasicGetOptions::default()))?.delivery;
        self.run(delivery.reject(BasicRejectOptions { requeue: true }));
        Some(delivery)
    }

    /// Publishes each routing key, body and properties to the relay, and waits for the confirms.
    pub fn publish<'a>(
        &self,
        messages: impl IntoIterator<Item = (&'a str, impl AsRef<[u8]>, BasicProperties)>,
    ) {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let confirms = Vec::from_iter(messages.into_iter().map(|(key, body, properties)| {
            let (intake, key, body) = ("delayed".into(), key.into(), body.as_ref());
            self.run(self.channel.basic_publish(intake, key, options, body, properties))
        }));
        for confirm in confirms {
            assert_eq!(self.run(confirm), lapin::Confirmation::Ack(None));
        }
    }

    /// How many messages wait in a queue for a consumer.
    pub fn count(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let declare = self.channel.queue_declare(queue.into(), passive, FieldTable::default());
        self.run(declare).message_count()
    }

    pub fn subscribe(&self, queue: &str) -> Inbox<'_> {
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let none = FieldTable::default();
        Inbox(self, self.run(self.channel.basic_consume(queue.into(), "".into(), options, none)))
    }
}

pub struct Inbox<'a>(&'a Client, Consumer);

impl Inbox<'_> {
    #[track_caller]
    pub fn receive(&mut self) -> Delivery {
        self.0.run(self.1.try_next()).unwrap()
    }

    #[track_caller]
    pub fn next_body(&mut self) -> String {
        String::from_utf8(self.receive().data).unwrap()
    }
}
