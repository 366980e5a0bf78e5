//! Results as text.

use std::fmt;

use crate::suite::{OURS, Unit, Workload};

pub struct Figure {
    pub name: &'static str,
    /// Sorted.
    runs: Vec<f64>,
}

impl Figure {
    pub fn new(name: &'static str, mut runs: Vec<f64>) -> Self {
        runs.sort_by(f64::total_cmp);
        Self { name, runs }
    }

    pub fn median(&self) -> f64 {
        self.runs[self.runs.len() / 2]
    }
}

pub struct Row<'a> {
    pub workload: &'a Workload,
    pub figures: Vec<Figure>,
}

impl Row<'_> {
    pub fn unit(&self) -> &'static str {
        match self.workload.unit {
            Unit::Nanos => "ns",
            Unit::Micros => "µs",
            Unit::Millis => "ms",
            Unit::Bytes => "bytes",
            Unit::MillionsPerSec => "M/s",
        }
    }

    /// How many times better than `peer` we are.
    fn lead_over(&self, peer: &Figure) -> Option<f64> {
        let ours = self.figures.iter().find(|figure| figure.name == OURS && peer.name != OURS)?;
        let ratio = peer.median() / ours.median();
        Some(if self.workload.unit == Unit::MillionsPerSec { ratio.recip() } else { ratio })
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}), {}", self.workload.title, self.workload.id, self.unit())?;
        for figure in &self.figures {
            let range = match figure.runs[..] {
                [least, .., most] => format!("{} to {}", round(least), round(most)),
                _ => String::new(),
            };
            let lead = self.lead_over(figure).map_or(String::new(), |lead| format!("{lead:.2}x"));
            writeln!(
                f,
                "  {:22} {:>8} {range:>20} {lead:>9}",
                figure.name,
                round(figure.median())
            )?;
        }
        Ok(())
    }
}

/// To three significant digits, or to a whole number.
pub fn round(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
