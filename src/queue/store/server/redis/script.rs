//! The script, and the names of what it works on.

use std::fmt::Write;
use std::sync::LazyLock;

use redis::Script;

use crate::queue::rules::life::{LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::store::server::rules;
use crate::queue::store::{SLICE, SLICE_PER_INSERT};
use crate::queue::types::time::NEVER;
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES};

pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&CODE));

pub(super) static CODE: LazyLock<String> = LazyLock::new(|| {
    let (clashes, time_to_plan) = (rules::clash_tables().join("', '"), TIME_TO_PLAN.as_millis());
    let constants = format!(
        "local NEVER, MAX_BATCH, MAX_STEP_BYTES = {NEVER}, {MAX_BATCH}, {MAX_STEP_BYTES}
         local SLICE, SLICE_PER_INSERT, TIME_TO_PLAN = {SLICE}, {SLICE_PER_INSERT}, {time_to_plan}
         local LEASE_LAPSED, CLASHES = '{LEASE_LAPSED}', {{ '{clashes}' }}\n"
    );
    let code = concat!(
        include_str!("lua/prelude.lua"),
        include_str!("lua/meta.lua"),
        include_str!("lua/news.lua"),
        include_str!("lua/message.lua"),
        include_str!("lua/dead.lua"),
        include_str!("lua/ladder.lua"),
        include_str!("lua/one_message.lua"),
        include_str!("lua/catch_up.lua"),
        "if asked.ack then\n",
        include_str!("lua/ack.lua"),
        "end if asked.act or asked.remove_dead then\n",
        include_str!("lua/act.lua"),
        "end if asked.insert or asked.resend then\n",
        include_str!("lua/insert.lua"),
        "end if asked.claim then\n",
        include_str!("lua/claim.lua"),
        "end if asked.get or asked.list or asked.stats or asked.purge then\n",
        include_str!("lua/inspect.lua"),
        include_str!("lua/purge.lua"),
        "end if asked.open or asked.pause then\n",
        include_str!("lua/manage.lua"),
        "end\n",
        include_str!("lua/run.lua"),
    );
    constants + code
});

/// In the order in which `prelude.lua` takes them. They are followed by the client's memo, the key that
/// holds the results of its latest run.
const KEYS: [&str; 10] = [
    "meta", "waiting", "leased", "expiring", "by_age", "payloads", "details", "keyed", "dead",
    "series",
];

/// Matches one key of each queue.
pub(super) const META_PATTERN: &str = "tickwheel:{*}:meta";

/// What a queue is called on the server.
pub(super) struct Names {
    pub(super) keys: Vec<String>,
    pub(super) channel: String,
}

impl Names {
    pub(super) fn new(queue: &str, client: u128) -> Self {
        // A brace in the name would end the hash tag, and a `*` would upset an operator's pattern.
        let mut tag = String::new();
        for byte in queue.bytes() {
            if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
                tag.push(byte.into());
            } else {
                let _ = write!(tag, "%{byte:02X}");
            }
        }
        let name = |suffix: &str| format!("tickwheel:{{{tag}}}:{suffix}");
        let memo = name(&format!("receipt:{client:032x}"));
        Self { keys: KEYS.map(name).into_iter().chain([memo]).collect(), channel: name("news") }
    }
}

/// The queue that a key of [`META_PATTERN`] belongs to.
pub(super) fn queue_of(meta_key: &str) -> Option<String> {
    let tag = meta_key.strip_prefix("tickwheel:{")?.strip_suffix("}:meta")?;
    let mut parts = tag.split('%');
    let mut name = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (byte, rest) = part.split_at_checked(2)?;
        name.push(u8::from_str_radix(byte, 16).ok()?);
        name.extend(rest.bytes());
    }
    String::from_utf8(name).ok()
}
