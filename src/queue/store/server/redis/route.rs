//! The way to a queue's primary: a fixed address, or what the sentinels or a cluster say.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::Address;
use super::background::Background;
use super::cluster::Cluster;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::options::Options;
use super::sentinel::{self, Sentinels};
use super::takeovers::Takeovers;
use crate::queue::types::QueueError;

/// The longest pause between two tries, where another server may take over at any moment. It is no
/// shorter because each try connects to all sentinels, or to several nodes of a cluster.
const MAX_FAILOVER_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Route {
    pub(super) setup: Setup,
    pub(super) takeovers: Arc<Takeovers>,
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
        // Sentinel allows no spaces in a name, so any around it are a typing mistake.
        Ok(Self::new(Setup::Sentinel(Sentinels::new(nodes, service.trim(), options))))
    }

    pub(crate) fn cluster(urls: &[impl AsRef<str>], options: &Options) -> Result<Self, QueueError> {
        let nodes = Node::parse_all(urls, options)?.into_iter().map(|node| node.for_data(options));
        Ok(Self::new(Setup::Cluster(Cluster::new(nodes.collect()))))
    }

    fn new(setup: Setup) -> Self {
        let max_pause =
            if matches!(setup, Setup::Single(_)) { Duration::MAX } else { MAX_FAILOVER_PAUSE };
        Self { setup, takeovers: Arc::new(Takeovers::new(max_pause)) }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.setup, Setup::Cluster(_))
    }

    pub(super) fn is_single(&self) -> bool {
        matches!(self.setup, Setup::Single(_))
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
    pub(super) fn connect(&self, node: &Node, deadline: Instant) -> Result<Connection, Fault> {
        let mut connection =
            Connection::open(node, deadline).map_err(|fault| match fault.cause {
                // The user did not give this address, so it is no typo: the primary is down for now.
                Cause::Absent(error) if !self.is_single() => {
                    Cause::Broken(error).at(&fault.address)
                }
                _ => fault,
            })?;
        if matches!(self.setup, Setup::Sentinel(_)) {
            connection.send(&redis::cmd("ROLE").get_packed_command(), deadline)?;
            sentinel::read_role(&mut connection, deadline)?;
        }
        Ok(connection)
    }

    /// Under Sentinel, starts the thread that hears when `primary` is replaced.
    pub(super) fn listen_to_sentinels(
        self: &Arc<Self>,
        mut primary: Address,
    ) -> io::Result<Option<Background>> {
        let route = self.clone();
        let start = || {
            Background::start(self.takeovers.clone(), move |duty| match &route.setup {
                Setup::Sentinel(all) => all.listen(&mut primary, duty, &route.takeovers),
                _ => Ok(()),
            })
        };
        matches!(self.setup, Setup::Sentinel(_)).then(start).transpose()
    }
}
