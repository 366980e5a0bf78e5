use std::time::Duration;

use proptest::prelude::*;
use tickwheel::{Backoff, BackoffError};

use crate::model::seeded;
use crate::rig::{HOUR, ms};

fn total_secs(backoff: &Backoff) -> u64 {
    (1..).map_while(|attempt| backoff.delay_after(attempt)).sum::<Duration>().as_secs()
}

#[test]
fn the_well_known_ladders_add_up() {
    let levels = Backoff::rocketmq();
    assert_eq!(levels.to_string(), "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h");
    let retries = Backoff::ladder((3..=18).map(|level| levels.level(level).unwrap()));
    assert_eq!((retries.attempts(), total_secs(&retries)), (17, 4 * 3_600 + 45 * 60 + 40));
    let wechat = "15s/15s/30s/3m/10m/20m/30m/30m/30m/60m/3h/3h/3h/6h/6h".parse().unwrap();
    assert_eq!(total_secs(&wechat), 24 * 3_600 + 4 * 60);
}

#[test]
fn a_level_out_of_range_is_refused() {
    for level in [0, 19, u32::MAX] {
        let error = Backoff::rocketmq().level(level).unwrap_err().to_string();
        assert_eq!(error, format!("there is no level {level}: the 18 levels are numbered from 1"));
    }
}

#[test]
fn typed_variants_give_the_clean_result() {
    let variants = [
        "3s,5m,2h",
        "3s, 5m, 2h,",
        "3s/5m/2h",
        "3s、5m、2h",
        "3s，5m；2h",
        "  3s   5m\t2h\r\n",
        "3s\u{a0}5m\u{3000}2h",
        "3S 5MIN 2H",
        "3 s 5 m 2 h",
        "3 Seconds; 5 minutes; 2 hours",
        "3000ms 4m60s 1.5h30m",
        "3秒、5分钟、2小时",
        "3s 5m, 2h",
    ];
    for text in variants {
        assert_eq!(
            text.parse::<Backoff>().map(|ladder| ladder.to_string()).as_deref(),
            Ok("3s 5m 2h"),
            "{text}"
        );
    }
    assert_eq!(" None ".parse::<Backoff>().unwrap().attempts(), 1);
    assert_eq!("1h 30m .5s 0s".parse::<Backoff>().unwrap().to_string(), "1h 30m 500ms 0s");
}

#[test]
fn what_could_be_misread_is_an_error_that_names_the_step() {
    let cases = [
        ("1s 5M", "step 2 of the ladder, `5M`, could be minutes or months"),
        ("1s 5 M", "`5 M`, could be minutes or months"),
        ("1s 30 1m", "step 2 of the ladder, `30`, has no unit"),
        ("1,5s", "step 1 of the ladder, `1`, has no unit"),
        ("1m30", "`1m30`, has no unit"),
        ("5s 3months", "`3months`, has an unknown unit"),
        ("-5s", "`-5s`, is not a number"),
        ("1.2.3s", "is not a number"),
        ("5s soon", "`soon`, is not a number"),
        ("1s5s10s", "looks like several steps"),
        ("1m, 1h 30m", "step 3 of the ladder, `30m`, could be part of the step before"),
        ("1 hour 30 minutes", "`30 minutes`, could be part of the step before"),
        ("1h 30m\n2h 30m", "step 2 of the ladder, `30m`, could be part"),
        ("999999999999999999999d", "is too long"),
        ("9999999999999999999999999999999999999999999s", "is too long"),
        (" , ", "the ladder is empty"),
    ];
    for (text, expected) in cases {
        let error = text.parse::<Backoff>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn exponential_waits_stop_at_the_cap_without_overflow() {
    let backoff = Backoff::exponential(ms(100), HOUR, u32::MAX).unwrap();
    let waits =
        [1, 2, 16, 17, 200, u32::MAX - 1].map(|attempt| backoff.delay_after(attempt).unwrap());
    assert_eq!(waits, [ms(100), ms(200), ms(100 << 15), HOUR, HOUR, HOUR]);
    assert_eq!([backoff.delay_after(0), backoff.delay_after(u32::MAX)], [None; 2]);
    let described = Backoff::exponential(HOUR, HOUR, 3).unwrap().jitter(0.5).unwrap();
    assert_eq!(described.to_string(), "doubling from 1h to 1h, 3 attempts (jitter 0.5)");
}

#[test]
fn senseless_settings_are_refused() {
    assert_eq!(Backoff::exponential(ms(0), HOUR, 3), Err(BackoffError::ZeroFirstDelay));
    assert_eq!(Backoff::exponential(HOUR, ms(1), 3), Err(BackoffError::CapBelowFirstDelay));
    assert_eq!(Backoff::exponential(ms(1), HOUR, 0), Err(BackoffError::ZeroAttempts));
    for fraction in [-0.1, 1.1, f64::NAN] {
        assert_eq!(Backoff::rocketmq().jitter(fraction), Err(BackoffError::JitterOutOfRange));
    }
}

#[test]
fn jitter_spreads_waits_over_its_whole_range() {
    fastrand::seed(1);
    let backoff = Backoff::ladder([ms(1_000), Duration::MAX]).jitter(0.25).unwrap();
    let waits: Vec<_> = (0..1_000).map(|_| backoff.delay_after(1).unwrap()).collect();
    assert!((ms(750)..ms(760)).contains(waits.iter().min().unwrap()));
    assert!((ms(990)..=ms(1_000)).contains(waits.iter().max().unwrap()));
    assert!(backoff.delay_after(2) > Some(Duration::MAX / 2));
    assert_eq!(backoff.level(1), Ok(ms(1_000)));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_printed_ladder_parses_back(steps in prop::collection::vec((any::<u64>(), 0..64_u32, 0..3_u32), 0..6)) {
        let steps = steps.into_iter().map(|(secs, shift, nanos)| Duration::new(secs >> shift, nanos * 499_999_999));
        let ladder = Backoff::ladder(steps);
        prop_assert_eq!(ladder.to_string().parse(), Ok(ladder));
    }

    #[test]
    fn any_text_is_a_ladder_or_an_error(text in "[0-9smhdM.,/ 、µ秒-]{0,12}") {
        match text.parse::<Backoff>() {
            Ok(ladder) => prop_assert!(ladder.attempts() > 1),
            Err(error) => prop_assert!(error.to_string().contains("ladder")),
        }
    }
}
