//! An acknowledgement stores the next occurrence with its slot, where it can tell that.

use testkit::take;
use tickwheel::queue::Recurrence;

use super::callers::start;
use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_series_that_has_changed_or_fallen_behind_takes_a_second_write() {
    let (_database, queue, session) = start();
    let every = |period| Recurrence::every(period).first_after(Duration::ZERO);
    // The time to the next slot, and whether that came in the commit that counted the acknowledgement.
    let ack = |meanwhile: &dyn Fn()| {
        let held = take(&queue);
        let slot = held.slot().unwrap();
        meanwhile();
        // This keeps the changes from being folded.
        session.run(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended(tickwheel.channel('q'), 2))",
        );
        held.ack().unwrap();
        let at_once = session.run(
            "SELECT count(*) FROM tickwheel.messages JOIN tickwheel.changes USING (written) WHERE acknowledged = 1; COMMIT",
        );
        let next = queue.get_key("k").unwrap().unwrap().slot().unwrap();
        queue.revoke_key("k").unwrap();
        (next.duration_since(slot).unwrap(), at_once == "1")
    };
    let recur = |recurrence| _ = queue.recur("k", "x".into(), recurrence).unwrap();

    recur(every(HOUR));
    assert_eq!(ack(&|| {}), (HOUR, true));
    recur(every(HOUR));
    let (gap, at_once) = ack(&|| recur(Recurrence::every(5 * HOUR)));
    assert!(gap >= 5 * HOUR && !at_once, "{gap:?}");
    recur(every(MILLI));
    let (gap, at_once) = ack(&|| drop(session.run("SELECT pg_sleep(0.02)")));
    assert!(gap >= 20 * MILLI && !at_once, "{gap:?}");

    #[cfg(all(feature = "cron", feature = "test-util"))]
    {
        const WEEK: Duration = Duration::from_secs(7 * 86_400);
        let weekly = || Recurrence::cron("0 9 * * Mon".parse().unwrap());
        recur(weekly());
        session.run("UPDATE tickwheel.messages SET due = 0, written = DEFAULT");
        assert_eq!(ack(&|| {}), (WEEK, true));
        // From here on, the server's times are no longer those of the calendar.
        recur(weekly());
        let wait = queue.get_key("k").unwrap().unwrap().due().elapsed();
        queue
            .advance(wait.map_or_else(|ahead| ahead.duration(), |_| Duration::ZERO) + HOUR)
            .unwrap();
        assert_eq!(ack(&|| {}), (WEEK, false));
    }
}
