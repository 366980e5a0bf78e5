//! Waiting until replicas have a write.
//!
//! `WAIT` counts any replicas, and in a planned Sentinel failover that is not enough: one replica is
//! promoted and stops listening, while the others go on confirming writes that they will soon throw
//! away. So under Sentinel a write waits a moment for all replicas. If one is missing, the write
//! stands only once the sentinels have said that no failover is under way. Only the sentinel that leads
//! a planned failover knows of it at first, so if any does not answer, the write waits until the others
//! would have heard.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::fault::{Cause, Fault};
use super::route::Setup;
use super::sentinel::{self, Sentinels};
use super::session::Session;
use super::survey::GRACE;

/// The longest single `WAIT`.
const MAX_WAIT: Duration = Duration::from_millis(50);
/// How much later than its timeout an idle server can answer a `WAIT`, with a margin.
const SERVER_TICK: Duration = Duration::from_millis(120);
/// While a replica stays away, how often the sentinels are asked whether it has been promoted.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// The longest that a write waits for the sentinels' answers.
const MAX_SURVEY: Duration = Duration::from_secs(1);
/// How long the news of a promotion may take to reach the other sentinels: about 1 s, with a margin.
const TIME_TO_HEAR: Duration = Duration::from_secs(3);

/// What is known of one server's replicas.
#[derive(Clone, Copy, Default)]
pub(super) struct Replicas {
    /// How many the server had at the last write.
    attached: u32,
    /// When the sentinels last said that no failover was under way.
    no_failover_at: Option<Instant>,
    /// Since when writes have missed a replica, and how many have been attached since then.
    missing: Option<(Instant, u32)>,
}

impl Replicas {
    /// Waits for `want` replicas to have all that this connection has written.
    pub(super) fn confirm(
        &mut self,
        want: u32,
        session: &mut Session,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let route = session.route().clone();
        let sentinels = match &route.setup {
            Setup::Sentinel(sentinels) => Some(sentinels),
            _ => None,
        };
        loop {
            let mut commands = redis::pipe();
            commands.cmd("WAIT").arg(want.max(self.attached)).arg(MAX_WAIT.as_millis() as u64);
            if sentinels.is_some() {
                commands.cmd("ROLE");
            }
            let have = session.call(&commands.get_packed_pipeline(), deadline)?;
            let (is_outdated, connection) = (session.is_outdated(), &mut session.connection);
            let have: u32 = redis::from_redis_value(have).map_err(|_| connection.garbled())?;
            if let Some(sentinels) = sentinels {
                self.rule_out_failover(have, want, connection, sentinels, deadline)?;
            }
            if have >= want {
                return Ok(());
            } else if is_outdated {
                return Err(connection.fault(Cause::Deposed));
            } else if Instant::now() + MAX_WAIT + SERVER_TICK >= deadline {
                return Err(connection.fault(Cause::Unconfirmed { have, want }));
            }
        }
    }

    /// Reads the reply to `ROLE`, and fails if the `have` replicas that confirmed may be about to
    /// throw the write away.
    fn rule_out_failover(
        &mut self,
        have: u32,
        want: u32,
        connection: &mut Connection,
        sentinels: &Sentinels,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let (known, now) = (sentinels.replicas(), Instant::now());
        let attached = sentinel::read_role(connection, deadline)?.unwrap_or(known);
        if have < want {
            return Ok(());
        }
        let is_one_missing = have < self.attached.max(attached);
        // A promoted replica detaches, so a change in their number starts the wait afresh.
        let missing = self.missing.filter(|&(_, then)| then == attached).unwrap_or((now, attached));
        self.missing = is_one_missing.then_some(missing);
        let is_too_early = self.missing.is_some_and(|(since, _)| now < since + TIME_TO_HEAR);
        let is_time_to_ask =
            self.no_failover_at.is_none_or(|asked| have < known && now >= asked + ASK_EVERY);
        if is_one_missing || is_time_to_ask {
            // When a replica has just left, a slow sentinel is worth waiting for.
            let grace = if attached < self.attached { MAX_SURVEY } else { GRACE };
            match sentinels.view(grace, deadline.min(now + MAX_SURVEY)) {
                Ok((view, _)) if view.primary != *connection.address() => {
                    return Err(connection.fault(Cause::Deposed));
                }
                Ok((view, _)) if view.is_electing => return Err(connection.fault(Cause::Electing)),
                Err(fault) if Instant::now() >= deadline => return Err(fault),
                Ok((_, false)) | Err(_) if is_too_early => {
                    return Err(connection.fault(Cause::MayBeElecting));
                }
                // Sentinels that cannot be reached do not stop the queue for longer than that.
                _ => self.no_failover_at = Some(Instant::now()),
            }
        }
        self.attached = attached;
        Ok(())
    }
}
