use std::iter;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use tickwheel::Cron;

use super::{at, cron};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

fn runs(cron: &Cron, after: SystemTime) -> impl Iterator<Item = SystemTime> {
    iter::successors(cron.next_after(after), |&run| cron.next_after(run))
}

#[track_caller]
fn assert_runs(text: &str, after: &str, expected: &[&str]) {
    let print = |time| Timestamp::try_from(time).unwrap().to_string();
    let runs: Vec<_> = runs(&cron(text), at(after)).take(expected.len()).map(print).collect();
    assert_eq!(runs, expected.iter().map(|time| print(at(time))).collect::<Vec<_>>());
}

#[test]
fn a_time_that_is_skipped_runs_as_the_gap_ends() {
    let expected = ["2027-03-28T03:00+02", "2027-03-29T02:30+02"];
    assert_runs("TZ=Europe/Berlin 30 2 * * *", "2027-03-27T12:00Z", &expected);
    // The gap ends on a day that the expression does not name.
    assert_runs("TZ=America/Nuuk 30 23 30 * *", "2024-03-01T00:00Z", &["2024-03-31T00:00-01"]);
}

#[test]
fn a_time_that_comes_twice_runs_at_the_first() {
    let expected = ["2027-10-31T02:30+02", "2027-11-01T02:30+01"];
    assert_runs("TZ=Europe/Berlin 30 2 * * *", "2027-10-30T12:00Z", &expected);
    assert_runs("TZ=Europe/Berlin 30 2 * * *", "2027-10-31T02:10+01", &expected[1..]);
}

#[test]
fn a_rhythm_holds_in_real_time_across_both_changes() {
    for start in [at("2027-03-27T22:00Z"), at("2027-10-30T22:00Z")] {
        let expected = (1..=40).map(|run| start + Duration::from_secs(run * 15 * 60));
        assert!(runs(&cron("TZ=Europe/Berlin */15 * * * *"), start).take(40).eq(expected));
    }
}

#[test]
fn days_are_chosen_as_in_crontab() {
    let cases: [(_, &[_]); 9] = [
        ("0 0 13 * 5", &["01-08", "01-13", "01-15"]),
        ("0 0 */2 * 5", &["01-15", "01-29", "02-05"]),
        ("0 0 * * 7", &["01-03", "01-10"]),
        ("0 0 * * Sat-Sun", &["01-02", "01-03", "01-09"]),
        ("@daily", &["01-02", "01-03"]),
        ("0 0 L * *", &["01-31", "02-28"]),
        ("0 0 16W * *", &["01-15", "02-16"]),
        ("0 0 * * FriL", &["01-29", "02-26"]),
        ("0 0 * * Fri#2", &["01-08", "02-12"]),
    ];
    for (text, days) in cases {
        let expected = days.iter().map(|day| at(&format!("2027-{day}T00:00Z")));
        assert!(runs(&cron(text), at("2027-01-01T00:00Z")).take(days.len()).eq(expected), "{text}");
    }
    assert_runs("0 0 29 2 *", "2096-03-01T00:00Z", &["2104-02-29T00:00Z"]);
}

#[test]
fn a_step_from_zero_in_a_day_field_is_no_star() {
    let days = ["2030-01-08T06:00Z", "2030-01-09T06:00Z", "2030-01-12T06:00Z", "2030-01-13T06:00Z"];
    assert_runs("0 6 8 * 0/3", "2030-01-07T00:00Z", &days);
    assert_runs("0 6 8 * 0-6/3", "2030-01-07T00:00Z", &days);
    assert_runs("0 6 0/7 * Wed", "2030-01-07T00:00Z", &days[..2]);
    assert_runs("0 6 ? * 0/3", "2030-01-07T00:00Z", &days[1..]);
    assert_runs("0 6 8 * */3", "2030-01-07T00:00Z", &["2030-05-08T06:00Z"]);
    assert_ne!(cron("0 6 8 * 0/3"), cron("0 6 8 * */3"));
}

