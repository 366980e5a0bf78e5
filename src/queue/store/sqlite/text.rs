//! The values that are stored as text: a book, a gate's state and a message's failures.

use std::fmt::Write;

use crate::queue::store::engine::{Book, Gate};
use crate::queue::types::{FailedAttempt, Limit};

/// A field that is stored as a number. It is left out if it has its default.
pub(super) trait Number {
    fn get(&self) -> Option<u64>;
    fn set(&mut self, number: u64);
}

impl Number for u64 {
    fn get(&self) -> Option<u64> {
        (*self > 0).then_some(*self)
    }

    fn set(&mut self, number: u64) {
        // Any of them can still be added to.
        *self = number.min(1 << 62);
    }
}

impl Number for u32 {
    fn get(&self) -> Option<u64> {
        u64::from(*self).get()
    }

    fn set(&mut self, number: u64) {
        *self = number.try_into().unwrap_or(u32::MAX);
    }
}

impl<N: Number + Default> Number for Option<N> {
    fn get(&self) -> Option<u64> {
        self.as_ref().map(|number| number.get().unwrap_or(0))
    }

    fn set(&mut self, number: u64) {
        self.get_or_insert_default().set(number);
    }
}

type Visit<'a> = &'a mut dyn FnMut(&'static str, &mut dyn Number);

/// Lists its fields, to write them or to read them.
pub(super) trait Numbers: Clone + Default {
    fn visit(&mut self, visit: Visit<'_>);

    fn encode(&self) -> String {
        let mut text = String::with_capacity(96);
        self.clone().visit(&mut |name, number| {
            _ = number.get().map(|number| write!(text, "{name}={number} "))
        });
        text
    }

    fn decode(text: &str) -> Self {
        let (mut value, mut rest) =
            (Self::default(), text.split(' ').filter_map(|pair| pair.split_once('=')).peekable());
        value.visit(&mut |name, number| {
            if let Some((_, digits)) = rest.next_if(|&(found, _)| found == name) {
                number.set(digits.parse().unwrap_or(0));
            }
        });
        value
    }
}

fn visit_pair<A: Number + Copy + Default>(
    pair: &mut Option<(A, u64)>,
    names: [&'static str; 2],
    visit: Visit<'_>,
) {
    let (mut first, mut second) = pair.unzip();
    visit(names[0], &mut first);
    visit(names[1], &mut second);
    *pair = first.zip(second);
}

fn visit_limit(limit: &mut Limit, [at_once, rate, span]: [&'static str; 3], visit: Visit<'_>) {
    visit(at_once, &mut limit.at_once);
    visit_pair(&mut limit.rate, [rate, span], visit);
}

impl Numbers for Book {
    fn visit(&mut self, visit: Visit<'_>) {
        visit("sent", &mut self.sent);
        visit("acknowledged", &mut self.acknowledged);
        visit("failed", &mut self.failed);
        visit("died", &mut self.died);
        visit("retrying", &mut self.retrying);
        visit("tied", &mut self.tied);
        visit("parked", &mut self.parked);
        visit("held", &mut self.held);
        visit("queuing", &mut self.queuing);
        visit_limit(&mut self.limit, ["at_once", "rate", "span"], visit);
        visit("last", &mut self.pace.last);
        visit("used", &mut self.pace.used);
        visit_limit(&mut self.group_limit, ["group_at_once", "group_rate", "group_span"], visit);
        visit_pair(&mut self.review, ["review_time", "review_number"], visit);
        visit("last_turn", &mut self.last_turn);
        visit("plain_turn", &mut self.plain_turn);
        visit("history", &mut self.history);
        visit("max_history", &mut self.max_history);
        visit("finished", &mut self.finished);
        visit("last_finished", &mut self.last_finished);
    }
}

/// Its name and its turn have columns.
impl Numbers for Gate {
    fn visit(&mut self, visit: Visit<'_>) {
        visit("members", &mut self.members);
        visit("leases", &mut self.leases);
        visit("parked", &mut self.parked);
        visit("held", &mut self.held);
        visit_limit(&mut self.limit, ["at_once", "rate", "span"], visit);
        visit("last", &mut self.pace.last);
        visit("used", &mut self.pace.used);
        visit("served", &mut self.served.0);
        visit("number", &mut self.served.1);
    }
}

/// An error begins with `!`, so that an empty one is not taken for none.
pub(super) fn encode_failures(failures: &[FailedAttempt]) -> Option<String> {
    let mut text = String::new();
    for FailedAttempt { attempt, time, process, error } in failures {
        let error = error.as_ref().map_or(String::new(), |error| format!("!{error}"));
        for field in [&attempt.to_string(), &time.to_string(), &**process, &error] {
            _ = write!(text, "{}:{field}", field.len());
        }
    }
    (!text.is_empty()).then_some(text)
}

/// Reads up to the first damage.
pub(super) fn decode_failures(mut text: &str) -> Vec<FailedAttempt> {
    let mut field = || {
        let (len, rest) = text.split_once(':')?;
        let field;
        (field, text) = rest.split_at_checked(len.parse().ok()?)?;
        Some(field)
    };
    let failure = || {
        let (attempt, time) = (field()?.parse().ok()?, field()?.parse().ok()?);
        Some(FailedAttempt {
            attempt,
            time,
            process: field()?.into(),
            error: field()?.strip_prefix('!').map(Into::into),
        })
    };
    std::iter::from_fn(failure).collect()
}
