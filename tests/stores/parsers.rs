//! Random text and values through what reads cursors, ids, headers and recurrences.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use testkit::{message, take};
use tickwheel::Missed;
use tickwheel::queue::{Cursor, MessageId, Recurrence};

use super::*;

testkit::on_stored_queues!(any_headers_and_any_recurrence_are_read_back);

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases, ..Default::default() }
}

/// Short numbers, those around each limit, and some that are none.
const NUMBER: &str =
    "[0-9]{1,3}|429496729[56]|900719925474099[23]|922337203685477580[78]|[0-9 _+é-]{0,4}";

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_text_is_refused_or_an_id_that_parses_back(serial in NUMBER, slot in NUMBER) {
        for text in [format!("{serial}-{slot}"), serial] {
            if let Ok(id) = text.parse::<MessageId>() {
                prop_assert_eq!(id.to_string().parse(), Ok(id));
            }
        }
    }

    #[test]
    fn any_text_is_refused_or_a_cursor_that_parses_back(rank in NUMBER, id in NUMBER) {
        let parsed = format!("{rank}_{id}").parse::<Cursor>();
        if let Ok(rank) = rank.parse::<u64>() {
            prop_assert_eq!(parsed.is_ok(), rank <= 1 << 53 && id.parse::<MessageId>().is_ok());
        }
        if let Ok(cursor) = parsed {
            prop_assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
    }
}

fn recurrences() -> impl Strategy<Value = Recurrence> {
    let span = || {
        (any::<u64>(), 0..64, 1..1_000_000_000_u32)
            .prop_map(|(secs, shift, nanos)| Duration::new(secs >> shift, nanos))
    };
    let missed = prop::sample::select(&[Missed::Skip, Missed::Burst, Missed::Delay]);
    (span(), prop::option::of(span()), prop::option::of(1..=u64::MAX), missed).prop_map(
        |(period, first, times, missed)| {
            let every = Recurrence::every(period).missed(missed);
            let every = first.into_iter().fold(every, Recurrence::first_after);
            times.into_iter().fold(every, Recurrence::times)
        },
    )
}

fn any_headers_and_any_recurrence_are_read_back(site: &Site) {
    let queue = queue(site);
    // Digits and colons are what the stored form of headers is made of.
    let headers = prop::collection::btree_map("[0-9:é\0]{1,4}", "[0-9:;秒\0 ]{0,12}", 0..5);
    let result = TestRunner::new(seeded(40)).run(&(headers, recurrences()), |(headers, every)| {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value)));
        queue
            .send(headers.iter().fold(message("x"), |it, (name, value)| it.header(name, value)))?;
        let delivery = take(&queue);
        prop_assert_eq!(Vec::from_iter(delivery.headers()), headers);
        delivery.ack()?;

        queue.recur("k", "x".into(), every.clone())?;
        prop_assert_eq!(queue.get_key("k")?.unwrap().recurrence(), Some(every));
        Ok(())
    });
    result.unwrap();
}

#[cfg(feature = "sqlite")]
#[test]
fn a_row_with_a_negative_id_is_an_error_and_no_endless_loop() {
    let (site, folder) = (Site::memory(), tempfile::tempdir().unwrap());
    let path = folder.path().join("q.db");
    let queue = site.builder().time_to_live(SECOND).open_sqlite(&path, "q").unwrap();
    queue.send(message("x")).unwrap();
    rusqlite::Connection::open(path).unwrap().execute("UPDATE messages SET id = -1", []).unwrap();
    site.clock.advance(SECOND);
    let error = testkit::spawn(move || queue.stats())().unwrap_err();
    assert!(error.to_string().contains("-1"), "{error}");
}
