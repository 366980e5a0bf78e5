//! A queue's totals and lateness since the dashboard started, in bounded memory.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::health::Reading;

/// Past this many points, neighbours are merged.
const MAX_POINTS: usize = 240;

/// A rate is the mean over about this long, so that a slow queue's is not all peaks.
const WINDOW: Duration = Duration::from_secs(10);

/// Sent, acknowledged, failed and dead, in a second.
pub type PerSecond = [f64; 4];

#[derive(Clone, Copy)]
pub struct Point {
    pub time: SystemTime,
    totals: [u64; 4],
    /// The most since the point before.
    pub lateness: Duration,
}

impl Point {
    fn since(&self, earlier: &Self) -> Duration {
        self.time.duration_since(earlier.time).unwrap_or_default()
    }

    /// A total that has fallen, as after a restore, gives no rate.
    fn rates_since(&self, earlier: &Self) -> Option<PerSecond> {
        let seconds = Some(self.since(earlier).as_secs_f64()).filter(|&it| it >= 0.5)?;
        let rate = |n: usize| self.totals[n].saturating_sub(earlier.totals[n]) as f64 / seconds;
        Some(std::array::from_fn(rate))
    }
}

#[derive(Clone, Default)]
pub struct Trend {
    points: Vec<Point>,
    /// The time that a point stands for, once any were merged.
    spacing: Duration,
    recent: VecDeque<Point>,
}

impl Trend {
    pub fn add(&mut self, reading: &Reading) {
        let it = &reading.stats;
        let totals = [it.total_sent, it.total_acknowledged, it.total_failed, it.total_dead];
        self.push(Point { time: reading.time, totals, lateness: reading.lateness() });
    }

    fn push(&mut self, point: Point) {
        while self.recent.get(1).is_some_and(|second| point.since(second) >= WINDOW) {
            self.recent.pop_front();
        }
        self.recent.push_back(point);
        let merge =
            |old: &Point, new: &Point| Point { lateness: old.lateness.max(new.lateness), ..*new };
        match &mut self.points[..] {
            [.., before, last] if last.since(before) < self.spacing => *last = merge(last, &point),
            _ => self.points.push(point),
        }
        if self.points.len() > MAX_POINTS {
            let pairs =
                self.points[1..].chunks(2).map(|pair| merge(&pair[0], &pair[pair.len() - 1]));
            self.points = Vec::from_iter([self.points[0]].into_iter().chain(pairs));
            self.spacing = point.since(&self.points[0]) / (MAX_POINTS / 2) as u32;
        }
    }

    pub fn rates(&self) -> Option<PerSecond> {
        self.recent.back()?.rates_since(self.recent.front()?)
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// The rates at each point that has one before it.
    pub fn curve(&self) -> impl Iterator<Item = (SystemTime, PerSecond)> {
        self.points.iter().enumerate().filter_map(|(index, point)| {
            let start = self.points[..index].iter().rfind(|it| point.since(it) >= WINDOW);
            Some((point.time, point.rates_since(start.unwrap_or(&self.points[0]))?))
        })
    }
}

#[test]
fn a_day_fits_and_keeps_its_start_its_peak_and_its_rate() {
    let (mut trend, start) = (Trend::default(), SystemTime::UNIX_EPOCH);
    for second in (0..86_400).step_by(2) {
        let lateness = Duration::from_secs(if second == 1234 { 60 } else { 0 });
        trend.push(Point {
            time: start + Duration::from_secs(second),
            totals: [3 * second; 4],
            lateness,
        });
    }
    assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&trend.points.len()) && trend.recent.len() < 10);
    assert_eq!(trend.points[0].time, start);
    assert_eq!(trend.points.iter().map(|it| it.lateness.as_secs()).sum::<u64>(), 60);
    assert!(trend.curve().map(|(_, rates)| rates).chain(trend.rates()).all(|it| it == [3.0; 4]));
}
