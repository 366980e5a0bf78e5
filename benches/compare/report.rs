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

    /// The least and the most. `None` for a single measurement.
    pub fn range(&self) -> Option<(f64, f64)> {
        match self.runs[..] {
            [least, .., most] => Some((least, most)),
            _ => None,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.range().zip(other.range()).is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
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
            Unit::Megabytes => "MB",
            Unit::MillionsPerSec => "M/s",
        }
    }

    /// How many times better than `peer` we are, with a warning if that may be noise.
    fn lead_over(&self, peer: &Figure) -> Option<String> {
        let ours = self.figures.iter().find(|figure| figure.name == OURS && peer.name != OURS)?;
        let ratio = peer.median() / ours.median();
        let lead = if self.workload.unit == Unit::MillionsPerSec { ratio.recip() } else { ratio };
        Some(format!("{lead:8.2}x{}", if ours.overlaps(peer) { "  ranges overlap" } else { "" }))
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}), {}", self.workload.title, self.workload.id, self.unit())?;
        for figure in &self.figures {
            let range =
                figure.range().map(|(least, most)| format!("{} to {}", round(least), round(most)));
            let (range, lead) =
                (range.unwrap_or_default(), self.lead_over(figure).unwrap_or_default());
            writeln!(f, "  {:22} {:>8} {range:>20} {lead}", figure.name, round(figure.median()))?;
        }
        Ok(())
    }
}

/// To three significant digits, or to a whole number.
pub fn round(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
