//! Finding the names of the queues on a server, or on all of a cluster.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::link::Link;
use super::script::{META_PATTERN, queue_of};

/// In order. `timeout` holds for each step of the scan, so any number of keys can be gone through.
pub(super) fn queue_names(
    link: &Link,
    deadline: Instant,
    timeout: Duration,
) -> Result<Vec<String>, Fault> {
    let mut names = BTreeSet::new();
    for (slot, primary) in link.route.primaries(deadline)? {
        link.pool.with(&primary, slot, Instant::now() + timeout, |loan| {
            let connection = &mut loan.session.connection;
            if link.route.is_single() {
                refuse_cluster(connection, Instant::now() + timeout)?;
            }
            scan(connection, &mut names, timeout)
        })?;
    }
    Ok(names.into_iter().collect())
}

fn scan(
    connection: &mut Connection,
    names: &mut BTreeSet<String>,
    timeout: Duration,
) -> Result<(), Fault> {
    let mut cursor = 0;
    loop {
        let mut scan = redis::cmd("SCAN");
        scan.arg((cursor, "MATCH", META_PATTERN, "COUNT", 1000));
        let keys: Vec<Vec<u8>>;
        (cursor, keys) = connection.call::<(u64, _)>(&scan, Instant::now() + timeout)?;
        names.extend(keys.iter().filter_map(|key| queue_of(std::str::from_utf8(key).ok()?)));
        if cursor == 0 {
            return Ok(());
        }
    }
}

/// A node of a cluster scans only its own keys. It is known by its refusal to read from two slots at
/// once, which unlike `INFO` needs no right beyond a queue's.
fn refuse_cluster(connection: &mut Connection, deadline: Instant) -> Result<(), Fault> {
    let keys = ("tickwheel:{a}:none", "tickwheel:{b}:none");
    let Err(fault) = connection.call::<()>(redis::cmd("MGET").arg(keys), deadline) else {
        return Ok(());
    };
    match &fault.cause {
        Cause::Refused(refusal) if refusal.code == "CROSSSLOT" || refusal.is_from_cluster() => {
            let problem =
                "is part of a cluster, which needs `redis+cluster://` or `redis_cluster_queues`";
            Err(connection.fault(Cause::Unusable(problem.to_owned())))
        }
        Cause::Refused(_) => Ok(()),
        _ => Err(fault),
    }
}
