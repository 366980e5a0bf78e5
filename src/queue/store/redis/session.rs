//! A connection to a queue's primary, which is given up when another server takes that place.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::route::Route;

/// The silence after which it is worth asking whether the server is still the primary.
const DOUBT: Duration = Duration::from_millis(500);

pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) route: Arc<Route>,
    /// A key of the queue.
    key: String,
    /// The route's count of moves, from before it named this server.
    moves: u64,
}

impl Session {
    /// Connects to `node`, or else to the server that is said to hold `key`.
    pub(super) fn open(
        route: &Arc<Route>,
        key: &str,
        node: Option<Node>,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let moves = route.moves();
        let node = node.map_or_else(|| route.locate(key, deadline), Ok)?;
        let connection = route.enter(&node, deadline)?;
        Ok(Self { connection, route: route.clone(), key: key.to_owned(), moves })
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.route.moves() != self.moves
    }

    /// Tells the queue's other connection that the primary has moved here.
    pub(super) fn announce_move(&mut self) {
        self.route.note_move();
        self.moves += 1;
    }

    /// Sends commands, and returns the first reply.
    pub(super) fn call(&mut self, packed: &[u8], deadline: Instant) -> Result<Value, Fault> {
        self.connection.send(packed, deadline)?;
        loop {
            let until = self.connection.limit(deadline)?.min(Instant::now() + DOUBT);
            if let Some(reply) = self.connection.poll(until)? {
                return Ok(reply);
            }
            if self.is_outdated() || self.has_lost_slot(deadline.min(Instant::now() + DOUBT)) {
                return Err(self.connection.fault(Cause::Deposed));
            }
        }
    }

    /// A cluster announces no failover, so it has to be asked.
    fn has_lost_slot(&self, deadline: Instant) -> bool {
        let is_another = |owner: Node| owner.address != *self.connection.address();
        self.route.is_cluster() && self.route.locate(&self.key, deadline).is_ok_and(is_another)
    }
}
