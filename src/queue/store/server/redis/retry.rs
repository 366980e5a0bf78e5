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

/// As [`until`], but fails at once if nobody listens at the user's addresses, which is likely a typo.
pub(super) fn first_contact<R>(
    deadline: Instant,
    takeovers: &Takeovers,
    mut attempt: impl FnMut() -> Result<R, Fault>,
) -> Result<R, Fault> {
    let may_pass = |fault: &Fault| fault.may_pass() && !fault.is_nobody_there();
    until(deadline, takeovers, may_pass, |_| attempt())
}
