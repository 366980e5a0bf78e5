//! Stands in for `tls.rs` without the feature `redis-tls`.

use std::io;

use super::fault::Cause;
use super::options::Options;
use super::socket::{Socket, Transport};
use crate::queue::types::QueueError;

#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &Options, _: &[&str]) -> Result<Self, QueueError> {
        let cause = "bad Redis URL: TLS needs the feature `redis-tls` of tickwheel";
        Err(QueueError::InvalidArgument(cause.to_owned()))
    }

    pub(super) fn expect_hosts(&self, _: &[&str]) {
        match *self {}
    }

    pub(super) fn wrap(&self, _: &str, _: Socket) -> Result<Box<dyn Transport>, Cause> {
        match *self {}
    }

    pub(super) fn cause(_: &io::Error) -> Option<Cause> {
        None
    }
}
