use std::error::Error;
use std::fmt::Debug;
use std::thread;
use std::time::Duration;

use crossbeam_channel::unbounded;
use tickwheel::*;

use crate::rig::{HOUR, ms, wait};

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let cases = [
        (Wheel::builder().tick(Duration::ZERO), "tick is zero"),
        (Wheel::builder().tick(Duration::from_nanos(999)), "the least is 1 µs"),
        (Wheel::builder().tick(Duration::MAX), "the most is a day"),
        (Wheel::builder().workers(0), "workers is zero"),
        (Wheel::builder().workers(4_097), "too many workers"),
        (Wheel::builder().max_pending(0), "max_pending is zero"),
        (Wheel::builder().thread_name("a\0b"), "NUL"),
    ];
    for (builder, cause) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Wheel::builder().tick(24 * HOUR).build().is_ok());
}

#[test]
fn workers_bear_the_given_name() {
    let (wheel, (send, name)) =
        (Wheel::builder().workers(1).thread_name("orders").build().unwrap(), unbounded());
    wheel.schedule(ms(0), move || send.send(thread::current()).unwrap()).unwrap();
    assert_eq!(wait(&name).name(), Some("orders-0"));
}

/// These are promises, which a private change could break unnoticed.
const _: fn() = || {
    fn shareable<T: Send + Sync + Unpin + Debug + 'static>() {}
    fn error<T: Error + Send + Sync + 'static>() {}
    shareable::<(Wheel, WheelBuilder, TaskHandle, TaskGuard, ManualClock, Job, Stats, Backoff)>();
    shareable::<(Sleep, Interval, Timeout<Sleep>, RawWheel<u8>, Key, Repeat, ShutdownReport)>();
    (error::<BuildError>(), error::<ScheduleError>(), error::<BackoffError>(), error::<Elapsed>()).0
};

#[cfg(target_os = "linux")]
mod threads {
    use std::process::Command;
    use std::{env, fs};

    use super::*;
    use crate::rig::wait_until;

    fn count(name: &str) -> usize {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
        names.filter(|found| found.starts_with(name)).count()
    }

    #[test]
    fn the_ticker_ends_with_the_last_clone_and_the_last_sleep() {
        let wheel = Wheel::builder().workers(3).thread_name("counted").build().unwrap();
        let (sleep, _handle) = (wheel.sleep(HOUR), wheel.schedule(HOUR, || {}));
        wait_until(|| count("counted") == 4);
        drop(wheel);
        wait_until(|| count("counted") == 1);
        drop(sleep);
        wait_until(|| count("counted") == 0);
    }

    /// It runs itself again, in an address space too small for all the stacks.
    #[test]
    fn a_failed_spawn_leaves_no_thread_behind() {
        if env::var_os("RUST_MIN_STACK").is_none_or(|size| size != "268435456") {
            let output = Command::new("sh")
                .args(["-c", r#"ulimit -v 2000000 && exec "$0" a_failed_spawn"#])
                .arg(env::current_exe().unwrap())
                .envs([("RUST_MIN_STACK", "268435456"), ("MALLOC_ARENA_MAX", "1")])
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            return assert!(report.contains("ok. 1 passed"), "{report}");
        }
        let error = Wheel::builder().workers(64).thread_name("doomed").build().unwrap_err();
        assert!(error.to_string().starts_with("could not spawn a thread: "));
        wait_until(|| count("doomed") == 0);
        assert!(Wheel::builder().workers(2).build().is_ok(), "their stacks are free again");
    }
}
