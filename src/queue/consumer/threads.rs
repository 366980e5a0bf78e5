//! The crew for a blocking handler.
//!
//! To wake a thread costs more than a short handler does. So the steward wakes one for a whole claim,
//! and each thread that takes an attempt and leaves others behind wakes one more. Slow handlers soon
//! have a thread each, and quick ones are all run by a few.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::attempt::{Attempt, Desk};
use super::steward::{self, Crew};
use super::{Failure, Options};
use crate::queue::shared::Shared;
use crate::queue::{Delivery, QueueError};

type Handler<'a, T> = dyn Fn(&Delivery<T>) -> Result<(), Failure> + Sync + 'a;

/// The calling thread is the steward.
pub(super) fn run<T: Send + Sync>(
    shared: &Arc<Shared<T>>,
    options: &Options,
    handler: &Handler<'_, T>,
) -> Result<(), QueueError> {
    let state = State { attempts: VecDeque::new(), is_waking: false, is_dismissed: false };
    let crew = Threads { state: Mutex::new(state), work: Condvar::new(), desk: Desk::new() };
    thread::scope(|scope| {
        let _shift = options.perseveres.then(|| crew.desk.parker.begin_shift(&shared.wheel));
        let _dismissal = Dismissal(&crew);
        for _ in 0..options.concurrency {
            let thread = thread::Builder::new().name("tickwheel-consumer".into());
            thread.spawn_scoped(scope, || crew.serve(handler)).map_err(QueueError::no_thread)?;
        }
        steward::run(shared, options, &crew.desk, &crew)
    })
}

struct Threads<T> {
    state: Mutex<State<T>>,
    work: Condvar,
    desk: Arc<Desk>,
}

struct State<T> {
    attempts: VecDeque<Attempt<T>>,
    /// Whether a thread has been woken, and has yet to look at the attempts.
    is_waking: bool,
    is_dismissed: bool,
}

impl<T> Threads<T> {
    fn serve(&self, handler: &Handler<'_, T>) {
        while let Some(attempt) = self.next() {
            let result = attempt.guard(|| handler(attempt.delivery()));
            attempt.end(result.unwrap_or_else(Err));
        }
    }

    fn next(&self) -> Option<Attempt<T>> {
        let mut state = self.state.lock();
        loop {
            let attempt = state.attempts.pop_front();
            if state.attempts.is_empty() {
                // Until now a free thread was sure to come by, so the verdicts could gather.
                self.desk.call_if_verdicts_wait();
            }
            if attempt.is_some() || state.is_dismissed {
                self.wake_one(state);
                return attempt;
            }
            self.work.wait(&mut state);
            state.is_waking = false;
        }
    }

    fn wake_one(&self, mut state: MutexGuard<'_, State<T>>) {
        if !state.attempts.is_empty() && !state.is_waking {
            state.is_waking = self.work.notify_one();
        }
    }
}

impl<T> Crew<T> for Threads<T> {
    fn start(&self, attempts: Vec<Attempt<T>>) {
        let mut state = self.state.lock();
        state.attempts.extend(attempts);
        self.wake_one(state);
    }

    /// A thread cannot be killed.
    fn cut_off(&self) {}
}

/// Ends the threads, however the steward ends.
struct Dismissal<'a, T>(&'a Threads<T>);

impl<T> Drop for Dismissal<'_, T> {
    fn drop(&mut self) {
        self.0.state.lock().is_dismissed = true;
        self.0.work.notify_all();
    }
}
