use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crossbeam_channel::{Receiver, unbounded};
use tickwheel::{Run, ScheduleError, TaskHandle, Wheel};

use super::{at, cron};
use crate::rig::{HOUR, Rig, wait};

const START: &str = "2027-01-01T12:00Z";

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

struct Series {
    rig: Rig,
    handle: TaskHandle,
    runs: Receiver<SystemTime>,
}

impl Series {
    fn new(text: &str) -> Self {
        Self::with(text, |_| {})
    }

    fn with(text: &str, mut task: impl FnMut(&mut Run) + Send + 'static) -> Self {
        let (rig, (log, runs)) = (Rig::new(), unbounded());
        rig.clock.set_system_time(at(START));
        let clock = rig.clock.clone();
        let handle = rig.wheel.cron(cron(text), move |run| {
            log.send(clock.system_time()).unwrap();
            task(run);
        });
        Self { handle: handle.unwrap(), rig, runs }
    }

    fn step_to(&self, time: &str) {
        self.rig.clock.set_system_time(at(time));
        self.rig.settle();
    }

    #[track_caller]
    fn expect(&self, within: Duration, runs: &[&str]) {
        self.rig.clock.advance(within);
        let expected: Vec<_> = runs.iter().map(|time| at(time)).collect();
        assert_eq!(self.runs.try_iter().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn it_runs_on_its_calendar_under_one_handle() {
    let series = Series::new("TZ=Europe/Berlin 30 2 28 3,10 *");
    let wait = at("2027-03-28T03:00+02").duration_since(at(START)).unwrap();
    assert_eq!(series.handle.deadline(), Some(series.rig.wheel.now() + wait));
    series.expect(HOUR * 24 * 365, &["2027-03-28T03:00+02", "2027-10-28T02:30+02"]);
    assert_eq!((series.rig.wheel.pending(), series.rig.wheel.stats().completed), (1, 2));
    assert!(series.handle.cancel());
    series.expect(HOUR * 24 * 365, &[]);
    assert!(series.runs.recv().is_err(), "the closure is dropped");
}

#[test]
fn a_step_forward_gives_one_run_for_all_that_were_missed() {
    let series = Series::new("*/5 * * * * *");
    series.step_to("2027-01-01T13:00:01Z");
    series.expect(secs(5), &["2027-01-01T13:00:01Z", "2027-01-01T13:00:05Z"]);
}

#[test]
fn after_a_step_back_no_slot_runs_twice() {
    let series = Series::new("*/5 * * * * *");
    series.expect(secs(10), &["2027-01-01T12:00:05Z", "2027-01-01T12:00:10Z"]);
    series.step_to("2027-01-01T11:00:10Z");
    series.expect(HOUR + secs(5), &["2027-01-01T12:00:15Z"]);
}

#[test]
fn a_correction_during_the_wait_is_followed() {
    for corrected in ["2027-01-01T13:10Z", "2027-01-01T12:50Z", "2027-01-01T12:59:59.95Z"] {
        let series = Series::with("30 2 * * *", |run| assert_eq!(run.number(), 1));
        series.expect(HOUR, &[]);
        series.step_to(corrected);
        series.expect(HOUR * 24, &["2027-01-02T02:30Z"]);
        assert!(series.rig.panics.is_empty());
    }
}

#[test]
fn a_step_back_opens_slots_that_have_not_run() {
    let series = Series::new("30 * * * *");
    series.step_to("2027-01-01T09:00Z");
    series.expect(HOUR, &["2027-01-01T09:30Z"]);
}

#[test]
fn a_clock_that_was_years_ahead_does_not_stop_the_series() {
    let series = Series::new("@hourly");
    series.step_to("2099-01-01T00:10Z");
    series.step_to(START);
    series.expect(HOUR, &["2099-01-01T00:10Z", "2027-01-01T13:00Z"]);
}

#[test]
fn a_stall_gives_one_run() {
    let series = Series::new("@hourly");
    series.rig.clock.jump(HOUR * 5 + secs(60));
    series.expect(HOUR, &["2027-01-01T17:01Z", "2027-01-01T18:00Z"]);
}

#[test]
fn a_run_may_panic_name_a_delay_or_stop() {
    let series = Series::with("@hourly", |run| match run.number() {
        1 => panic!("no database"),
        2 => run.next_after(secs(60)),
        3 => {}
        _ => run.stop(),
    });
    let runs = ["2027-01-01T13:00Z", "2027-01-01T14:00Z", "2027-01-01T14:01Z", "2027-01-01T15:00Z"];
    series.expect(HOUR * 9, &runs);
    assert_eq!((series.rig.panics.len(), series.rig.wheel.pending()), (1, 0));
}

#[test]
fn a_reset_moves_one_run() {
    let series = Series::new("@hourly");
    assert!(series.handle.reset(secs(60)));
    series.expect(HOUR * 2, &["2027-01-01T12:01Z", "2027-01-01T14:00Z"]);
}

#[test]
fn it_is_refused_with_no_time_to_come_or_after_a_shutdown() {
    let Series { rig, .. } = Series::new("@yearly");
    assert_eq!(rig.wheel.shutdown_with_grace(HOUR).discarded, 1);
    assert_eq!(rig.wheel.cron(cron("@daily"), |_| {}).unwrap_err(), ScheduleError::ShutDown);
    rig.clock.set_system_time(at("6000-01-01T00:00Z"));
    assert_eq!(rig.wheel.cron(cron("@daily"), |_| {}).unwrap_err(), ScheduleError::ZeroRuns);
}

#[test]
fn on_the_real_clock_no_run_is_early() {
    let (wheel, (log, runs)) = (Wheel::new(), unbounded());
    let second = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let start = second();
    let handle = wheel.cron(cron("* * * * * *"), move |_| _ = log.send(second())).unwrap();
    let first = wait(&runs);
    assert!(start < first && first < wait(&runs));
    assert!(handle.cancel());
}
