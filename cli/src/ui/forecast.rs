//! When a queue's delayed messages fall due, at a cost that does not grow with the queue.
//!
//! A small queue is read whole. In a large one each span is read from its start, up to a sample. If there
//! is more, the sample's density gives an estimate, and the estimates are fitted to the queue's count.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tickwheel::queue::QueueError;

use crate::store::Queue;

/// Up to this many delayed messages are all read.
const EXACT: u64 = 5000;
const SAMPLE: usize = 200;

/// A listing comes with its payloads. Past this many bytes of them, samples shrink, and past eight
/// times as many, the chart ends.
const MAX_BYTES: usize = 8 << 20;
const LEAST_SAMPLE: usize = 4;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const DAY: u64 = 86_400;

/// How far a chart looks ahead: in seconds, and in bars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Horizon(u64, u32);

impl Horizon {
    pub const ALL: [Self; 6] = [
        Self(2 * MINUTE, 40),
        Self(10 * MINUTE, 40),
        Self(HOUR, 60),
        Self(DAY, 48),
        Self(8 * DAY, 48),
        Self(60 * DAY, 60),
    ];

    pub fn span(self) -> Duration {
        Duration::from_secs(self.0)
    }

    pub fn bar(self) -> Duration {
        self.span() / self.1
    }

    /// The nearest that leaves out few messages.
    fn fitting(queue: &Queue, delayed: u64, now: SystemTime) -> Result<Self, QueueError> {
        let [near @ .., farthest] = Self::ALL;
        let few = (delayed / 10).min(100) as usize;
        for horizon in near {
            let end = empty_bars(now, horizon)[horizon.1 as usize].start;
            let beyond = queue.list_from(end, few + 1)?;
            if beyond.next.is_none() && beyond.items.len() <= few {
                return Ok(horizon);
            }
        }
        Ok(farthest)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub start: SystemTime,
    pub end: SystemTime,
    pub count: u64,
    pub is_estimate: bool,
}

#[derive(Clone)]
pub struct Forecast {
    pub horizon: Horizon,
    pub bars: Vec<Bar>,
    /// All beyond the horizon.
    pub later: u64,
    pub is_estimate: bool,
    /// Messages that no sample accounts for, as of a burst in the middle of a bar.
    pub unplaced: u64,
    /// The time from which nothing was read.
    pub unread: Option<SystemTime>,
}

impl Forecast {
    pub fn read(queue: &Queue, delayed: u64, horizon: Option<Horizon>) -> Result<Self, QueueError> {
        let now = SystemTime::now();
        let horizon = horizon.map_or_else(|| Horizon::fitting(queue, delayed, now), Ok)?;
        let mut bars = empty_bars(now, horizon);
        let read = fill(queue, &mut bars, if delayed <= EXACT { EXACT as usize } else { SAMPLE })?;
        let unread = bars.get(read.len()).map(|bar| bar.start);
        let unplaced = fit(&mut bars, &read, delayed, unread.is_none());
        let is_estimate = bars.iter().any(|bar| bar.is_estimate);
        let later = bars.drain(horizon.1 as usize..).map(|bar| bar.count).sum();
        Ok(Self { horizon, bars, later, is_estimate, unplaced, unread })
    }
}

/// They start at round times, where bursts tend to be. Ever wider ones follow the horizon, to the end of time.
fn empty_bars(now: SystemTime, horizon: Horizon) -> Vec<Bar> {
    let (seconds, width) =
        (now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(), horizon.bar());
    let first = UNIX_EPOCH + Duration::from_secs(seconds - seconds % width.as_secs());
    let near = (1..=horizon.1).map(|bar| first + width * bar);
    let far = [4, 16, 256].map(|times| first + horizon.span() * times);
    let never = UNIX_EPOCH + Duration::from_secs(9000 * 365 * DAY);
    let mut start = now;
    let bar =
        |end| Bar { start: std::mem::replace(&mut start, end), end, count: 0, is_estimate: false };
    near.chain(far).chain([never]).map(bar).collect()
}

/// Counts up to `sample` in each bar, and estimates the rest. Returns how many it has read of each that
/// it came to.
fn fill(queue: &Queue, bars: &mut [Bar], mut sample: usize) -> Result<Vec<u64>, QueueError> {
    let (mut read, mut bytes, mut size) = (vec![0; bars.len()], 0, LEAST_SAMPLE);
    let mut page = queue.list_from(bars[0].start, size)?;
    let mut at = 0;
    loop {
        let mut last = bars[at].start;
        for message in &page.items {
            last = message.due();
            at = bars.partition_point(|bar| bar.end <= last).min(bars.len() - 1);
            read[at] += 1;
            bars[at].count += 1;
            bytes += message.payload().map_or(0, Vec::len);
        }
        if page.next.is_none() {
            return Ok(read);
        }
        let typical = bytes / read.iter().sum::<u64>().max(1) as usize;
        if bytes > MAX_BYTES {
            sample = LEAST_SAMPLE;
        }
        size = (MAX_BYTES / bars.len() / typical.max(1)).clamp(LEAST_SAMPLE, sample);
        if (read[at] as usize) < sample && bytes <= 8 * MAX_BYTES {
            page = queue.list(page.next, size)?;
            continue;
        }
        let bar = &mut bars[at];
        let since_start = |time: SystemTime| time.duration_since(bar.start).unwrap_or_default();
        let share = since_start(last).as_secs_f64().max(1e-9) / since_start(bar.end).as_secs_f64();
        (bar.count, bar.is_estimate) = ((bar.count as f64 / share.min(1.0)).min(1e15) as u64, true);
        at += 1;
        let Some(next) = bars.get(at).filter(|_| bytes <= 8 * MAX_BYTES) else {
            read.truncate(at);
            return Ok(read);
        };
        page = queue.list_from(next.start, size)?;
    }
}

/// Brings the estimates into line with the `total`, and returns how many it cannot place.
fn fit(bars: &mut [Bar], read: &[u64], total: u64, is_whole: bool) -> u64 {
    let counted: u64 = bars.iter().filter(|bar| !bar.is_estimate).map(|bar| bar.count).sum();
    let mut rough = Vec::from_iter(bars.iter_mut().zip(read).filter(|(bar, _)| bar.is_estimate));
    let (mut left, mut unfitted) = (total.saturating_sub(counted), rough.len() as u64);
    // A sample from a burst gives a huge estimate, so it is the greatest that must yield.
    rough.sort_by_key(|(bar, _)| bar.count);
    let is_alone = is_whole && rough.len() == 1;
    for (bar, read) in &mut rough {
        bar.count = if is_alone { left } else { bar.count.min(left / unfitted) }.max(**read);
        (left, unfitted) = (left.saturating_sub(bar.count), unfitted - 1);
    }
    // Less than this is the samples' noise.
    if is_whole && !rough.is_empty() && left > total / 10 { left } else { 0 }
}

#[cfg(test)]
mod tests {
    use tickwheel::Wheel;
    use tickwheel::queue::{Message, Store};

