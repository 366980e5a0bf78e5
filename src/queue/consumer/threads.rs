//! The crew for a blocking handler.
//!
//! To wake a thread costs more than a short handler does. So the steward wakes one for a whole claim,
//! and each thread that takes an assignment and leaves others behind wakes one more. Slow handlers soon
//! have a thread each, and quick ones are all run by a few.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use super::attempt::Assignment;
use super::failure::Failure;
use super::inbox::Inbox;
use super::options::Options;
use super::parker::Parker;
use super::steward::{Crew, Steward};
use crate::queue::hub::Hub;
use crate::queue::{Delivery, QueueError};
use crate::sync::{Condvar, Mutex, MutexGuard};

type Handler<'a, T> = dyn Fn(&Delivery<T>) -> Result<(), Failure> + Sync + 'a;

/// The calling thread drives the steward.
pub(super) fn run<T: Send + Sync>(
    hub: &Arc<Hub<T>>,
    options: &Options,
    handler: &Handler<'_, T>,
) -> Result<(), QueueError> {
    let parker = Arc::<Parker>::default();
    let crew = Threads::new(Inbox::new(parker.clone().into()), options);
    thread::scope(|scope| {
        let _registration = options.perseveres.then(|| parker.register(&hub.wheel));
        let _dismissal = Dismissal(&crew);
        for _ in 0..options.concurrency {
            let thread = thread::Builder::new().name("tickwheel-consumer".into());
            thread.spawn_scoped(scope, || crew.serve(handler)).map_err(QueueError::no_thread)?;
        }
        parker.run(Steward::new(hub, options, &crew.inbox, crew.clone()))
    })
}

pub(super) struct Threads<T> {
    backlog: Mutex<Backlog<T>>,
    work: Condvar,
    inbox: Arc<Inbox>,
    time_limit: Duration,
}

struct Backlog<T> {
    assignments: VecDeque<Assignment<T>>,
    /// Whether a thread has been woken, and has yet to look at the assignments.
    is_waking: bool,
    is_dismissed: bool,
}

impl<T> Threads<T> {
    pub(super) fn new(inbox: Arc<Inbox>, &Options { time_limit, .. }: &Options) -> Arc<Self> {
        let backlog =
            Backlog { assignments: VecDeque::new(), is_waking: false, is_dismissed: false };
        Arc::new(Self { backlog: Mutex::new(backlog), work: Condvar::default(), inbox, time_limit })
    }

    pub(super) fn serve(&self, handler: &Handler<'_, T>) {
        while let Some(assignment) = self.next() {
            let Some(attempt) = assignment.begin(self.time_limit) else { continue };
            let result = attempt.guard(|| handler(attempt.delivery()));
            attempt.end(result.unwrap_or_else(Err));
        }
    }

    fn next(&self) -> Option<Assignment<T>> {
        let mut backlog = self.backlog.lock();
        loop {
            let assignment = backlog.assignments.pop_front();
            // While one waits that has a free thread, that is sure to come here, so verdicts can gather.
            if backlog.assignments.front().is_none_or(|next| next.is_prefetched) {
                self.inbox.wake_steward_for_verdicts();
            }
            if assignment.is_some() || backlog.is_dismissed {
                self.wake_one(backlog);
                return assignment;
            }
            self.work.wait(&mut backlog);
            backlog.is_waking = false;
        }
    }

    fn wake_one(&self, mut backlog: MutexGuard<'_, Backlog<T>>) {
        if !backlog.assignments.is_empty() && !backlog.is_waking {
            backlog.is_waking = self.work.notify_one();
        }
    }
}

impl<T: Send + Sync> Crew<T> for Threads<T> {
    fn start(&self, assignments: Vec<Assignment<T>>) {
        let mut backlog = self.backlog.lock();
        backlog.assignments.extend(assignments);
        self.wake_one(backlog);
    }

    fn recall(&self) {
        let mut backlog = self.backlog.lock();
        let all = mem::take(&mut backlog.assignments).into_iter();
        let (prefetched, kept): (VecDeque<_>, _) = all.partition(|it| it.is_prefetched);
        backlog.assignments = kept;
        drop(backlog);
        drop(prefetched);
    }

    /// A thread cannot be killed.
    fn cut_off(&self) {}
}

/// Ends the threads, however the steward ends.
pub(super) struct Dismissal<'a, T>(pub(super) &'a Threads<T>);

impl<T> Drop for Dismissal<'_, T> {
    fn drop(&mut self) {
        self.0.backlog.lock().is_dismissed = true;
        self.0.work.notify_all();
    }
}
