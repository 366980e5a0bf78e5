//! `Wheel`, threads and all, against a sorted map.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tickwheel::{Repeat, TaskHandle};

use crate::rig::{Rig, ms};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Clone, Copy)]
struct Planned {
    id: usize,
    period: u64,
    runs_left: u64,
}

#[derive(Default)]
struct Model {
    now: u64,
    order: u64,
    tasks: BTreeMap<(u64, u64), Planned>,
    runs: Vec<(u64, u64)>,
}

impl Model {
    fn add(&mut self, due: u64, task: Planned) {
        self.order += 1;
        self.tasks.insert((due, self.order), task);
    }

    fn remove(&mut self, id: usize) -> Option<Planned> {
        let (&position, _) = self.tasks.iter().find(|(_, task)| task.id == id)?;
        self.tasks.remove(&position)
    }

    fn run_until(&mut self, end: u64) {
        while let Some(first) = self.tasks.first_entry().filter(|first| first.key().0 <= end) {
            let ((due, _), task) = first.remove_entry();
            self.now = self.now.max(due);
            self.runs.push((task.id as u64, self.now));
            if task.runs_left > 1 {
                let periods = (self.now - due).div_ceil(task.period).max(1);
                self.add(
                    due + periods * task.period,
                    Planned { runs_left: task.runs_left - 1, ..task },
                );
            }
        }
        self.now = end;
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Schedule { delay: u64, count: usize },
    Repeat { period: u64, runs: u64 },
    Cancel(usize),
    Reset(usize, u64),
    Advance(u64),
    Jump(u64),
}

fn delay() -> impl Strategy<Value = u64> {
    let near_a_span = (1..5_u32, 0..3_u64).prop_map(|(level, by)| (1 << (6 * level)) - 1 + by);
    prop_oneof![0..4_u64, 0..200_u64, 0..10_000_u64, near_a_span]
}

fn step() -> impl Strategy<Value = Step> {
    let count = prop_oneof![8 => Just(1), 1 => 30..90_usize, 1 => Just(700)];
    prop_oneof![
        4 => (delay(), count).prop_map(|(delay, count)| Step::Schedule { delay, count }),
        1 => (delay(), 1..6_u64).prop_map(|(delay, runs)| Step::Repeat { period: delay + 1, runs }),
        2 => any::<usize>().prop_map(Step::Cancel),
        2 => (any::<usize>(), delay()).prop_map(|(choice, delay)| Step::Reset(choice, delay)),
        3 => delay().prop_map(Step::Advance),
        1 => delay().prop_map(Step::Jump),
    ]
}

fn apply(step: Step, rig: &Rig, model: &mut Model, handles: &mut Vec<TaskHandle>) {
    match step {
        Step::Schedule { delay, count } => {
            for id in handles.len()..handles.len() + count {
                handles.push(rig.schedule(ms(delay), id as u64));
                model.add(model.now + delay, Planned { id, period: 0, runs_left: 1 });
            }
        }
        Step::Repeat { period, runs } => {
            let (id, repeat) = (handles.len(), Repeat::fixed_rate(ms(period)).times(runs));
            let task = rig.log.task(id as u64);
            handles.push(rig.wheel.repeat(repeat, move |_| task()).unwrap());
            model.add(model.now + period, Planned { id, period, runs_left: runs });
        }
        Step::Cancel(choice) => {
            let id = choice % handles.len();
            assert_eq!(handles[id].cancel(), model.remove(id).is_some());
        }
        Step::Reset(choice, delay) => {
            let id = choice % handles.len();
            let moved = model.remove(id).map(|task| model.add(model.now + delay, task));
            assert_eq!(handles[id].reset(ms(delay)), moved.is_some());
        }
        Step::Advance(time) => {
            rig.clock.advance(ms(time));
            model.run_until(model.now + time);
        }
        Step::Jump(time) => {
            rig.clock.jump(ms(time));
            model.now += time;
        }
    }
    rig.settle();
    model.run_until(model.now);
    assert_eq!(rig.log.take(), std::mem::take(&mut model.runs));
    assert_eq!(rig.wheel.pending(), model.tasks.len());
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn matches_a_sorted_map(level in 0..8_u32, before in 0..70_u64, steps in prop::collection::vec(step(), 1..50)) {
        let (rig, mut model, mut handles) = (Rig::new(), Model::default(), Vec::new());
        let start = [Step::Advance((1_u64 << (6 * level)).saturating_sub(before)), Step::Schedule { delay: 1, count: 1 }];
        for step in start.into_iter().chain(steps).chain([Step::Advance(1 << 30)]) {
            apply(step, &rig, &mut model, &mut handles);
        }
        prop_assert_eq!(rig.wheel.pending(), 0);
    }
}