    use super::*;

    /// The hour's chart of messages at these milliseconds after the start of a bar that is two minutes off.
    fn chart(times: impl Iterator<Item = u64>) -> (Forecast, usize) {
        let queue = Queue::builder(Wheel::global()).open(&Store::memory(), "orders").unwrap();
        let start = empty_bars(SystemTime::now(), Horizon(HOUR, 60))[2].start;
        let messages =
            times.map(|time| Message::new(vec![]).at(start + Duration::from_millis(time)));
        let count = queue.send_batch(messages).len() as u64;
        let forecast = Forecast::read(&queue, count, Some(Horizon(HOUR, 60))).unwrap();
        let first = forecast.bars.iter().position(|bar| bar.start == start).unwrap();
        (forecast, first)
    }

    #[test]
    fn a_small_queue_is_counted_exactly() {
        let (chart, first) = chart([0, 59_999, 60_000, 9_000_000].into_iter().cycle().take(4000));
        assert_eq!(
            [chart.bars[first].count, chart.bars[first + 1].count, chart.later],
            [2000, 1000, 1000]
        );
        assert!(!chart.is_estimate);
    }

    #[test]
    fn a_large_one_is_estimated_with_its_burst() {
        let (chart, first) = chart((0..6000).map(|n| n * 30).chain([60_000; 9000]));
        for (bar, count) in chart.bars[first..].iter().zip([2000, 11_000, 2000, 0]) {
            assert!(bar.count.abs_diff(count) <= count / 20, "{bar:?}");
            assert_eq!(bar.is_estimate, count > 0);
        }
    }

    #[test]
    fn large_payloads_end_the_chart_early() {
        let queue = Queue::builder(Wheel::global()).open(&Store::memory(), "orders").unwrap();
        for minutes in 1..=40 {
            queue
                .send(Message::new(vec![0; 4 << 20]).after(Duration::from_secs(minutes * MINUTE)))
                .unwrap();
        }
        let chart = Forecast::read(&queue, 40, Some(Horizon(HOUR, 60))).unwrap();
        let unread = chart.unread.unwrap();
        assert!(unread < SystemTime::now() + Duration::from_secs(30 * MINUTE));
        assert!(chart.bars.iter().all(|bar| bar.start < unread || bar.count == 0));
    }

    #[test]
    fn a_burst_that_no_sample_meets_is_owned_up_to() {
        let (chart, _) = chart((0..6000).map(|n| n * 30).chain([90_000; 9000]));
        assert!(chart.unplaced.abs_diff(9000) < 500, "{}", chart.unplaced);
    }
}
