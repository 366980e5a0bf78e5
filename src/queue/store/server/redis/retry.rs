//! Trying again until a deadline.

use std::time::{Duration, Instant};

use super::fault::Fault;
use super::takeovers::Takeovers;

/// With less time left than this, another try is not worth it.
const LAST_CHANCE: Duration = Duration::from_millis(20);

/// Repeats `attempt` while it fails in a way that may pass. An attempt may bring the deadline forward.
pub(super) fn until<R>(
    mut deadline: Instant,
    takeovers: &Takeovers,
    may_pass: impl Fn(&Fault) -> bool,
    mut attempt: impl FnMut(&mut Instant) -> Result<R, Fault>,
) -> Result<R, Fault> {
    let (mut failures, mut earlier) = (0, None);
    loop {
        let seen = takeovers.count();
        let fault = match attempt(&mut deadline) {
            Ok(result) => return Ok(result),
            Err(fault) => fault,
        };
        let left = deadline.saturating_duration_since(Instant::now());
        if left < LAST_CHANCE {
            // A try that the deadline cut short says less than the one before it.
            return Err(earlier.filter(|_| fault.is_timeout()).unwrap_or(fault));
        } else if !may_pass(&fault) {
            return Err(fault);
        }
        (failures, earlier) = (failures + 1, Some(fault));
        takeovers.pause(seen, failures, left / 2);
    }
}
