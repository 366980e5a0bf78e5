//! The timed workloads under criterion, for following one of them while changing the code:
//! `cargo bench --bench criterion -- churn-1/tickwheel`.

#[expect(dead_code, reason = "only `compare` runs and reports all of the workloads")]
mod suite;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use suite::Unit;

const WORKLOADS: [&str; 8] = [
    "raw-insert",
    "raw-cancel",
    "raw-lifecycle",
    "raw-pause",
    "churn-1",
    "churn-2",
    "burst",
    "lateness",
];

fn workloads(criterion: &mut Criterion) {
    for workload in suite::workloads().iter().filter(|workload| WORKLOADS.contains(&workload.id)) {
        let mut group = criterion.benchmark_group(workload.id);
        // One iteration is a whole run of a million timers, so ten are plenty.
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        group.warm_up_time(Duration::from_millis(1)).measurement_time(Duration::from_millis(1));
        // A figure in nanoseconds per timer is reported as the time for all million.
        let seconds = if workload.unit == Unit::Micros { 1e-6 } else { 1e-3 };
        for entrant in &workload.entrants {
            let run = |_| Duration::from_secs_f64((entrant.measure)() * seconds);
            group.bench_function(entrant.name, |bencher| {
                bencher.iter_custom(|runs| (0..runs).map(run).sum())
            });
        }
    }
}

criterion_group!(benches, workloads);
criterion_main!(benches);
