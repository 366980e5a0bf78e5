//! Brings the steps of many callers, on many queues, to one [`Backend`], in order and in rounds.
//!
//! Steps wait in the [`Hall`]. Whoever takes a round out of it runs that, and hands the answers back;
//! steps that arrive meanwhile go in a later round. A blocking caller whose queue is next runs the round
//! itself, which spares a lone caller two thread switches. All other work falls to the store's own threads.
//! One is *summoned* whenever a round could begin, and nobody is about to begin it.

use std::sync::Arc;
use std::time::Duration;

use super::backend::{Answered, Backend};
use super::batch::{Mailbox, Sender};
use super::hall::{Hall, Runner, Tidings};
use super::round::Seat;
use crate::queue::store::Step;
use crate::queue::types::QueueError;
use crate::sync::{Condvar, Mutex, MutexGuard, now, thread};

pub(super) struct Dispatcher<B: Backend> {
    state: Mutex<State<B>>,
    /// Summons a thread.
    work: Condvar,
    /// Tells those who shut a queue that a round has ended.
    free: Condvar,
}

struct State<B: Backend> {
    hall: Hall<B>,
    /// At least one while a queue is open, and no more than there are lanes or queues.
    threads: usize,
    /// Whether a thread will look at the hall before it sleeps.
    is_summoned: bool,
    /// Whether somebody waits for more steps, and will then begin a round.
    is_gathering: bool,
    /// Left by those who have shut a queue.
    untold: Vec<Tidings>,
}

type Guard<'a, B> = MutexGuard<'a, State<B>>;

/// One open queue's way to its dispatcher.
pub(super) trait Desk: Send + Sync {
    /// Puts a step in the line, without starting it.
    fn submit(&self, step: Step) -> Arc<Mutex<Mailbox>>;

    /// Runs the head of the line on this thread if it is its turn, or else leaves it to another.
    fn run_here(&self);

    /// Leaves the line to the store's threads, after taking back an answer that was never read.
    fn run_elsewhere(&self, unread: Option<Answered>);

    /// Finishes the line and gives up the seat. That is done here and not by the store's threads,
    /// which may be in a waker that needs a lock of this one's. For the same reason it wakes nobody.
    fn shut(&self);
}

impl<B: Backend> Dispatcher<B> {
    /// `timeout` is how long a step is tried while the backend is unreachable.
    pub(super) fn new(timeout: Duration) -> Arc<Self> {
        let (hall, untold) = (Hall::new(timeout), Vec::new());
        let state = State { hall, threads: 0, is_summoned: false, is_gathering: false, untold };
        let (work, free) = Default::default();
        Arc::new(Self { state: Mutex::new(state), work, free })
    }

    pub(super) fn seat(self: &Arc<Self>, seat: Seat<B>) -> Result<Arc<dyn Desk>, QueueError> {
        let mut state = self.state.lock();
        if state.threads == 0 {
            self.add_thread(&mut state)?;
        }
        Ok(Arc::new(Counter { dispatcher: self.clone(), line: state.hall.add(seat) }))
    }

    fn add_thread(self: &Arc<Self>, state: &mut State<B>) -> Result<(), QueueError> {
        let (dispatcher, thread) = (self.clone(), thread::Builder::new());
        let serve = move || dispatcher.serve();
        thread.name("tickwheel-store".into()).spawn(serve).map_err(QueueError::no_thread)?;
        state.threads += 1;
        Ok(())
    }

    fn summon(self: &Arc<Self>, state: &mut State<B>) {
        if !state.is_summoned && !state.is_gathering && state.hall.has_round_for(Runner::Thread) {
            state.is_summoned = true;
            if !self.work.notify_one() && state.threads < B::LANES.min(state.hall.len()) {
                // If it cannot start, a busy thread gets to the round later.
                _ = self.add_thread(state);
            }
        }
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            state.is_summoned = false;
            if let Some(tidings) =
                state.untold.pop().or_else(|| self.run(&mut state, Runner::Thread))
            {
                self.summon(&mut state);
                MutexGuard::unlocked(&mut state, || tidings.spread());
            } else if state.hall.len() == 0 {
                state.threads -= 1;
                return;
            } else {
                self.work.wait(&mut state);
            }
        }
    }

    /// Runs a round, if there is one for `runner`. Unless it returns at once, it has unlocked meanwhile.
    fn run(self: &Arc<Self>, state: &mut Guard<'_, B>, runner: Runner) -> Option<Tidings> {
        if !matches!(runner, Runner::Closer(_)) {
            if state.is_gathering || !state.hall.has_round_for(runner) {
                return None;
            }
            state.is_gathering = true;
            while state.hall.expects_more() {
                MutexGuard::unlocked(state, thread::yield_now);
            }
            state.is_gathering = false;
            if !state.hall.has_round_for(runner) {
                return Some(Tidings::default());
            }
        }
        let (mut round, mut shares) = (state.hall.begin_round(runner)?, Vec::new());
        self.summon(state);
        MutexGuard::unlocked(state, || shares = round.run());
        self.free.notify_all();
        Some(state.hall.end_round(round, shares))
    }
}

struct Counter<B: Backend> {
    dispatcher: Arc<Dispatcher<B>>,
    line: u64,
}

impl<B: Backend> Desk for Counter<B> {
    fn submit(&self, step: Step) -> Arc<Mutex<Mailbox>> {
        let (mailbox, since) = (Arc::new(Mutex::new(Mailbox::Empty(None))), now());
        let hall = &mut self.dispatcher.state.lock().hall;
        if hall.is_open(self.line) {
            hall.edit(self.line, |line| {
                line.join(step, Sender { mailbox: mailbox.clone(), since })
            });
        } else {
            *mailbox.lock() = Mailbox::Full(Err(QueueError::Closed));
        }
        mailbox
    }

    fn run_here(&self) {
        let mut state = self.dispatcher.state.lock();
        let tidings = self.dispatcher.run(&mut state, Runner::Caller(self.line));
        self.dispatcher.summon(&mut state);
        drop(state);
        tidings.into_iter().for_each(Tidings::spread);
    }

    fn run_elsewhere(&self, unread: Option<Answered>) {
        let mut state = self.dispatcher.state.lock();
        if let Some(unread) = &unread {
            state.hall.edit(self.line, |line| line.take_back(unread));
        }
        self.dispatcher.summon(&mut state);
    }

    fn shut(&self) {
        let Self { dispatcher, line } = self;
        let (mut state, mut untold) = (dispatcher.state.lock(), Vec::new());
        state.hall.edit(*line, |line| line.is_open = false);
        while state.hall.is_busy(*line) {
            match dispatcher.run(&mut state, Runner::Closer(*line)) {
                Some(tidings) => untold.push(tidings),
                None => dispatcher.free.wait(&mut state),
            }
            dispatcher.summon(&mut state);
        }
        let seat = state.hall.remove(*line);
        let is_news = !untold.is_empty() || state.hall.len() == 0;
        state.untold.append(&mut untold);
        drop(state);
        drop(seat);
        if is_news {
            dispatcher.work.notify_all();
        }
    }
}
