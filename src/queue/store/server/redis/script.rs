//! The script, and the names of what it works on.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use redis::Script;

use crate::queue::rules::admit::{Intent, NewSeries};
use crate::queue::rules::gate::Allowance;
use crate::queue::rules::life::{LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::rules::story::{ABSENCE, USUAL_MAX_HISTORY};
use crate::queue::store::server::rules;
use crate::queue::store::{SLICE, SLICE_PER_INSERT};
use crate::queue::types::time::NEVER;
use crate::queue::types::{Ending, Limit, MAX_BATCH, MAX_FAILURES, MAX_STEP_BYTES};

/// The most gates that one step looks over, and the most finished messages that it drops unasked.
const GATE_SLICE: usize = 256;
const TRIM_SLICE: usize = 256;

pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&CODE));

pub(super) static CODE: LazyLock<String> = LazyLock::new(|| {
    let series = Arc::new(NewSeries { schedule: "".into(), times: None });
    let clashes =
        [Intent::Send, Intent::Replace, Intent::Debounce, Intent::Recur(series)].map(|intent| {
            let fields =
                rules::clashes(&intent).map(|(holder, clash)| format!("{holder} = '{clash}'"));
            format!("[{}] = {{ {} }}", intent_number(&intent), fields.join(", "))
        });
    let (clashes, send) = (clashes.join(", "), intent_number(&Intent::Send));
    let time_to_plan = TIME_TO_PLAN.as_millis();
    let no_limit = Allowance::from(Limit::new()).at_once;
    let [acknowledged, replaced, purged, resent] =
        [Ending::Acknowledged, Ending::Replaced, Ending::Purged, Ending::Resent].map(Ending::name);
    let constants = format!(
        "local NEVER, MAX_BATCH, MAX_STEP_BYTES = {NEVER}, {MAX_BATCH}, {MAX_STEP_BYTES}
         local SLICE, SLICE_PER_INSERT, TIME_TO_PLAN = {SLICE}, {SLICE_PER_INSERT}, {time_to_plan}
         local GATE_SLICE, TRIM_SLICE, NO_LIMIT = {GATE_SLICE}, {TRIM_SLICE}, {no_limit}
         local MAX_FAILURES, USUAL_MAX_HISTORY, ABSENCE = {MAX_FAILURES}, {USUAL_MAX_HISTORY}, {ABSENCE}
         local ACKNOWLEDGED, REPLACED, PURGED, RESENT = '{acknowledged}', '{replaced}', '{purged}', '{resent}'
         local LEASE_LAPSED, SEND = '{LEASE_LAPSED}', {send}
         local function clashes() return {{ {clashes} }} end\n"
    );
    let code = concat!(
        include_str!("lua/prelude.lua"),
        include_str!("lua/shortcut.lua"),
        include_str!("lua/steps.lua"),
        include_str!("lua/meta.lua"),
        include_str!("lua/news.lua"),
        include_str!("lua/message.lua"),
        include_str!("lua/doors.lua"),
        include_str!("lua/dead.lua"),
        include_str!("lua/ladder.lua"),
        include_str!("lua/one_message.lua"),
        include_str!("lua/history.lua"),
        include_str!("lua/allowance.lua"),
        include_str!("lua/lines.lua"),
        include_str!("lua/gates.lua"),
        include_str!("lua/catch_up.lua"),
        include_str!("lua/ack.lua"),
        include_str!("lua/act.lua"),
        include_str!("lua/ages.lua"),
        include_str!("lua/insert.lua"),
        include_str!("lua/import.lua"),
        include_str!("lua/turns.lua"),
        include_str!("lua/claim.lua"),
        include_str!("lua/inspect.lua"),
        include_str!("lua/stats.lua"),
        include_str!("lua/purge.lua"),
        include_str!("lua/limits.lua"),
        include_str!("lua/manage.lua"),
    );
    let advance = if cfg!(feature = "test-util") { include_str!("lua/advance.lua") } else { "" };
    constants + code + advance + include_str!("lua/run.lua")
});

pub(super) fn intent_number(intent: &Intent) -> u8 {
    match intent {
        Intent::Send => 1,
        Intent::Replace => 2,
        Intent::Recur(_) => 3,
        Intent::Debounce => 4,
    }
}

/// In the order in which `prelude.lua` takes them. They are followed by the client's memo, the key that
/// holds the results of its latest run.
const KEYS: [&str; 21] = [
    "meta",
    "waiting",
    "leased",
    "expiring",
    "by_age",
    "payloads",
    "details",
    "keyed",
    "dead",
    "series",
    "retried",
    "postponed",
    "at_chain",
    "at_group",
    "lines",
    "gates",
    "groups",
    "turns",
    "finished",
    "finished_keys",
    "consumers",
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
        let memo = name(&format!("trip_memo:{client:032x}"));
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
