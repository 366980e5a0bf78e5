//! `ui` and `check`: the dashboard, its metrics, and the health that both go by. See `docs/dashboard.md`.
//!
//! The [`monitor`] counts each queue in the background, however many look. Pages take their counts from
//! it, and what else they read goes through a [`memo`], so readers of one view share its cost.

mod action;
mod args;
mod census;
mod check;
mod find;
mod forecast;
mod guard;
mod health;
mod link;
mod memo;
mod metrics;
mod monitor;
mod notices;
mod pages;
mod server;
mod trend;
mod words;

use std::thread;

pub use self::args::{Check, Ui};
pub use self::check::run as check;
pub use self::server::run;

/// Calls that wait together share a commit or a round trip.
const THREADS: usize = 16;

/// Maps `items` on a few threads, and keeps their order.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let parts = items.chunks(items.len().div_ceil(THREADS).max(1));
        let threads = parts.map(|part| scope.spawn(|| Vec::from_iter(part.iter().map(&work))));
        let results = Vec::from_iter(threads).into_iter().map(|thread| thread.join());
        results.flat_map(|part| part.unwrap_or_else(|it| std::panic::resume_unwind(it))).collect()
    })
}