#[test]
fn spring_s_first_monday_matches_either_day_field() {
    let days = ["2030-01-07T09:00Z", "2030-01-14T09:00Z"];
    assert_runs("0 0 9 1-7 * MON", "2030-01-06T00:00Z", &["2030-01-06T09:00Z", days[0], days[1]]);
    assert_runs("0 0 9 * * Mon#1", "2030-01-06T00:00Z", &[days[0], "2030-02-04T09:00Z"]);
}

#[test]
fn seconds_come_first() {
    assert_runs("0 30 2 ? * MON-FRI", "2027-01-01T12:00Z", &["2027-01-04T02:30Z"]);
    let expected = ["2027-01-01T00:00:05Z", "2027-01-01T00:00:25Z"];
    assert_runs("5/20 * * * * *", "2027-01-01T00:00:04.999Z", &expected);
}

#[test]
fn far_times_do_not_panic() {
    assert_runs("* * * * * *", "1969-12-31T23:59:58.5Z", &["1969-12-31T23:59:59Z"]);
    for text in ["* * * * * *", "TZ=Europe/Berlin @daily"] {
        assert_eq!(cron(text).next_after(at("9999-12-30T22:00Z")), None);
        assert_eq!(cron(text).next_after(UNIX_EPOCH + Duration::from_secs(1 << 39)), None);
    }
}

/// A field's text, and the values that it stands for.
fn field(values: std::ops::Range<i8>) -> impl Strategy<Value = (String, Vec<i8>)> {
    let all: Vec<_> = values.clone().collect();
    let list = subsequence(all.clone(), 1..=all.len().min(12))
        .prop_map(|list| (list.iter().map(i8::to_string).collect::<Vec<_>>().join(","), list));
    let steps = (2..7_usize)
        .prop_map(move |step| (format!("*/{step}"), values.clone().step_by(step).collect()));
    prop_oneof![1 => Just(("*".to_owned(), all)), 1 => steps, 3 => list]
}

/// Among them: a change of half an hour, changes at midnight, and a day that was left out.
const ZONES: [&str; 8] = [
    "Europe/Berlin",
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "Africa/Casablanca",
    "Antarctica/Troll",
    "Pacific/Apia",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn next_after_agrees_with_a_search_of_each_minute(
        (minute, hour, day, weekday) in (field(0..60), field(0..24), field(1..32), field(0..7)),
        name in select(&ZONES[..]),
        change in prop_oneof![0..3_usize, 0..20_usize],
    ) {
        let cron = cron(&format!("TZ={name} {} {} {} * {}", minute.0, hour.0, day.0, weekday.0));
        let matches = |local: DateTime| {
            let on_day = day.1.contains(&local.day());
            let on_weekday = weekday.1.contains(&local.weekday().to_sunday_zero_offset());
            let needs_both = day.0.starts_with('*') || weekday.0.starts_with('*');
            minute.1.contains(&local.minute())
                && hour.1.contains(&local.hour())
                && if needs_both { on_day && on_weekday } else { on_day || on_weekday }
        };
        let is_rhythm = minute.0.starts_with('*') || hour.0.starts_with('*');

        let zone = TimeZone::get(name).unwrap();
        let change = zone.following("2011-06-01T00:00Z".parse().unwrap()).nth(change).unwrap();
        let minutes: Vec<_> = (-600..900).map(|n| change.timestamp() + MINUTE * n).collect();
        let (mut reached, mut expected) = (zone.to_datetime(minutes[0]), Vec::new());
        for &time in &minutes[1..] {
            let (local, mut newly_reached) = (zone.to_datetime(time), false);
            while reached < local {
                reached += MINUTE;
                newly_reached |= matches(reached);
            }
            if if is_rhythm { matches(local) } else { newly_reached } {
                expected.push(SystemTime::try_from(time).unwrap());
            }
        }

        let minutes: Vec<_> = minutes.iter().map(|&time| SystemTime::try_from(time).unwrap()).collect();
        let end = minutes[minutes.len() - 1];
        for &after in minutes.iter().step_by(29).chain(expected.iter().take(200)) {
            let next = expected.iter().copied().find(|&run| run > after);
            prop_assert_eq!(cron.next_after(after).filter(|&run| run <= end), next, "{}", cron);
        }
    }
}
