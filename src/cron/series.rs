//! Tasks that run on a calendar.
//!
//! The series waits in the wheel for its slot, like any other, so its handle and a shutdown see the
//! true deadline. Beside it, a watch moves it when the wall clock is stepped.

use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Cron;
use super::plan::{Moment, Plan};
use crate::clock::ManualClock;
use crate::future::Sleep;
use crate::sync::Mutex;
use crate::wheel::{Repeat, Run, ScheduleError, TaskHandle, Wheel};

/// No portable call tells of a step of the system's clock, so a watch looks this often.
const LOOK_EVERY_SECS: u64 = 10;

impl Wheel {
    /// Runs `task` at each time of a calendar, under one handle, as [`repeat`](Self::repeat) does.
    ///
    /// Runs never overlap, and slots that pass during a run are skipped. The series follows the wall
    /// clock when that is stepped; [`Cron`] has the rules. [`TaskHandle::reset`] and
    /// [`Run::next_after`] move one run, and then the calendar applies again.
    ///
    /// ```
    /// use tickwheel::{Cron, Wheel};
    ///
    /// let wheel = Wheel::new();
    /// let nightly = "30 2 * * Mon-Fri".parse::<Cron>()?.in_zone("Europe/Berlin")?;
    /// let report = wheel.cron(nightly, |run| println!("report {}", run.number()))?;
    /// assert!(report.cancel());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the calendar has no time to come, or the wheel is full or shut down.
    pub fn cron(
        &self,
        cron: Cron,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        let (handle, watch) = self.start_cron(cron, task)?;
        match self.clock().manual() {
            Some(clock) => watch.listen_to(clock),
            None => watch.look_again_soon(),
        }
        Ok(handle)
    }

    fn start_cron(
        &self,
        cron: Cron,
        mut task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<(TaskHandle, Arc<Watch>), ScheduleError> {
        let (plan, look) = (Plan::new(cron), self.sleep(Duration::MAX));
        let mut state = State { plan, look, handle: None, listener: None };
        let first = state.choose_slot().ok_or(ScheduleError::ZeroRuns)?;
        let watch = Arc::new(Watch(Mutex::new(state)));

        // The series owns the watch, so that they end together.
        let owned = Arc::clone(&watch);
        let repeat = Repeat::fixed_delay(Duration::MAX).first_after(first);
        let handle = self.repeat(repeat, move |run| owned.run(run, &mut task))?;
        watch.0.lock().handle = Some(handle.clone());
        Ok((handle, watch))
    }
}

struct Watch(Mutex<State>);

struct State {
    plan: Plan,
    /// Ends when it is time to look at the system's clock.
    look: Sleep,
    handle: Option<TaskHandle>,
    /// What a manual clock calls. The clock holds it weakly.
    listener: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl State {
    /// Wall time is read first, so that a wait counted from the instant is never short.
    fn now(&self) -> Moment {
        let clock = self.look.clock();
        Moment { wall: clock.system_time(), instant: clock.now() }
    }

    fn choose_slot(&mut self) -> Option<Duration> {
        self.plan.choose_slot(self.now())
    }

    fn start_run(&mut self) -> Result<(), Duration> {
        self.plan.start_run(self.now())
    }
}

impl Watch {
    fn run(&self, run: &mut Run, task: &mut impl FnMut(&mut Run)) {
        let started = self.0.lock().start_run();
        match started {
            Ok(()) => task(Running { watch: self, run }.run),
            Err(wait) => {
                run.skip();
                run.next_after(wait);
            }
        }
    }

    fn follow_wall(&self) {
        let state = &mut *self.0.lock();
        if let Some(handle) = &state.handle {
            state.plan.follow_wall(state.now(), |wait| handle.reset(wait));
        }
    }

    /// A manual clock tells of its steps, so a test can pass a year without three million looks.
    fn listen_to(self: &Arc<Self>, clock: &ManualClock) {
        let lookout = Lookout(Arc::downgrade(self));
        let listener: Arc<dyn Fn() + Send + Sync> = Arc::new(move || _ = lookout.look());
        clock.watch_wall(Arc::downgrade(&listener));
        self.0.lock().listener = Some(listener);
    }

    fn look_again_soon(self: &Arc<Self>) {
        let waker = Waker::from(Arc::new(Lookout(Arc::downgrade(self))));
        let state = &mut *self.0.lock();
        loop {
            state.look.reset(until_next_look(state.now().wall));
            if state.look.poll_deadline(&Context::from_waker(&waker)).is_pending() {
                return;
            }
        }
    }
}

/// All watches look at the same moments, so that the ticker wakes once for them.
fn until_next_look(wall: SystemTime) -> Duration {
    let now = wall.duration_since(UNIX_EPOCH).unwrap_or_default();
    Duration::new(LOOK_EVERY_SECS - now.as_secs() % LOOK_EVERY_SECS, 0)
        - Duration::new(0, now.subsec_nanos())
}

/// Calls on a watch without keeping it alive.
struct Lookout(Weak<Watch>);

impl Lookout {
    fn look(&self) -> Option<Arc<Watch>> {
        self.0.upgrade().inspect(|watch| watch.follow_wall())
    }
}

impl Wake for Lookout {
    fn wake(self: Arc<Self>) {
        if let Some(watch) = self.look() {
            watch.look_again_soon();
        }
    }
}

/// Plans the next run when this one ends, even by a panic.
struct Running<'a> {
    watch: &'a Watch,
    run: &'a mut Run,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if !self.run.has_named_next() {
            match self.watch.0.lock().choose_slot() {
                Some(wait) => self.run.next_after(wait),
                None => self.run.stop(),
            }
        }
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// The system's clock cannot be stepped in a test, so its way of watching runs on a manual one.
    #[test]
    fn looking_finds_a_step_that_nobody_tells_of() {
        let at = |secs| UNIX_EPOCH + Duration::from_secs(secs);
        for (stepped_to, ran_at) in [(700, 3_600), (0, 3_600), (3_599, 3_609), (9_000, 9_010)] {
            let (clock, (log, runs)) = (ManualClock::new(), mpsc::channel());
            clock.set_system_time(at(0));
            let (wheel, time) = (Wheel::builder().clock(&clock).build().unwrap(), clock.clone());
            let task = move |run: &mut Run| log.send((run.number(), time.system_time())).unwrap();
            let (handle, watch) = wheel.start_cron("@hourly".parse().unwrap(), task).unwrap();
            watch.look_again_soon();
            drop(watch);

            clock.advance(Duration::from_secs(100));
            clock.set_system_time(at(stepped_to));
            clock.advance(Duration::from_secs(ran_at - stepped_to));
            assert_eq!(runs.try_iter().collect::<Vec<_>>(), [(1, at(ran_at))]);
            assert!(handle.cancel());
            assert_eq!(wheel.stats().sleeping, 0);
        }
    }
}
