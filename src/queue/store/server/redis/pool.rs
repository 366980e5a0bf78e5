//! The connections that a store's queues share. Each is made when all the others to its server are in use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::address::Address;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::replicas::Replicas;
use super::route::{Primary, Route};
use super::session::Session;

/// The most connections to one server.
pub(super) const SIZE: usize = 3;

pub(super) struct Pool {
    route: Arc<Route>,
    stocks: Mutex<BTreeMap<Address, Stock>>,
    returned: Condvar,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Session>,
    lent: usize,
    replicas: Replicas,
    /// The count of takeovers that `idle` and `replicas` date from.
    takeovers: u64,
}

/// A connection in use. Unless it is [spent](Self::spend), it is closed.
pub(super) struct Loan<'a> {
    pub(super) session: Session,
    pub(super) replicas: Replicas,
    permit: Permit<'a>,
}

/// The right to one of a server's connections.
struct Permit<'a> {
    pool: &'a Pool,
    node: Arc<Node>,
    /// What it comes back with.
    sound: Option<(Session, Replicas)>,
}

impl Pool {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self { route, stocks: Mutex::default(), returned: Condvar::new() }
    }

    /// `slot` is one that `primary` has, by which to ask whether it still is the primary.
    pub(super) fn lend(
        &self,
        primary: &Primary,
        slot: u16,
        deadline: Instant,
    ) -> Result<Loan<'_>, Fault> {
        let (address, mut stocks) = (&primary.node.address, self.stocks.lock());
        let (idle, replicas) = loop {
            let takeovers = self.route.takeovers.count();
            stocks.retain(|_, stock| {
                if stock.takeovers != takeovers {
                    *stock = Stock { lent: stock.lent, takeovers, ..Stock::default() };
                }
                stock.lent + stock.idle.len() > 0
            });
            if !stocks.contains_key(address) {
                stocks.insert(address.clone(), Stock { takeovers, ..Stock::default() });
            }
            if let Some(stock) = stocks.get_mut(address).filter(|stock| stock.lent < SIZE) {
                stock.lent += 1;
                break (stock.idle.pop(), stock.replicas);
            } else if self.returned.wait_until(&mut stocks, deadline).timed_out() {
                return Err(Cause::Silent.at(address));
            }
        };
        drop(stocks);
        let permit = Permit { pool: self, node: primary.node.clone(), sound: None };
        if primary.takeovers != self.route.takeovers.count() {
            return Err(Cause::Deposed.at(address));
        }
        let session = match idle {
            Some(session) => session.for_slot(slot),
            None => Session::open(&self.route, primary, slot, deadline)?,
        };
        Ok(Loan { session, replicas, permit })
    }

    pub(super) fn with<R>(
        &self,
        primary: &Primary,
        slot: u16,
        deadline: Instant,
        work: impl FnOnce(&mut Loan<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        self.lend(primary, slot, deadline)?.spend(work)
    }
}

impl Loan<'_> {
    /// Does `work`, and gives the connection back if it can still be used.
    pub(super) fn spend<R>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let result = work(&mut self);
        let Self { session, replicas, mut permit } = self;
        if result.as_ref().err().is_none_or(Fault::spares_connection) {
            permit.sound = Some((session, replicas));
        }
        result
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(stock) = self.pool.stocks.lock().get_mut(&self.node.address) {
            stock.lent -= 1;
            match self.sound.take() {
                Some((session, _)) if session.is_outdated() => {}
                Some((session, replicas)) => {
                    stock.idle.push(session);
                    stock.replicas = replicas;
                }
                // What broke one has mostly broken the others, and each would cost a call a try.
                None => stock.idle.clear(),
            }
        }
        self.pool.returned.notify_all();
    }
}
