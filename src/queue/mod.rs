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

// Some of the store interface has no user but the SQLite and Redis stores.
#![cfg_attr(not(all(feature = "sqlite", feature = "redis")), allow(dead_code))]

mod builder;
mod consume;
mod dead;
mod delay_queue;
mod delivery;
mod error;
mod id;
mod info;
mod manage;
mod message;
mod payload;
mod receive;
mod rules;
mod send;
mod signal;
mod store;
mod time;
mod wait;

pub use self::builder::QueueBuilder;
pub use self::dead::{DeadLetter, DeadReason, DeadWatch};
pub use self::delay_queue::DelayQueue;
pub use self::delivery::Delivery;
pub use self::error::{QueueError, SendError, StoreError, StoreErrorKind};
pub use self::id::{MessageId, ParseIdError};
pub use self::info::{Cursor, MessageInfo, MessageState, Page, QueueStats};
pub use self::manage::Outcome;
pub use self::message::Message;
#[cfg(feature = "serde")]
pub use self::payload::Json;
pub use self::payload::Payload;
pub use self::rules::{MAX_KEY_LEN, MAX_PAYLOAD_LEN, Overflow};
pub use self::send::Replaced;
#[cfg(feature = "sqlite")]
pub use self::store::sqlite::SqliteSync;
pub use self::time::Due;
