//! Asking a cluster which node has a queue. All keys of a queue are in one slot.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use redis::{FromRedisValue, Value};

use super::address::Address;
use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::route::Shards;
use super::survey::{GRACE, known, survey};

/// The most nodes that are asked at once, unless the user gave more.
const SAMPLE: usize = 8;

pub(super) struct Cluster {
    given: Vec<Node>,
    /// The nodes that the others named.
    others: Mutex<Vec<Node>>,
    /// Whether it has TLS and announces host names, so that a node's certificate may bear only that.
    goes_by_names: AtomicBool,
}

/// Neighbouring slots, and the nodes that hold them: first the primary, then its replicas.
struct SlotRange {
    slots: RangeInclusive<u16>,
    nodes: Vec<Address>,
    /// The `cluster-announce-hostname` of those that have one.
    host_names: Vec<String>,
}

/// What one node believes.
struct SlotMap {
    source: Node,
    ranges: Vec<SlotRange>,
}

impl Cluster {
    pub(super) fn new(given: Vec<Node>) -> Self {
        Self { given, others: Mutex::default(), goes_by_names: AtomicBool::new(false) }
    }

    /// `None` if the node's name must first be learnt from the map, since a redirection has none.
    pub(super) fn node(&self, address: Address) -> Option<Node> {
        let is_known = || self.others.lock().iter().any(|node| node.address == address);
        (!self.goes_by_names.load(Relaxed) || is_known()).then(|| self.given[0].at(address))
    }

    /// At least one, in order of slot.
    pub(super) fn shards(&self, deadline: Instant) -> Result<Shards, Fault> {
        let SlotMap { source, mut ranges } = self.map(deadline)?;
        ranges.sort_by_key(|range| *range.slots.start());
        let shard = |range: SlotRange| {
            Some((range.slots, Arc::new(source.at(range.nodes.into_iter().next()?))))
        };
        let shards = Vec::from_iter(ranges.into_iter().filter_map(shard));
        if shards.is_empty() {
            return Err(Cause::Unready("is in a cluster where no node serves a slot".into())
                .at(&source.address));
        }
        Ok(shards)
    }

    /// The map of a node picked at random, so that one which is cut off is not believed for good.
    fn map(&self, deadline: Instant) -> Result<SlotMap, Fault> {
        let mut nodes = known(&self.given, &self.others.lock());
        fastrand::shuffle(&mut nodes);
        nodes.truncate(SAMPLE.max(self.given.len()));
        let mut maps = survey(nodes, GRACE, deadline, move |node, connection| {
            ask(node, connection, deadline)
        })?;
        fastrand::shuffle(&mut maps);
        // A node that has not joined yet, or has left, knows no slots.
        let map = maps.swap_remove(maps.iter().position(|map| !map.ranges.is_empty()).unwrap_or(0));
        if !map.ranges.is_empty() {
            let addresses = map.ranges.iter().flat_map(|range| range.nodes.iter().cloned());
            let addresses = BTreeSet::from_iter(addresses).into_iter();
            *self.others.lock() = addresses.map(|address| map.source.at(address)).collect();
            if let Some(tls) = &map.source.tls {
                let names = map.ranges.iter().flat_map(|range| &range.host_names);
                let names = BTreeSet::from_iter(names.map(String::as_str));
                self.goes_by_names.store(!names.is_empty(), Relaxed);
                tls.expect_hosts(&Vec::from_iter(names));
            }
        }
        Ok(map)
    }
}

/// The slot of a key that has a hash tag: the tag's CRC-16, as in XMODEM. The `redis` crate keeps its own private.
pub(super) fn slot(key: &str) -> u16 {
    let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
    let shift = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
    tag.bytes().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift)) % 16384
}

fn ask(node: &Node, connection: &mut Connection, until: Instant) -> Result<SlotMap, Fault> {
    let rows: Vec<Value> = connection.call(redis::cmd("CLUSTER").arg("SLOTS"), until)?;
    let ranges: Option<_> = rows.iter().map(|row| range(row, &node.address)).collect();
    Ok(SlotMap { source: node.clone(), ranges: ranges.ok_or_else(|| connection.garbled())? })
}

fn range(row: &Value, source: &Address) -> Option<SlotRange> {
    let number = |value| u16::from_redis_value_ref(value).ok();
    let [first, last, nodes @ ..] = row.as_sequence()? else { return None };
    let host_name = |node: &Value| {
        let details = HashMap::<String, String>::from_redis_value_ref(node.as_sequence()?.get(3)?);
        details.ok()?.remove("hostname")
    };
    let host_names = nodes.iter().filter_map(host_name).collect();
    let nodes = nodes.iter().map(|node| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?;
        Some(source.neighbour(&host.unwrap_or_default(), number(port)?))
    });
    Some(SlotRange {
        slots: number(first)?..=number(last)?,
        nodes: nodes.collect::<Option<_>>()?,
        host_names,
    })
}

/// Where a `MOVED` or an `ASK` points.
pub(super) fn redirection(fault: &Fault) -> Option<Address> {
    let Cause::Refused(refusal) = &fault.cause else { return None };
    let (host, port) = refusal.redirection.as_ref()?.rsplit_once(':')?;
    Some(fault.address.neighbour(host, port.parse().ok()?))
}
