//! Reads the `x-delay` header, in the forms that clients send it.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::AMQPValue;

const HEADER: &str = "x-delay";

/// The delay, which is zero if it is missing or negative; or else why it cannot be read.
pub fn read(properties: &BasicProperties) -> Result<Duration, String> {
    let header = properties.headers().as_ref().and_then(|headers| headers.inner().get(HEADER));
    let Some(value) = header else { return Ok(Duration::ZERO) };
    let Some(millis) = number(value).filter(|millis| millis.is_finite()) else {
        // The reason travels in a header, beside the value itself, and must not outgrow a frame.
        return Err(format!(
            "x-delay is not a number of milliseconds: {:.100}",
            format!("{value:?}")
        ));
    };
    // The cast saturates, at zero and at what the queue takes for never.
    Ok(Duration::from_millis(millis.ceil() as u64))
}

/// Marks the `delay` as served, so that the message is not held again if it returns to an intake.
pub fn negate(properties: BasicProperties, delay: Duration) -> BasicProperties {
    let millis = -i64::try_from(delay.as_millis()).unwrap_or(i64::MAX);
    let value = i32::try_from(millis).map_or(AMQPValue::LongLongInt(millis), AMQPValue::LongInt);
    let mut headers = properties.headers().clone().unwrap_or_default();
    headers.insert(HEADER.into(), value);
    properties.with_headers(headers)
}

fn number(value: &AMQPValue) -> Option<f64> {
    let parse = |text: &[u8]| std::str::from_utf8(text).ok()?.trim().parse().ok();
    match value {
        AMQPValue::Void => Some(0.0),
        &AMQPValue::ShortShortInt(n) => Some(n.into()),
        &AMQPValue::ShortShortUInt(n) => Some(n.into()),
        &AMQPValue::ShortInt(n) => Some(n.into()),
        &AMQPValue::ShortUInt(n) => Some(n.into()),
        &AMQPValue::LongInt(n) => Some(n.into()),
        &AMQPValue::LongUInt(n) => Some(n.into()),
        &AMQPValue::LongLongInt(n) => Some(n as f64),
        &AMQPValue::Float(n) => Some(n.into()),
        &AMQPValue::Double(n) => Some(n),
        AMQPValue::ShortString(text) => parse(text.as_str().as_bytes()),
        AMQPValue::LongString(text) => parse(text.as_bytes()),
        AMQPValue::ByteArray(text) => parse(text.as_slice()),
        _ => None,
    }
}
