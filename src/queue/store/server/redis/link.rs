//! Running the script on a queue's primary, again and again until it has answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::Value;

use super::fault::{Cause, Fault};
use super::node::Node;
use super::pool::Pool;
use super::route::{Bearing, Primary, Route, Setup};
use super::script::CODE;
use super::session::Session;
use super::{cluster, retry};
use crate::queue::types::QueueError;

pub(super) struct Link {
    pub(super) route: Arc<Route>,
    pub(super) pool: Pool,
    /// How many must confirm a write.
    replicas: u32,
    /// Whether a connection has led to a replica. A fixed address may then lead elsewhere now, while the
    /// subscriber is still on the old server.
    has_met_replica: AtomicBool,
}

pub(super) struct ScriptReply {
    pub(super) value: Value,
    pub(super) from: Arc<Node>,
    /// Why the run's writes may not have reached enough replicas.
    pub(super) unconfirmed: Option<QueueError>,
    pub(super) was_repeated: bool,
}

/// One trip, through all its tries.
struct Tries<'a> {
    command: &'a [u8],
    bearing: &'a mut Bearing,
    /// The longest wait for replicas.
    max_wait: Option<Duration>,
    /// Where the last refusal pointed, and whether that node wants `ASKING`.
    redirection: Option<(Node, bool)>,
    /// The latest that came, even if replicas did not confirm it.
    reply: Option<(Value, Arc<Node>)>,
}

impl Link {
    pub(super) fn new(route: Arc<Route>, replicas: u32) -> Self {
        let pool = Pool::new(route.clone());
        Self { route, pool, replicas, has_met_replica: AtomicBool::new(false) }
    }

    /// Runs the script, and repeats it until the deadline. `run.lua` says why that is safe.
    /// Once the script has run, replicas get `max_wait` at most.
    pub(super) fn invoke(
        &self,
        bearing: &mut Bearing,
        command: &[u8],
        deadline: Instant,
        max_wait: Option<Duration>,
    ) -> Result<ScriptReply, QueueError> {
        let mut call = Tries { command, bearing, max_wait, redirection: None, reply: None };
        // A write is `Unconfirmed` only once the wait for replicas has reached the deadline.
        let may_pass =
            |fault: &Fault| fault.may_pass() && !matches!(fault.cause, Cause::Unconfirmed { .. });
        let mut tries = 0;
        let result = retry::until(deadline, &self.route.takeovers, may_pass, |deadline| {
            tries += 1;
            self.try_invoke(&mut call, deadline).map_err(|fault| self.recover(&mut call, fault))
        });
        let ((value, from), unconfirmed) = match (result, call.reply) {
            (Err(fault), None) => return Err(fault.into()),
            (result, reply) => (reply.expect("a try that works has a reply"), result.err()),
        };
        // This waits for a run that worked, because an announcement cuts short the pause after a try.
        if unconfirmed.is_none() && self.has_met_replica.swap(false, Relaxed) {
            self.route.takeovers.announce();
        }
        let unconfirmed = unconfirmed.map(Fault::after_write);
        Ok(ScriptReply { value, from, unconfirmed, was_repeated: tries > 1 })
    }

    fn try_invoke(&self, call: &mut Tries<'_>, call_deadline: &mut Instant) -> Result<(), Fault> {
        let deadline = *call_deadline;
        let (primary, is_ask) = match call.redirection.take() {
            Some((node, is_ask)) => {
                (Primary { node: node.into(), takeovers: self.route.takeovers.count() }, is_ask)
            }
            None => (self.route.locate(call.bearing, deadline)?, false),
        };
        self.pool.with(&primary, call.bearing.slot, deadline, |loan| {
            let run = |session: &mut Session| {
                if is_ask {
                    session.connection.call::<()>(&redis::cmd("ASKING"), deadline)?;
                }
                session.call(call.command, deadline)
            };
            let mut reply = match run(&mut loan.session) {
                Err(fault) if fault.code() == Some("NOSCRIPT") => {
                    let connection = &mut loan.session.connection;
                    connection.call::<()>(redis::cmd("SCRIPT").arg(("LOAD", &*CODE)), deadline)?;
                    run(&mut loan.session)?
                }
                result => result?,
            };
            let want = self.confirmations(&mut reply);
            call.reply = Some((reply, primary.node.clone()));
            if want > 0 {
                let limit = call.max_wait.and_then(|wait| Instant::now().checked_add(wait));
                *call_deadline = limit.map_or(deadline, |limit| limit.min(deadline));
                loan.replicas.confirm(want, &mut loan.session, *call_deadline)?;
            }
            Ok(())
        })
    }

    /// How many replicas must confirm a run. Takes off the sixth item, with which `run.lua` marks a write.
    pub(super) fn confirmations(&self, reply: &mut Value) -> u32 {
        match reply {
            Value::Array(items) if items.len() == 6 => items.pop().map_or(0, |_| self.replicas),
            _ => 0,
        }
    }

    /// Notes what a fault says of the way to a queue's primary.
    pub(super) fn learn_from(&self, fault: &Fault, bearing: &mut Bearing) {
        if fault.may_pass() && !fault.is_about_replicas() && fault.code() != Some("NOSCRIPT") {
            bearing.doubt();
        }
        if fault.code() == Some("READONLY") {
            self.has_met_replica.store(true, Relaxed);
        }
    }

    /// Prepares the next try.
    fn recover(&self, call: &mut Tries<'_>, fault: Fault) -> Fault {
        self.learn_from(&fault, call.bearing);
        match (&self.route.setup, &fault.cause) {
            (Setup::Cluster(nodes), _) => {
                let node = cluster::redirection(&fault).and_then(|address| nodes.node(address));
                call.redirection = node.map(|node| (node, fault.code() == Some("ASK")));
                fault
            }
            (_, Cause::Refused(refusal)) if refusal.is_from_cluster() => {
                let problem = "is part of a cluster, which needs `redis+cluster://` or `connect_redis_cluster`";
                Cause::Unusable(problem.to_owned()).at(&fault.address)
            }
            _ => fault,
        }
    }
}
