//! The whole comparison: every run of every peer in a process of its own.
//!
//! `cargo bench --bench compare` prints a table. Words after `--` pick cases by their `workload/peer`
//! name. A run that has every case of `docs/chart.svg` redraws it. See `netty.rs` for the one optional
//! peer.

mod chart;
mod netty;
mod report;
#[path = "../suite/mod.rs"]
mod suite;

use std::error::Error;
use std::process::{self, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use netty::Netty;
use report::{Figure, Row};
use suite::schedulers::{HashWheelThread, Kestrel, Scheduler, ThreadPool, Tickwheel, Tokio};
use suite::structures::{HashWheel, Nexus, Raw, Structure, TokioUtil, Tree};
use suite::{Entrant, OURS, Unit, Workload};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let mut workloads: Vec<_> = suite::workloads().into_iter().chain(memory_workloads()).collect();
    // The chart's come first, so that a run which is cut short still draws it.
    workloads.sort_by_key(|workload| !chart::PANELS.contains(&workload.id));
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--measure", id, name] => {
            let entrants =
                workloads.iter().filter(|workload| workload.id == id).flat_map(|w| &w.entrants);
            let entrant = entrants.into_iter().find(|entrant| entrant.name == name);
            println!("{}", (entrant.ok_or("no such case")?.measure)());
            process::exit(0)
        }
        [ref filters @ .., "--bench"] => compare(&workloads, filters),
        // `cargo test --all-targets` starts it with no arguments.
        _ => Ok(()),
    }
}

fn compare(workloads: &[Workload], filters: &[&str]) -> Result<()> {
    let (netty, mut rows) = (Netty::compile()?, Vec::new());
    for workload in workloads {
        let mut commands = commands(workload, netty.as_ref())?;
        commands.retain(|(name, _)| {
            let case = format!("{}/{name}", workload.id);
            filters.is_empty() || filters.iter().any(|filter| case.contains(filter))
        });
        let (mut results, start) = (vec![Vec::new(); commands.len()], Instant::now());
        // They take turns, so that a slow spell of the machine falls on all.
        for _ in 0..workload.runs {
            for ((name, command), runs) in commands.iter_mut().zip(&mut results) {
                let output = command.stderr(Stdio::inherit()).output()?;
                let figure = String::from_utf8(output.stdout)?.trim().parse();
                runs.push(figure.map_err(|_| format!("{}/{name} failed", workload.id))?);
            }
        }
        let figures = commands.iter().zip(results).map(|((name, _), runs)| Figure::new(name, runs));
        let row = Row { workload, figures: figures.collect() };
        if !row.figures.is_empty() {
            println!("{row}  took {:.1?}\n", start.elapsed());
            rows.push(row);
            if let Some(chart) = chart::draw(&rows) {
                fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/chart.svg"), chart)?;
            }
        }
    }
    Ok(())
}

/// For each entrant, a command that takes one measurement and prints it.
fn commands(workload: &Workload, netty: Option<&Netty>) -> Result<Vec<(&'static str, Command)>> {
    let mut commands = Vec::new();
    for entrant in &workload.entrants {
        let mut command = Command::new(env::current_exe()?);
        if memory_workloads().iter().any(|counted| counted.id == workload.id) {
            command = Command::new(env!("CARGO"));
            command.args(["bench", "--quiet", "--bench", "heap", "--"]);
        }
        command.args(["--measure", workload.id, entrant.name]);
        commands.push((entrant.name, command));
    }
    let netty = netty.filter(|_| netty::WORKLOADS.contains(&workload.id));
    commands.extend(netty.map(|netty| (netty::NAME, netty.command(workload.id))));
    Ok(commands)
}

/// These are measured by the `heap` program.
fn memory_workloads() -> [Workload; 5] {
    let workload = |id, title, unit, names: &[&'static str]| Workload {
        id,
        title,
        unit,
        runs: 1,
        entrants: names.iter().map(|name| Entrant { name, measure: || unreachable!() }).collect(),
    };
    let structures = [Raw::NAME, Nexus::NAME, TokioUtil::NAME, HashWheel::NAME, Tree::NAME];
    let schedulers =
        [Tickwheel::NAME, ThreadPool::NAME, Tokio::NAME, HashWheelThread::NAME, Kestrel::NAME];
    let left = |id, title| workload(id, title, Unit::Megabytes, &[OURS]);
    [
        workload("raw-memory", "RawWheel: memory per timer", Unit::Bytes, &structures),
        workload("task-memory", "Heap per pending task", Unit::Bytes, &schedulers),
        left("survivors-tasks", "Heap left by 0.1% of 10M tasks"),
        left("survivors-raw", "RawWheel: heap left by 0.1% of 10M, once shrunk"),
        left("survivors-map", "DelayMap: heap left by 0.1% of 10M, once shrunk"),
    ]
}
