//! Asking a cluster which node has a queue. All keys of a queue are in one slot.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Instant;

use parking_lot::Mutex;
use redis::{FromRedisValue, Value};

use super::connection::Connection;
use super::fault::{Cause, Fault, Refusal};
use super::node::{Address, Node};
use super::survey::{GRACE, known, survey};

/// The most nodes that are asked at once.
const SAMPLE: usize = 8;

pub(super) struct Cluster {
    given: Vec<Node>,
    /// The nodes that the others named.
    others: Mutex<Vec<Node>>,
}

/// Neighbouring slots, and the nodes that hold them: first the primary, then its replicas.
struct Shard {
    slots: RangeInclusive<u16>,
    nodes: Vec<Address>,
}

/// What one node believes.
struct Map {
    source: Node,
    shards: Vec<Shard>,
    /// The slot of the key that was asked about.
    slot: u16,
}

impl Cluster {
    pub(super) fn new(given: Vec<Node>) -> Self {
        Self { given, others: Mutex::default() }
    }

    pub(super) fn node(&self, address: Address) -> Node {
        self.given[0].at(address)
    }

    pub(super) fn owner(&self, key: &str, deadline: Instant) -> Result<Node, Fault> {
        let Map { source, shards, slot } = self.map(key, deadline)?;
        let shard = shards.iter().find(|shard| shard.slots.contains(&slot));
        let owner = shard.and_then(|shard| shard.nodes.first()).ok_or_else(|| {
            let problem = format!("is in a cluster where no node serves slot {slot}");
            Cause::Unready(problem).at(&source.address)
        })?;
        Ok(source.at(owner.clone()))
    }

    pub(super) fn primaries(&self, deadline: Instant) -> Result<Vec<Node>, Fault> {
        let Map { source, shards, .. } = self.map("", deadline)?;
        let primaries = BTreeSet::from_iter(shards.iter().filter_map(|shard| shard.nodes.first()));
        Ok(primaries.into_iter().map(|address| source.at(address.clone())).collect())
    }

    /// The map of a node picked at random, so that one which is cut off is not believed for good.
    fn map(&self, key: &str, deadline: Instant) -> Result<Map, Fault> {
        let (mut nodes, key) = (known(&self.given, &self.others.lock()), key.to_owned());
        fastrand::shuffle(&mut nodes);
        nodes.truncate(SAMPLE);
        let mut maps = survey(nodes, GRACE, deadline, move |node, connection| {
            ask(node, connection, &key, deadline)
        })?;
        fastrand::shuffle(&mut maps);
        // A node that has not joined yet, or has left, knows no slots.
        let map = maps.swap_remove(maps.iter().position(|map| !map.shards.is_empty()).unwrap_or(0));
        if !map.shards.is_empty() {
            let addresses = map.shards.iter().flat_map(|shard| shard.nodes.iter().cloned());
            let addresses = BTreeSet::from_iter(addresses).into_iter();
            *self.others.lock() = addresses.map(|address| map.source.at(address)).collect();
        }
        Ok(map)
    }
}

fn ask(node: &Node, connection: &mut Connection, key: &str, until: Instant) -> Result<Map, Fault> {
    let slot = connection.call(redis::cmd("CLUSTER").arg(("KEYSLOT", key)), until)?;
    let rows: Vec<Value> = connection.call(redis::cmd("CLUSTER").arg("SLOTS"), until)?;
    let shards: Option<_> = rows.iter().map(|row| shard(row, &node.address)).collect();
    Ok(Map { source: node.clone(), shards: shards.ok_or_else(|| connection.garbled())?, slot })
}

fn shard(row: &Value, source: &Address) -> Option<Shard> {
    let number = |value| u16::from_redis_value_ref(value).ok();
    let [first, last, nodes @ ..] = row.as_sequence()? else { return None };
    let nodes = nodes.iter().map(|node| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?;
        Some(source.neighbour(&host.unwrap_or_default(), number(port)?))
    });
    Some(Shard { slots: number(first)?..=number(last)?, nodes: nodes.collect::<Option<_>>()? })
}

/// Where a `MOVED` or an `ASK` points.
pub(super) fn redirection(fault: &Fault) -> Option<Address> {
    let Cause::Refused(Refusal { code, details }) = &fault.cause else { return None };
    let (_slot, target) = details.split_once(' ').filter(|_| code == "MOVED" || code == "ASK")?;
    let (host, port) = target.rsplit_once(':')?;
    Some(fault.address.neighbour(host, port.parse().ok()?))
}
