//! The way to a queue's primary: a fixed address, or what the sentinels or a cluster say.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
    /// What the sentinels or the cluster said last. It serves all queues until one has cause to doubt it.
    chart: Mutex<Option<Chart>>,
}

/// The primary for each range of slots. Outside a cluster, one has them all.
pub(super) type Shards = Vec<(RangeInclusive<u16>, Arc<Node>)>;

struct Chart {
    shards: Shards,
    asked: Instant,
    /// The count of takeovers for which it holds.
    takeovers: u64,
}

/// The server that is said to have a slot.
pub(super) struct Primary {
    pub(super) node: Arc<Node>,
    /// The count of takeovers for which that holds.
    pub(super) takeovers: u64,
}

/// What the route needs to know of a queue.
pub(super) struct Bearing {
    pub(super) slot: u16,
    /// When its server last failed it. What was said before then is not believed.
    doubted: Option<Instant>,
}

impl Bearing {
    pub(super) fn new(slot: u16) -> Self {
        Self { slot, doubted: None }
    }

    pub(super) fn doubt(&mut self) {
        self.doubted = Some(Instant::now());
    }
}

fn owner(shards: &Shards, slot: u16) -> Option<Arc<Node>> {
    shards.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node.clone())
}

pub(super) enum Setup {
    Single(Arc<Node>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Route {
    pub(crate) fn single(url: &str, options: &Options) -> Result<Self, QueueError> {
        let node = Node::parse_all(&[url], options)?.swap_remove(0);
        Ok(Self::new(Setup::Single(node.for_data(options).into())))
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
        Self { setup, takeovers: Arc::new(Takeovers::new(max_pause)), chart: Mutex::default() }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.setup, Setup::Cluster(_))
    }

    pub(super) fn is_single(&self) -> bool {
        matches!(self.setup, Setup::Single(_))
    }

    /// The primary for a queue, if nobody needs to be asked.
    pub(super) fn recall(&self, bearing: &Bearing) -> Option<Primary> {
        let takeovers = self.takeovers.count();
        if let Setup::Single(node) = &self.setup {
            return Some(Primary { node: node.clone(), takeovers });
        }
        let chart = self.chart.lock();
        let chart = chart.as_ref()?;
        let holds =
            chart.takeovers == takeovers && bearing.doubted.is_none_or(|at| at < chart.asked);
        owner(&chart.shards, bearing.slot).filter(|_| holds).map(|node| Primary { node, takeovers })
    }

    pub(super) fn locate(&self, bearing: &Bearing, deadline: Instant) -> Result<Primary, Fault> {
        self.recall(bearing).map_or_else(|| self.look_up(bearing.slot, deadline), Ok)
    }

    /// Asks anew which server has this slot.
    pub(super) fn look_up(&self, slot: u16, deadline: Instant) -> Result<Primary, Fault> {
        let (shards, takeovers) = self.survey(deadline)?;
        let node = owner(&shards, slot).ok_or_else(|| {
            let problem = format!("is in a cluster where no node serves slot {slot}");
            Cause::Unready(problem).at(&shards[0].1.address)
        })?;
        Ok(Primary { node, takeovers })
    }

    /// All servers that hold keys of their own, each with one of its slots.
    pub(super) fn primaries(&self, deadline: Instant) -> Result<Vec<(u16, Primary)>, Fault> {
        let (mut shards, takeovers) = self.survey(deadline)?;
        shards.sort_by(|(_, a), (_, b)| a.address.cmp(&b.address));
        shards.dedup_by(|(_, a), (_, b)| a.address == b.address);
        let primary =
            |(slots, node): (RangeInclusive<u16>, _)| (*slots.start(), Primary { node, takeovers });
        Ok(shards.into_iter().map(primary).collect())
    }

    /// Returns at least one shard, and the count of takeovers for which they hold. A change that nobody has
    /// announced yet is announced here.
    fn survey(&self, deadline: Instant) -> Result<(Shards, u64), Fault> {
        let (asked, mut takeovers) = (Instant::now(), self.takeovers.count());
        let shards = match &self.setup {
            Setup::Single(node) => vec![(0..=u16::MAX, node.clone())],
            Setup::Sentinel(all) => vec![(0..=u16::MAX, all.primary(deadline)?.into())],
            Setup::Cluster(cluster) => cluster.shards(deadline)?,
        };
        let mut chart = self.chart.lock();
        if chart.as_ref().is_none_or(|old| old.asked < asked) {
            let outline = |(slots, node): &(RangeInclusive<u16>, Arc<Node>)| {
                (slots.clone(), node.address.clone())
            };
            let differs =
                |old: &Chart| !old.shards.iter().map(outline).eq(shards.iter().map(outline));
            let old = chart.as_ref().filter(|old| old.takeovers == self.takeovers.count());
            if old.is_some_and(differs) {
                takeovers = self.takeovers.announce();
            }
            *chart = Some(Chart { shards: shards.clone(), asked, takeovers });
        }
        Ok((shards, takeovers))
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
