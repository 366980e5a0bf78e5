use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tickwheel::{Cron, CronError};

use super::{at, cron};

#[test]
fn spellings_of_one_calendar_are_equal() {
    let groups: [&[&str]; 6] = [
        &["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "0 0 * * Sunday", "@weekly", "0 0 0 ? * SUN"],
        &["@daily", " @DAILY\n", "@midnight", "0  0\t* *  *", "TZ=utc 0 0 * * *"],
        &["30 2 * * Mon-Fri", "0 30 2 ? * MON-FRI", "30 02 * * 1-5", "30 2 * * monday-friday"],
        &["*/15 * * * *", "0 0/15 * * * ?"],
        &["0 0 1,15 jan,June *", "0 0 1, 15 1, 6 *"],
        &["CRON_TZ=America/New_York @daily", "tz = america/new_york  0 0 * * *"],
    ];
    for (index, group) in groups.iter().enumerate() {
        group.iter().for_each(|text| assert_eq!(cron(text), cron(group[0])));
        groups[..index].iter().for_each(|other| assert_ne!(cron(other[0]), cron(group[0])));
    }
}

#[test]
fn it_prints_as_it_was_typed_with_its_zone() {
    fn is_plain_data(_: &(impl Clone + Eq + Send + Sync + std::fmt::Debug)) {}
    let nightly = cron(" 30  2 * * Mon-Fri");
    is_plain_data(&nightly);
    assert_eq!(nightly.to_string(), "30 2 * * Mon-Fri");
    let zoned = nightly.clone().in_zone(" america/new york ").unwrap();
    assert_eq!(zoned.to_string(), "CRON_TZ=America/New_York 30 2 * * Mon-Fri");
    assert_eq!(cron(&zoned.to_string()), zoned);
    assert_eq!(zoned.in_zone("UTC").unwrap().to_string(), nightly.to_string());
}

#[test]
fn an_error_names_its_cause() {
    let cases = [
        ("0 0 30 2 *", "day of month never comes in that month"),
        ("0 0 31 4,6 *", "day of month never comes in that month"),
        ("61 * * * *", "the minute field, `61`, must be 0 to 59"),
        ("60 * * * * *", "the second field, `60`"),
        ("0 24 * * *", "the hour field, `24`"),
        ("0 0 0 * *", "the day of month field, `0`"),
        ("0 0 1 Mon *", "the month field, `Mon`"),
        ("0 0 * * 8", "the day of week field, `8`"),
        ("0 0，12 * * *", "the hour field, `0，12`"),
        ("*/0 * * * *", "the minute field, `*/0`, has a step of zero"),
        ("*/90 * * * *", "the minute field, `*/90`, has a step longer"),
        ("0 22-2 * * *", "the hour field, `22-2`, has a range that runs backwards"),
        ("0 12 * * ? *", "the month field, `?`, has a `?`, which belongs in a day field"),
        ("0 18 ? * MON-FRI *", "the hour field, `?`, has a `?`"),
        ("0 8 1 * ? 2030", "EventBridge"),
        ("?/5 * * * *", "the minute field, `?/5`, has a `?`"),
        ("", "this has 0"),
        ("* * * *", "this has 4"),
        ("0 0 0 1 1 ? 2030", "no year: this has 7"),
        ("@reboot", "`@reboot` is not a cron shorthand"),
        ("TZ=Berlin @daily", "unknown time zone `Berlin`: did you mean `Europe/Berlin`?"),
        ("TZ=Etc/Unknown @daily", "use an IANA name"),
        ("TZ=Europe/Berlin * 2 * 3 SunL", "the zone's clocks skip that hour"),
    ];
    for (text, cause) in cases {
        let error = text.parse::<Cron>().expect_err(text).to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    assert_eq!("1,".repeat(600).parse::<Cron>(), Err(CronError::TooLong));
    assert!(matches!(cron("@daily").in_zone(""), Err(CronError::UnknownZone { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..Default::default() })]

    #[test]
    fn any_text_is_refused_or_runs_and_parses_back(
        text in r"((\*|\*|\*|[0-7]|([*?LW#/,+é-]|[0-9]{1,2}|65535|Fri|feb){1,4}) ){5,6}",
    ) {
        if let Ok(parsed) = text.parse::<Cron>() {
            let (again, start) = (cron(&parsed.to_string()), at("2027-01-01T00:00Z"));
            prop_assert!(parsed.next_after(start) > Some(start));
            prop_assert_eq!(again.next_after(start), parsed.next_after(start));
            prop_assert_eq!(again, parsed);
        }
    }
}
