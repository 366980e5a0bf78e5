//! Taking the script's replies apart.

use redis::{FromRedisValue, Value};

use crate::queue::types::{MessageId, QueueError, StoreErrorKind};

pub(super) type Parsed<T> = Result<T, QueueError>;

pub(super) fn parse<V: FromRedisValue>(value: Value) -> Parsed<V> {
    V::from_redis_value(value).map_err(|_| unreadable())
}

/// A damaged number must not fail the other messages of its reply.
pub(super) fn count(value: Value) -> Parsed<u64> {
    Ok(parse::<i64>(value)?.try_into().unwrap_or(0))
}

pub(super) fn id(value: Value) -> Parsed<MessageId> {
    parse(value).map(MessageId::stored)
}

/// Empty for anything but text.
pub(super) fn bytes(value: Value) -> Vec<u8> {
    if let Value::BulkString(bytes) = value { bytes } else { Vec::new() }
}

pub(super) fn optional<I>(value: Value, item: fn(Value) -> Parsed<I>) -> Parsed<Option<I>> {
    if value == Value::Nil { Ok(None) } else { item(value).map(Some) }
}

pub(super) fn list_of<I>(value: Value, item: impl FnMut(Value) -> Parsed<I>) -> Parsed<Vec<I>> {
    items(value)?.into_iter().map(item).collect()
}

/// A list whose items come `N` at a time.
pub(super) fn rows<const N: usize>(value: Value) -> Parsed<impl Iterator<Item = [Value; N]>> {
    let mut items = items(value)?.into_iter();
    Ok((0..items.len() / N).map(move |_| [(); N].map(|()| items.next().unwrap_or(Value::Nil))))
}

pub(super) fn fields<const N: usize>(value: Value) -> Parsed<[Value; N]> {
    items(value)?.try_into().map_err(|_| unreadable())
}

pub(super) fn items(value: Value) -> Parsed<Vec<Value>> {
    value.into_sequence().map_err(|_| unreadable())
}

pub(super) fn unreadable() -> QueueError {
    QueueError::store(StoreErrorKind::NotAQueue, "the queue's keys hold something unreadable")
}
