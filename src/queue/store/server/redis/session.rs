//! A connection to a primary, which is given up as soon as another server takes over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use redis::Value;

use super::background::detach;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::route::{Primary, Route};

/// How often a wait for a server looks whether a takeover has been announced.
const GLANCE: Duration = Duration::from_millis(100);
/// The silence after which the sentinels or the cluster are asked whether the server was replaced.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(500);

pub(super) struct Session {
    pub(super) connection: Connection,
    belief: Belief,
}

/// That a server is the primary for a slot.
struct Belief {
    node: Arc<Node>,
    slot: u16,
    route: Arc<Route>,
    /// The count of takeovers for which it holds.
    takeovers: u64,
}

impl Session {
    pub(super) fn open(
        route: &Arc<Route>,
        primary: &Primary,
        slot: u16,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let (node, takeovers) = (primary.node.clone(), primary.takeovers);
        let belief = Belief { node, slot, route: route.clone(), takeovers };
        Ok(Self { connection: belief.connect(deadline)?, belief })
    }

    /// For another slot of the same server.
    pub(super) fn for_slot(mut self, slot: u16) -> Self {
        self.belief.slot = slot;
        self
    }

    pub(super) fn route(&self) -> &Arc<Route> {
        &self.belief.route
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.belief.is_outdated()
    }

    /// Sends commands, and returns the first reply.
    pub(super) fn call(&mut self, packed: &[u8], deadline: Instant) -> Result<Value, Fault> {
        self.connection.send(packed, deadline)?;
        self.receive(deadline)
    }

    pub(super) fn receive(&mut self, deadline: Instant) -> Result<Value, Fault> {
        self.belief.wait(deadline, |until| {
            let limit = self.connection.limit(deadline)?;
            self.connection.poll(until.min(limit))
        })
    }
}

impl Belief {
    fn is_outdated(&self) -> bool {
        self.route.takeovers.count() != self.takeovers
    }

    /// Connects on another thread where a failover is possible, so that a silent server can be left
    /// as soon as it is replaced.
    fn connect(&self, deadline: Instant) -> Result<Connection, Fault> {
        if self.route.is_single() {
            return self.route.connect(&self.node, deadline);
        }
        let (route, node) = (self.route.clone(), self.node.clone());
        let connected = detach("tickwheel-dial", move || route.connect(&node, deadline))
            .map_err(|error| Cause::Broken(error).at(&self.node.address))?;
        self.wait(deadline, |until| match connected.recv_deadline(until) {
            Ok(result) => result.map(Some),
            Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => Ok(None),
            Err(_) => Err(Cause::Silent.at(&self.node.address)),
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
            let mut is_replaced = false;
            if !self.is_outdated() && Instant::now() >= ask_at {
                ask_at = Instant::now() + SUSPICIOUS_SILENCE;
                let named = self.route.look_up(self.slot, deadline.min(ask_at));
                is_replaced = named.is_ok_and(|named| named.node.address != self.node.address);
            }
            if is_replaced || self.is_outdated() {
                return Err(Cause::Deposed.at(&self.node.address));
            }
        }
    }
}
