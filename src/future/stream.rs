//! The traits of `futures-core`.

use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_core::{FusedFuture, FusedStream, Stream};

use super::{DelayMap, Interval, Sleep};

/// A sleep is terminated once a poll has been ready, and until it is reset.
impl FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.has_completed()
    }
}

/// It never ends.
impl Stream for Interval {
    type Item = Instant;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.get_mut().poll_tick(cx).map(Some)
    }
}

impl FusedStream for Interval {
    fn is_terminated(&self) -> bool {
        false
    }
}

/// It never ends: while the map is empty, it is pending.
impl<K: Hash + Eq + Clone, V> Stream for DelayMap<K, V> {
    type Item = (K, V);

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<(K, V)>> {
        self.get_mut().poll_expired(cx).map(Some)
    }
}

impl<K: Hash + Eq + Clone, V> FusedStream for DelayMap<K, V> {
    fn is_terminated(&self) -> bool {
        false
    }
}
