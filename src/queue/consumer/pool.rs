//! The threads that the stewards of async consumers share.
//!
//! One thread is enough, for a turn is short. But a turn runs the user's hooks, decoders and
//! destructors, and those may block. So while jobs wait with no thread to take them, a watchdog looks
//! at the line, and adds threads if it does not move. A thread ends when it finds the line empty and
//! another thread idle, or no job left at all.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use crate::sync::{Condvar, Mutex, thread};
use crate::wheel::contain;
use crate::{Sleep, Wheel};

/// The time between the watchdog's checks. It is real time, whatever clocks the queues are on.
pub(super) const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// A job that has waited through this many checks gets a thread, even if the line moves.
const MOST_CHECKS: u64 = 10;

pub(super) trait Job: Send {
    fn take_turn(self: Box<Self>) -> After;
}

/// What becomes of a job after a turn.
pub(super) enum After {
    Again(Box<dyn Job>),
    /// Whoever wakes it will [resume](Pool::resume) it.
    Asleep,
    Done,
}

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    work: Condvar,
    /// The watchdog's, if that is not the global one.
    wheel: Option<Wheel>,
}

#[derive(Default)]
struct State {
    /// Each with the number of checks that had been made when it came.
    line: VecDeque<(Box<dyn Job>, u64)>,
    /// All that are not done, wherever they are.
    jobs: usize,
    threads: usize,
    /// The threads that are in a turn.
    busy: usize,
    watchdog: Option<Sleep>,
    checks: u64,
    /// Whether a turn has begun since the watchdog was set.
    has_moved: bool,
}

impl Pool {
    #[cfg(not(tickwheel_loom))]
    pub(super) fn shared(_: &Wheel) -> Arc<Self> {
        static POOL: std::sync::LazyLock<Arc<Pool>> = std::sync::LazyLock::new(Arc::default);
        POOL.clone()
    }

    /// Nothing of loom's can live in a static.
    #[cfg(tickwheel_loom)]
    pub(super) fn shared(wheel: &Wheel) -> Arc<Self> {
        Arc::new(Self { wheel: Some(wheel.clone()), ..Self::default() })
    }

    /// Gives a new job its first turn.
    pub(super) fn admit(self: &Arc<Self>, job: Box<dyn Job>) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.threads == 0 {
            self.add_thread(&mut state)?;
        }
        state.jobs += 1;
        drop(state);
        self.resume(job);
        Ok(())
    }

    pub(super) fn resume(self: &Arc<Self>, job: Box<dyn Job>) {
        let mut state = self.state.lock();
        state.line_up(job);
        self.watch(&mut state);
        drop(state);
        self.work.notify_one();
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().name("tickwheel-consumer".into()).spawn(move || pool.serve())?;
        state.threads += 1;
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if let Some((job, _)) = state.line.pop_front() {
                (state.busy, state.has_moved) = (state.busy + 1, true);
                self.watch(&mut state);
                drop(state);
                let mut after = After::Done;
                contain(|| after = job.take_turn());
                state = self.state.lock();
                state.busy -= 1;
                match after {
                    After::Again(job) => state.line_up(job),
                    After::Asleep => {}
                    After::Done => state.jobs -= 1,
                }
            } else if state.jobs == 0 || state.free() > 1 {
                state.threads -= 1;
                if state.jobs == 0 {
                    state.watchdog = None;
                    self.work.notify_one();
                }
                return;
            } else {
                self.work.wait(&mut state);
            }
        }
    }

    /// Sets the watchdog, if a job has to wait for the end of another's turn.
    fn watch(self: &Arc<Self>, state: &mut State) {
        let must_wait = state.line.len() > state.free() && state.jobs > state.threads;
        while must_wait && state.watchdog.is_none() {
            let wheel = self.wheel.as_ref().unwrap_or_else(|| Wheel::global());
            let (mut sleep, waker) = (wheel.sleep(CHECK_PERIOD), Waker::from(self.clone()));
            if sleep.poll_deadline(&Context::from_waker(&waker)).is_pending() {
                (state.watchdog, state.has_moved) = (Some(sleep), false);
            }
        }
    }
}

/// The watchdog's check.
impl Wake for Pool {
    fn wake(self: Arc<Self>) {
        let state = &mut *self.state.lock();
        (state.watchdog, state.checks) = (None, state.checks + 1);
        let wanted = match state.line.front() {
            // Many hooks may block for one cause, so the threads double.
            Some(_) if !state.has_moved && state.free() == 0 => state.threads.min(state.line.len()),
            Some((_, since)) if state.checks - since >= MOST_CHECKS => 1,
            _ => 0,
        };
        // If the system has no thread to give, the next check tries again.
        _ = (0..wanted).try_for_each(|_| self.add_thread(state));
        self.watch(state);
    }
}

impl State {
    fn free(&self) -> usize {
        self.threads - self.busy
    }

    fn line_up(&mut self, job: Box<dyn Job>) {
        self.line.push_back((job, self.checks));
    }
}
