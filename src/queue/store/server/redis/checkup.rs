//! What a store checks about a server, once.

use std::time::Instant;

use redis::InfoDict;

use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::options::Options;

const LEAST_VERSION: (u32, u32) = (6, 2);

/// A script can check the user's right to `INFO` first, so a user who lacks it leaves no entry in the
/// `ACL LOG`.
const ASK_FOR_INFO: &str = "
    if redis.acl_check_cmd and not redis.acl_check_cmd('INFO') then return '' end
    return redis.call('INFO', 'server') .. redis.call('INFO', 'memory')";

/// Fails if the server will not do, and returns a warning if it may lose keys.
pub(super) fn run(
    connection: &mut Connection,
    options: &Options,
    deadline: Instant,
) -> Result<Option<String>, Fault> {
    let warning = inspect(connection, deadline)?;
    if options.replicas > 0 {
        // A missing right is better found now than after a write.
        connection.call::<()>(redis::cmd("WAIT").arg((0, 1)), deadline)?;
    }
    Ok(warning)
}

fn inspect(connection: &mut Connection, deadline: Instant) -> Result<Option<String>, Fault> {
    let info: InfoDict = match connection.call(redis::cmd("EVAL").arg((ASK_FOR_INFO, 0)), deadline)
    {
        Ok(info) => info,
        Err(Fault { cause: Cause::Refused(refusal), .. }) if refusal.is_unknown_command() => {
            let problem =
                "is a sentinel, which needs `redis+sentinel://` or `connect_redis_sentinel`";
            // A sentinel has no `EVAL`, but a managed service may have hidden it too.
            let asked =
                connection.call::<redis::Value>(redis::cmd("SENTINEL").arg("MYID"), deadline);
            return asked
                .map_or(Ok(None), |_| Err(connection.fault(Cause::Unusable(problem.to_owned()))));
        }
        // Some hosts hide `INFO`. Any other refusal will meet the queue's own script too.
        Err(fault) if fault.code().is_some() => return Ok(None),
        Err(fault) => return Err(fault),
    };
    let version = info.get::<String>("redis_version").unwrap_or_default();
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    if numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|v| v < LEAST_VERSION) {
        let (major, minor) = LEAST_VERSION;
        let problem = format!("has version {version}, and a queue needs {major}.{minor} or later");
        return Err(connection.fault(Cause::Unusable(problem)));
    }
    Ok(eviction(&info).map(|risk| format!("Redis at {} {risk}", connection.address())))
}

fn eviction(info: &InfoDict) -> Option<String> {
    let policy = info.get::<String>("maxmemory_policy")?;
    if policy == "noeviction" || info.get::<u64>("maxmemory") == Some(0) {
        return None;
    }
    // These policies evict only keys that expire. A queue's only such keys are its clients' memos.
    let harm = if policy.starts_with("volatile") {
        "a call that is repeated can then take effect twice"
    } else {
        "messages are then lost"
    };
    Some(format!(
        "may evict keys when it is full, and {harm}: its maxmemory-policy is {policy}, and should be noeviction"
    ))
}
