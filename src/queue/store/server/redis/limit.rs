//! A limit as the server stores it: its `Allowance`, and then its own numbers, with `-` for those it lacks.

use crate::queue::rules::gate::Allowance;
use crate::queue::types::Limit;

/// Empty for no limit.
pub(super) fn encode(limit: Limit) -> String {
    if limit.is_none() {
        return String::new();
    }
    let Allowance { at_once, burst, gap } = limit.into();
    let leases = limit.at_once.map_or("-".to_owned(), |leases| leases.to_string());
    let rate = limit.rate.map_or("- -".to_owned(), |(count, span)| format!("{count} {span}"));
    format!("{at_once} {burst} {gap} {leases} {rate}")
}

pub(super) fn decode(stored: &[u8]) -> Limit {
    let text = String::from_utf8_lossy(stored);
    let word = |n| text.split(' ').nth(n).unwrap_or_default();
    Limit { at_once: word(3).parse().ok(), rate: word(4).parse().ok().zip(word(5).parse().ok()) }
}
