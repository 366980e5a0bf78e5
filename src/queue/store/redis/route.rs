//! The way to a queue's primary: a fixed address, or what the sentinels or a cluster say.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::background::Background;
use super::cluster::Cluster;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::{Address, Node};
use super::options::Options;
use super::sentinel::{self, Sentinels};
use crate::queue::types::QueueError;

/// The longest wait to connect and log in to a primary that another could replace.
const MAX_ENTRY: Duration = Duration::from_secs(1);

pub(crate) struct Route {
    pub(super) setup: Setup,
    /// Rises when the primary is found to have changed. A connection from before is then dropped.
    moves: AtomicU64,
}

pub(super) enum Setup {
    Single(Node),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Route {
    pub(crate) fn single(url: &str, options: &Options) -> Result<Self, QueueError> {
        let node = Node::parse_all(&[url], options)?.swap_remove(0);
        Ok(Self::new(Setup::Single(node.for_data(options))))
    }

    pub(crate) fn sentinel(
        urls: &[impl AsRef<str>],
        service: &str,
        options: &Options,
    ) -> Result<Self, QueueError> {
        let nodes = Node::parse_all(urls, options)?;
        // Such a name has no spaces, so those around it are a slip.
        Ok(Self::new(Setup::Sentinel(Sentinels::new(nodes, service.trim(), options))))
    }

    pub(crate) fn cluster(urls: &[impl AsRef<str>], options: &Options) -> Result<Self, QueueError> {
        let nodes = Node::parse_all(urls, options)?.into_iter().map(|node| node.for_data(options));
        Ok(Self::new(Setup::Cluster(Cluster::new(nodes.collect()))))
    }

    fn new(setup: Setup) -> Self {
        Self { setup, moves: AtomicU64::new(0) }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.setup, Setup::Cluster(_))
    }

    /// The longest pause between two tries. It is short where another server may take over.
    pub(super) fn max_pause(&self) -> Duration {
        Duration::from_millis(if matches!(self.setup, Setup::Single(_)) { 1000 } else { 250 })
    }

    pub(super) fn moves(&self) -> u64 {
        self.moves.load(SeqCst)
    }

    pub(super) fn note_move(&self) {
        self.moves.fetch_add(1, SeqCst);
    }

    /// The server that is said to hold this key.
    pub(super) fn locate(&self, key: &str, deadline: Instant) -> Result<Node, Fault> {
        match &self.setup {
            Setup::Single(node) => Ok(node.clone()),
            Setup::Sentinel(sentinels) => sentinels.primary(deadline),
            Setup::Cluster(cluster) => cluster.owner(key, deadline),
        }
    }

    /// All servers that hold keys of their own.
    pub(super) fn primaries(&self, deadline: Instant) -> Result<Vec<Node>, Fault> {
        match &self.setup {
            Setup::Cluster(cluster) => cluster.primaries(deadline),
            _ => Ok(vec![self.locate("", deadline)?]),
        }
    }

    /// Connects to a server that this route has named.
    pub(super) fn enter(&self, node: &Node, deadline: Instant) -> Result<Connection, Fault> {
        if matches!(self.setup, Setup::Single(_)) {
            return Connection::open(node, deadline);
        }
        // A dead primary is about to be replaced, so a long wait for it is better spent asking again.
        let opened = Connection::open(node, deadline.min(Instant::now() + MAX_ENTRY));
        let mut connection = opened.map_err(|fault| match fault.cause {
            Cause::Absent(error) => Cause::Broken(error).at(&fault.address),
            _ => fault,
        })?;
        if matches!(self.setup, Setup::Sentinel(_)) {
            connection.send(&redis::cmd("ROLE").get_packed_command(), deadline)?;
            sentinel::role(&mut connection, deadline)?;
        }
        Ok(connection)
    }

    /// Under Sentinel, starts the thread that hears when `primary` is replaced.
    pub(super) fn watch(self: &Arc<Self>, mut primary: Address) -> io::Result<Option<Background>> {
        let route = self.clone();
        let start = || {
            Background::start(self.max_pause(), move |life| match &route.setup {
                Setup::Sentinel(all) => all.watch(&mut primary, life, || route.note_move()),
                _ => Ok(()),
            })
        };
        matches!(self.setup, Setup::Sentinel(_)).then(start).transpose()
    }
}
