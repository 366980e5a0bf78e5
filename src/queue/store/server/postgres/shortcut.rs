//! The call of `private.send_one`, which is a quicker first try at a trip of one plain send.

use std::time::{Duration, Instant};

use tokio_postgres::types::Type;

use super::fault::Fault;
use super::request::{bound, memo_life, time_or_delay};
use super::schema::{SEND_ONE, VERSION};
use super::session::{Argument, Session};
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::store::Step;
use crate::queue::types::Notes;
use crate::queue::types::time::Millis;

/// The server's `must_look`, by the client's clock.
const CALM: Duration = Duration::from_secs(1);

/// What a client without `max_len` keeps for it.
pub(super) struct Shortcut {
    queue: Vec<u8>,
    memo_life: i64,
    /// The server's `calm_since`, and when that was.
    calm: Option<(i64, Instant)>,
}

pub(super) struct LoneSend<'a> {
    shortcut: &'a Shortcut,
    draft: &'a Draft,
    /// The client's id, the serial, and that of the last memo.
    numbers: [i64; 3],
}

pub(super) struct Sent {
    pub(super) id: u64,
    /// Its due time and its expiry.
    pub(super) news: [Option<Millis>; 2],
}

impl Shortcut {
    pub(super) fn new(queue: &str, timeout: Duration) -> Self {
        Self { queue: queue.into(), memo_life: memo_life(timeout), calm: None }
    }

    /// Takes what a run has said at `now`.
    pub(super) fn note(&mut self, calm_since: Option<Millis>, now: Millis) {
        self.calm = calm_since.and_then(|since| {
            let age = Duration::from_millis(now.checked_sub(since)?);
            Some((bound(since), Instant::now().checked_sub(age)?))
        });
    }

    /// `None` unless it is likely to work.
    pub(super) fn call<'a>(&'a self, steps: &'a [Step], numbers: [i64; 3]) -> Option<LoneSend<'a>> {
        let ([step], (_, since)) = (steps, self.calm?) else { return None };
        let [draft] = step.drafts() else { return None };
        let fits = matches!(draft.terms.intent, Intent::Send)
            && Notes::or_none(&draft.notes).ties.is_none()
            && since.elapsed() < CALM;
        fits.then_some(LoneSend { shortcut: self, draft, numbers })
    }
}

impl LoneSend<'_> {
    /// `None` if nothing was changed.
    pub(super) async fn make(&self, session: &mut Session) -> Result<Option<Sent>, Fault> {
        // Only a run guards against a client that is cut off before its `COMMIT`.
        if !session.reads_committed {
            return Ok(None);
        }
        let (Shortcut { queue, memo_life, calm }, [client, serial, last_memo]) =
            (self.shortcut, &self.numbers);
        let Draft { payload, notes, terms } = self.draft;
        let Notes { key, extras, .. } = Notes::or_none(notes);
        let (at, delay) = time_or_delay(terms.due.into());
        let arguments: [Argument<'_>; 13] = [
            (&VERSION, Type::INT4),
            (client, Type::INT8),
            (serial, Type::INT8),
            (last_memo, Type::INT8),
            (memo_life, Type::INT8),
            (&calm.map(|(since, _)| since), Type::INT8),
            (queue, Type::BYTEA),
            (&at, Type::INT8),
            (&delay, Type::INT8),
            (&terms.time_to_live.map(bound), Type::INT8),
            (&key.as_ref().map(|key| key.as_bytes()), Type::BYTEA),
            (&extras.encode().map(String::into_bytes), Type::BYTEA),
            (payload, Type::BYTEA),
        ];
        let Some(row) = session.commit(SEND_ONE, &arguments).await?.pop() else { return Ok(None) };
        let number =
            |column: usize| row.try_get(column).map(|it: Option<i64>| it.map(|it| it as u64));
        let news = [number(1)?, number(2)?];
        Ok(number(0)?.map(|id| Sent { id, news }))
    }
}
