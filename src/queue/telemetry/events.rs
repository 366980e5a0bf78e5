//! Spans and events. The payload's type is opaque here, so none can show a payload.

use tracing::field::{Empty, display};
use tracing::{Level, Span};

use crate::queue::rules::life::Event;
use crate::queue::store::Notice;
use crate::queue::types::Record;

pub(super) const TARGET: &str = "tickwheel::queue";

/// An event that names its message.
macro_rules! about {
    ($queue:expr, $record:expr, $level:ident, $($rest:tt)*) => {
        tracing::event!(
            target: TARGET,
            Level::$level,
            queue = $queue,
            id = %$record.id,
            key = $record.notes().key.as_deref(),
            attempt = $record.attempts,
            $($rest)*
        )
    };
}

/// It has no parent: what happens to be running around a consumer did not cause the message.
pub(super) fn span<P>(queue: &str, record: &Record<P>) -> Span {
    let span = tracing::info_span!(
        target: TARGET,
        parent: None,
        "delivery",
        queue,
        id = %record.id,
        key = record.notes().key.as_deref(),
        attempt = record.attempts,
        traceparent = record.notes().extras.headers().get("traceparent"),
        otel.name = Empty,
        otel.kind = Empty,
        messaging.system = Empty,
        messaging.operation.name = Empty,
        "messaging.operation.type" = Empty,
        messaging.destination.name = Empty,
        messaging.message.id = Empty,
        messaging.message.conversation_id = Empty,
    );
    // A span begins with the fields that it had in 0.2, on which a subscriber may rely.
    if !span.is_disabled() {
        span.record("otel.name", display(format_args!("process {queue}")))
            .record("otel.kind", "consumer")
            .record("messaging.system", "tickwheel")
            .record("messaging.operation.name", "process")
            .record("messaging.operation.type", "process")
            .record("messaging.destination.name", queue)
            .record("messaging.message.id", display(record.id))
            .record("messaging.message.conversation_id", record.notes().ties().chain.as_deref());
    }
    span
}

pub(super) fn settled<P>(queue: &str, record: &Record<P>, event: Event, error: Option<&str>) {
    match event {
        Event::Ack => about!(queue, record, TRACE, "acknowledged"),
        Event::Retry(wait) => {
            about!(queue, record, WARN, error, ?wait, "failed, and will be retried")
        }
        Event::GiveUp(reason) => {
            about!(queue, record, ERROR, error, %reason, "became a dead letter")
        }
        Event::Postpone(wait) => about!(queue, record, DEBUG, ?wait, "postponed"),
        Event::Release => about!(queue, record, DEBUG, "released"),
        _ => {}
    }
}

pub(super) fn notice(queue: &str, Notice { id, attempts, has_expired }: Notice) {
    if has_expired {
        tracing::error!(target: TARGET, queue, %id, attempts, "expired, and became a dead letter");
    } else {
        tracing::warn!(target: TARGET, queue, %id, attempt = attempts, "its lease lapsed");
    }
}

pub(super) fn lease_lost<P>(queue: &str, record: &Record<P>) {
    about!(queue, record, WARN, "the lease was lost");
}
