//! Delayed messages with acknowledgement, retry and dead letters.
//!
//! A message in a [`DelayQueue`] goes delayed → ready → leased. It is then acknowledged, delayed again
//! for a retry, or dead. Delivery is at least once.
//!
//! ```
//! use std::time::Duration;
//! use tickwheel::Wheel;
//! use tickwheel::queue::{DelayQueue, Message};
//!
//! let wheel = Wheel::new();
//! let queue = DelayQueue::builder(&wheel).retry("1s 5s 30s".parse()?).in_memory();
//!
//! let time_to_pay = Duration::from_millis(10);
//! queue.send(Message::new("close order 41").after(time_to_pay).key("order-41"))?;
//! queue.send(Message::new("close order 42").after(time_to_pay).key("order-42"))?;
//! queue.cancel_key("order-41")?; // It was paid.
//!
//! let delivery = queue.recv()?;
//! assert_eq!(*delivery.payload(), "close order 42");
//! delivery.ack()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Start at | For |
//! |---|---|
//! | [`Store`] | Where queues are kept: memory, or with their features SQLite, Redis or PostgreSQL |
//! | [`QueueBuilder`] | A queue's settings |
//! | [`Message`] | A payload with its due time, key and headers |
//! | [`Consumer`] | Running a handler for each message, with renewed leases and a clean stop |
//! | [`Delivery`] | Settling a message by hand |
//! | [`DelayQueue::within`] | A message that commits with your own data |
//! | [`Limit`] | Keeping one slow receiver from delaying the others |
//! | [`QueueBuilder::history`] | What has happened to a message |
//! | [`DelayQueue::recur`] | A message that comes again and again |
//! | [`DelayQueue::watch_dead`] | The messages that the queue has given up on |

// Three layers lie below the handles in this folder. Each uses only those after it.
mod store;

mod rules;

mod types;

mod ack_batch;
#[cfg(feature = "test-util")]
mod advance;
mod builder;
mod consume;
mod consumer;
mod dead;
mod delay_queue;
mod delivery;
mod groups;
mod history;
mod hub;
mod inspect;
mod manage;
mod open;
mod receive;
mod recur;
mod runs;
mod send;
mod supervision;
mod telemetry;
mod transfer;
mod wait;
mod within;

pub use self::builder::QueueBuilder;
pub use self::consumer::{Consumer, Failure, Remedy};
pub use self::dead::DeadWatch;
pub use self::delay_queue::DelayQueue;
pub use self::delivery::Delivery;
pub use self::open::{Store, StoreBuilder};
pub use self::rules::{Overflow, Undecodable};
pub use self::store::lodging::Database;
#[cfg(feature = "postgres")]
pub use self::store::server::postgres::POSTGRES_SCHEMA;
#[cfg(feature = "sqlite")]
pub use self::store::sqlite::SqliteSync;
pub use self::supervision::Interruption;
pub use self::transfer::MoveReport;
#[cfg(feature = "serde")]
pub use self::types::Json;
pub use self::types::{
    ConsumerInfo, Cursor, DeadLetter, DeadReason, Due, Ending, FailedAttempt, Finished, GroupInfo,
    Limit, MAX_FAILURES, MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_PAYLOAD_LEN, Message, MessageId,
    MessageInfo, MessageState, Outcome, Page, ParseCursorError, ParseIdError, Payload, QueueError,
    QueueStats, Recurrence, Replaced, SendError, StoreError, StoreErrorKind,
};
pub use self::within::{AsyncTransaction, DeliveryWithin, Transaction, Within};
