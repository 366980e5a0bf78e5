//! A connection to a queue's primary, which is given up as soon as another server takes over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use redis::Value;

use super::address::Address;
use super::background::detach;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::route::Route;

/// How often a wait for a server looks whether a takeover has been announced.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// The silence after which the sentinels or the cluster are asked whether the server was replaced.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(500);

pub(super) struct Session {
    pub(super) connection: Connection,
    primary: Primary,
}

/// The server that is taken to be the primary.
struct Primary {
    address: Address,
    route: Arc<Route>,
    /// A key of the queue.
    key: String,
    /// The count of takeovers, from before the route named this server.
    takeovers: u64,
}

impl Session {
    /// Connects to `node`, or else to the server that is said to hold `key`.
    pub(super) fn open(
        route: &Arc<Route>,
        key: &str,
        node: Option<Node>,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let takeovers = route.takeovers.count();
        let node = node.map_or_else(|| route.locate(key, deadline), Ok)?;
        let address = node.address.clone();
        let primary = Primary { address, route: route.clone(), key: key.to_owned(), takeovers };
        Ok(Self { connection: primary.connect(node, deadline)?, primary })
    }

    pub(super) fn route(&self) -> &Arc<Route> {
        &self.primary.route
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.primary.is_outdated()
    }

    /// Tells the queue's other connection that this server has taken over.
    pub(super) fn announce_takeover(&mut self) {
        self.primary.route.takeovers.announce();
        self.primary.takeovers += 1;
    }

    /// Sends commands, and returns the first reply.
    pub(super) fn call(&mut self, packed: &[u8], deadline: Instant) -> Result<Value, Fault> {
        self.connection.send(packed, deadline)?;
        self.primary.wait(deadline, |until| {
            let limit = self.connection.limit(deadline)?;
            self.connection.poll(until.min(limit))
        })
    }
}

impl Primary {
    fn is_outdated(&self) -> bool {
        self.route.takeovers.count() != self.takeovers
    }

    /// Connects on another thread where a failover is possible, so that a silent server can be left
    /// as soon as it is replaced.
    fn connect(&self, node: Node, deadline: Instant) -> Result<Connection, Fault> {
        if self.route.is_single() {
            return self.route.connect(&node, deadline);
        }
        let route = self.route.clone();
        let connected = detach("tickwheel-dial", move || route.connect(&node, deadline))
            .map_err(|error| Cause::Broken(error).at(&self.address))?;
        self.wait(deadline, |until| match connected.recv_deadline(until) {
            Ok(result) => result.map(Some),
            Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => Ok(None),
            Err(_) => Err(Cause::Silent.at(&self.address)),
        })
    }

    /// Calls `poll` until it has a result or fails, or another server has taken over. Each call may
    /// block until the time that it is given.
    fn wait<R>(
        &self,
        deadline: Instant,
        mut poll: impl FnMut(Instant) -> Result<Option<R>, Fault>,
    ) -> Result<R, Fault> {
        let mut ask_at = Instant::now() + SUSPICIOUS_SILENCE;
        loop {
            if let Some(result) = poll(deadline.min(Instant::now() + GLANCE))? {
                return Ok(result);
            }
            // A cluster announces no failover, and the sentinel that would may have failed as well.
            if !self.is_outdated() && Instant::now() >= ask_at {
                ask_at = Instant::now() + SUSPICIOUS_SILENCE;
                let named = self.route.locate(&self.key, deadline.min(ask_at));
                if named.is_ok_and(|node| node.address != self.address) {
                    self.route.takeovers.announce();
                }
            }
            if self.is_outdated() {
                return Err(Cause::Deposed.at(&self.address));
            }
        }
    }
}
