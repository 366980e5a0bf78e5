use tickwheel::Backoff;

#[test]
fn a_ladder_takes_iso_8601_durations() {
    let cases = [
        ("PT5S PT1M", "5s 1m"),
        ("[PT1H, PT30M, PT0S]", "1h 30m 0s"),
        ("pt0.25s;P1DT12H/P2W", "250ms 36h 14d"),
        ("1h PT1H30M15S 10s", "1h 5415s 10s"),
    ];
    for (text, expected) in cases {
        assert_eq!(text.parse::<Backoff>().unwrap().to_string(), expected);
    }
}

#[test]
fn a_faulty_iso_duration_is_an_error_that_names_the_step() {
    let cases = [
        ("PT5S P1M", "step 2 of the ladder, `P1M`, is in months or years"),
        ("P1Y", "is in months or years"),
        ("P5S", "is not an ISO 8601 duration"),
        ("PT5", "is not an ISO 8601 duration"),
        ("PT5MS", "is not an ISO 8601 duration"),
        ("P1DT", "is not an ISO 8601 duration"),
        ("P", "is not an ISO 8601 duration"),
        ("PT5S1M", "looks like several steps"),
        ("PT-5S", "is not a number"),
        ("P999999999999999999D", "is too long"),
    ];
    for (text, expected) in cases {
        let error = text.parse::<Backoff>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
