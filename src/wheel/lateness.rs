use std::fmt;
use std::time::Duration;

/// Each doubling is cut into 2^3 bins.
const BIN_BITS: u32 = 3;

/// A summary of how late tasks started, since the wheel was built.
///
/// Lateness is counted from the due tick, so it leaves out the rounding of a deadline up to that
/// tick. While no task has started, every figure is zero. When a worker has run hundreds of tasks
/// without a break, it reads the clock only for every sixteenth, and those between are taken to start
/// at that reading. A slow task among them is then missed.
///
/// ```
/// # let wheel = tickwheel::Wheel::new();
/// let lateness = wheel.stats().lateness;
/// println!("p99 {:?}, worst {:?}", lateness.percentile(99.0), lateness.max());
/// ```
#[derive(Clone, Default)]
pub struct Lateness {
    /// A histogram of nanoseconds, as long as the worst value needs.
    bins: Vec<u64>,
    total_nanos: u128,
    max_nanos: u64,
}

impl Lateness {
    /// The number of runs summed up.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.bins.iter().sum()
    }

    /// The mean lateness.
    #[must_use]
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.total_nanos / u128::from(self.count().max(1))) as u64)
    }

    /// The worst lateness.
    #[must_use]
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max_nanos)
    }

    /// The lateness that `percent` of the runs, from 0 to 100, did not exceed. It is rounded up, by
    /// at most an eighth.
    #[must_use]
    pub fn percentile(&self, percent: f64) -> Duration {
        let rank = ((self.count() as f64 * percent / 100.0).ceil() as u64).max(1);
        let mut seen = 0;
        let bin = self.bins.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        Duration::from_nanos(bin.map_or(u64::MAX, top_of_bin).min(self.max_nanos))
    }

    /// Adds `count` runs that were equally late.
    pub(super) fn record(&mut self, nanos: u128, count: u64) {
        let nanos = u64::try_from(nanos).unwrap_or(u64::MAX);
        self.total_nanos += u128::from(nanos) * u128::from(count);
        self.max_nanos = self.max_nanos.max(nanos);
        *self.bin_mut(bin_of(nanos)) += count;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.total_nanos += other.total_nanos;
        self.max_nanos = self.max_nanos.max(other.max_nanos);
        for (bin, count) in other.bins.iter().enumerate().rev() {
            *self.bin_mut(bin) += count;
        }
    }

    #[inline]
    fn bin_mut(&mut self, bin: usize) -> &mut u64 {
        if bin >= self.bins.len() {
            self.bins.resize(bin + 1, 0);
        }
        &mut self.bins[bin]
    }
}

/// Like a small float: an exponent, then the leading bits.
#[inline]
fn bin_of(nanos: u64) -> usize {
    let dropped = (nanos | 1).ilog2().saturating_sub(BIN_BITS);
    ((u64::from(dropped) << BIN_BITS) + (nanos >> dropped)) as usize
}

fn top_of_bin(bin: usize) -> u64 {
    let dropped = (bin as u64 >> BIN_BITS).saturating_sub(1);
    let leading = bin as u64 - (dropped << BIN_BITS);
    (leading << dropped) + ((1 << dropped) - 1)
}

impl fmt::Debug for Lateness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lateness")
            .field("count", &self.count())
            .field("p50", &self.percentile(50.0))
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_overstates_by_at_most_an_eighth() {
        let edges = (4..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for nanos in (0..5_000).chain(edges).chain([u64::MAX]) {
            let top = top_of_bin(bin_of(nanos));
            assert!(top >= nanos && top - nanos <= nanos / 8, "{nanos} gave {top}");
        }
    }

    #[test]
    fn two_summaries_add_up() {
        let (mut odd, mut even) = (Lateness::default(), Lateness::default());
        assert_eq!([odd.mean(), odd.max(), odd.percentile(50.0)], [Duration::ZERO; 3]);
        for nanos in (1..10).step_by(2) {
            odd.record(nanos, 1);
            even.record(nanos + 1, 1);
        }
        odd.add(&even);
        assert_eq!((odd.count(), odd.mean().as_nanos(), odd.max().as_nanos()), (10, 5, 10));
        let percentiles =
            [-1.0, 0.0, 50.0, 51.0, 100.0, 200.0].map(|p| odd.percentile(p).as_nanos());
        assert_eq!(percentiles, [1, 1, 5, 6, 10, 10]);
    }
}
