//! The processor's counter, on the systems where it is known to keep time.

pub(super) use self::system::{coarse_clock, is_fit, read};

#[cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
mod system {
    use std::fs;
    use std::time::{Duration, Instant};

    use rustix::time::{ClockId, clock_gettime};

    /// Linux chooses the counter only if its rate is constant and all cores agree on it.
    const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

    /// Whether the kernel keeps time by the counter, and it makes at least one count a nanosecond.
    pub(crate) fn is_fit() -> bool {
        fs::read_to_string(CLOCK_SOURCE).is_ok_and(|source| source.trim() == "tsc")
            && (0..3).any(|_| keeps_up_with_the_clock())
    }

    /// The clock is read outside the counter, so an interruption can only make the counter look slow.
    fn keeps_up_with_the_clock() -> bool {
        let (start, first) = (Instant::now(), read());
        while start.elapsed() < Duration::from_micros(10) {}
        u128::from(read().saturating_sub(first)) >= start.elapsed().as_nanos()
    }

    #[inline]
    pub(crate) fn read() -> u64 {
        safe_arch::read_timestamp_counter()
    }

    /// A value that changes every few milliseconds, and costs little more than a load.
    #[inline]
    pub(crate) fn coarse_clock() -> u64 {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        (time.tv_sec as u64) << 30 | time.tv_nsec as u64
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(miri))))]
mod system {
    pub(crate) fn is_fit() -> bool {
        false
    }

    pub(crate) fn read() -> u64 {
        unreachable!("no counter is fit here")
    }

    pub(crate) fn coarse_clock() -> u64 {
        unreachable!("no counter is fit here")
    }
}
