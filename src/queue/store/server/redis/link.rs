//! Running the script on the queue's primary, again and again until it has answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::address::Address;
use super::background::Background;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::options::Options;
use super::replicas::Replicas;
use super::route::{Route, Setup};
use super::script::CODE;
use super::session::Session;
use super::{checkup, cluster, retry};
use crate::queue::types::QueueError;

pub(super) struct Link {
    route: Arc<Route>,
    /// A key of the queue.
    key: String,
    replicas: u32,
    session: Option<(Session, Replicas)>,
    /// The server of the latest session.
    address: Address,
    /// Where the last refusal pointed, and whether that node wants `ASKING`.
    redirection: Option<(Node, bool)>,
    /// Whether the subscriber may be on a server that has been replaced: the address has changed, or
    /// it led to a replica or to silence, and so may lead elsewhere now.
    may_have_moved: bool,
    _sentinel_listener: Option<Background>,
}

pub(super) struct ScriptReply {
    pub(super) value: Value,
    /// Why the run's writes may not have reached enough replicas.
    pub(super) unconfirmed: Option<QueueError>,
}

impl Link {
    pub(super) fn open(
        route: Route,
        key: &str,
        options: &Options,
        deadline: Instant,
    ) -> Result<Self, QueueError> {
        let route = Arc::new(route);
        let (session, warning) = retry::first_contact(deadline, &route.takeovers, || {
            let mut session = Session::open(&route, key, None, deadline)?;
            let warning = checkup::run(&mut session.connection, options, deadline)?;
            Ok((session, warning))
        })?;
        warning.inspect(|warning| options.warn(warning));
        let address = session.connection.address().clone();
        let listener = route.listen_to_sentinels(address.clone()).map_err(QueueError::no_thread)?;
        Ok(Self {
            route,
            key: key.to_owned(),
            replicas: options.replicas,
            session: Some((session, Replicas::new(options.replicas))),
            address,
            redirection: None,
            may_have_moved: false,
            _sentinel_listener: listener,
        })
    }

    pub(super) fn route(&self) -> &Arc<Route> {
        &self.route
    }

    /// Runs the script, and repeats it until the deadline. `run.lua` says why that is safe.
    /// Once the script has run, replicas get `max_wait` at most.
    pub(super) fn invoke(
        &mut self,
        command: &Cmd,
        deadline: Instant,
        max_wait: Option<Duration>,
    ) -> Result<ScriptReply, QueueError> {
        let (packed, mut unconfirmed) = (command.get_packed_command(), None);
        // A write is `Unconfirmed` only once the wait for replicas has reached the deadline.
        let may_pass =
            |fault: &Fault| fault.may_pass() && !matches!(fault.cause, Cause::Unconfirmed { .. });
        let takeovers = self.route.takeovers.clone();
        let result = retry::until(deadline, &takeovers, may_pass, |deadline| {
            self.try_invoke(&packed, &mut unconfirmed, deadline, max_wait)
                .map_err(|fault| self.recover(fault))
        });
        match (result, unconfirmed) {
            (Ok(reply), _) => Ok(ScriptReply { value: reply, unconfirmed: None }),
            (Err(fault), None) => Err(fault.into()),
            (Err(fault), Some(reply)) => {
                Ok(ScriptReply { value: reply, unconfirmed: Some(fault.after_write()) })
            }
        }
    }

    /// Explains the failure of one step.
    pub(super) fn refusal(&self, error: redis::ServerError) -> QueueError {
        Cause::Refused(error.into()).at(&self.address).into()
    }

    /// Leaves the reply in `unconfirmed` if the fault came after the run.
    fn try_invoke(
        &mut self,
        packed: &[u8],
        unconfirmed: &mut Option<Value>,
        call_deadline: &mut Instant,
        max_wait: Option<Duration>,
    ) -> Result<Value, Fault> {
        let deadline = *call_deadline;
        let (node, is_ask) = self.redirection.take().unzip();
        self.session.take_if(|(session, _)| session.is_outdated());
        let (session, replicas) = match &mut self.session {
            Some(both) => both,
            none => {
                let session = Session::open(&self.route, &self.key, node, deadline)?;
                self.may_have_moved |= *session.connection.address() != self.address;
                self.address = session.connection.address().clone();
                none.insert((session, Replicas::new(self.replicas)))
            }
        };
        let run = |session: &mut Session| {
            if is_ask == Some(true) {
                session.connection.call::<()>(&redis::cmd("ASKING"), deadline)?;
            }
            session.call(packed, deadline)
        };
        let mut reply = match run(session) {
            Err(fault) if fault.code() == Some("NOSCRIPT") => {
                session
                    .connection
                    .call::<()>(redis::cmd("SCRIPT").arg(("LOAD", &*CODE)), deadline)?;
                run(session)?
            }
            result => result?,
        };
        // This waits for a run that worked, because an announcement cuts short the pause after a try.
        if std::mem::take(&mut self.may_have_moved) {
            session.announce_takeover();
        }
        if take_write_mark(&mut reply) && self.replicas > 0 {
            let limit = max_wait.and_then(|wait| Instant::now().checked_add(wait));
            *call_deadline = limit.map_or(deadline, |limit| limit.min(deadline));
            if let Err(fault) = replicas.confirm(session, *call_deadline) {
                *unconfirmed = Some(reply);
                return Err(fault);
            }
        }
        Ok(reply)
    }

    /// Prepares the next try.
    fn recover(&mut self, fault: Fault) -> Fault {
        let keeps_session = matches!(
            fault.cause,
            Cause::Unconfirmed { .. } | Cause::Electing | Cause::MayBeElecting
        ) || fault.code() == Some("TRYAGAIN");
        if !keeps_session {
            self.session = None;
        }
        self.may_have_moved |= fault.code() == Some("READONLY") || fault.is_timeout();
        match (&self.route.setup, &fault.cause) {
            (Setup::Cluster(nodes), _) => {
                let node = cluster::redirection(&fault).and_then(|address| nodes.node(address));
                self.redirection = node.map(|node| (node, fault.code() == Some("ASK")));
                fault
            }
            (_, Cause::Refused(refusal)) if refusal.is_from_cluster() => {
                let problem = "is part of a cluster, which needs `connect_redis_cluster`";
                Cause::Unusable(problem.to_owned()).at(&fault.address)
            }
            _ => fault,
        }
    }
}

/// Whether the run changed something, which `run.lua` marks with a fourth item.
fn take_write_mark(reply: &mut Value) -> bool {
    match reply {
        Value::Array(items) if items.len() == 4 => items.pop().is_some(),
        _ => false,
    }
}
