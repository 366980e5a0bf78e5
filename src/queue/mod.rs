//! Delayed messages with acknowledgement, retry and dead letters.
