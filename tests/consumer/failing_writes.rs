//! A store that fails when the test says so, on the manual clock.

use tickwheel::queue::SqliteSync;

use super::*;

/// A queue in a SQLite file, in which no message can be changed during an outage.
struct Flaky {
    site: Site,
    queue: Queue,
    sql: rusqlite::Connection,
    _folder: tempfile::TempDir,
}

impl Flaky {
    fn new(lease: Duration) -> Self {
        let (site, folder) = (Site::memory(), tempfile::tempdir().unwrap());
        let path = folder.path().join("q.db");
        let builder = site.builder().lease(lease).retry(Backoff::ladder([HOUR]));
        let queue = builder.sqlite_sync(SqliteSync::Normal).open_sqlite(&path, "q").unwrap();
        let sql = rusqlite::Connection::open(path).unwrap();
        sql.busy_timeout(LIMIT).unwrap();
        Self { site, queue, sql, _folder: folder }
    }

    /// A run with one handler, which has a message.
    fn run(&self) -> (Run, puppet::Handler) {
        self.queue.send(message("x")).unwrap();
        let run = Run::start(self.queue.consumer(), Kind::Async);
        let handler = run.next();
        (run, handler)
    }

    fn execute(&self, sql: &str) {
        self.sql.execute_batch(&format!("BEGIN IMMEDIATE; {sql}; COMMIT")).unwrap();
    }

    fn fail(&self) {
        self.execute(
            "CREATE TRIGGER u BEFORE UPDATE ON messages BEGIN SELECT RAISE(ABORT, 'outage'); END;
             CREATE TRIGGER d BEFORE DELETE ON messages BEGIN SELECT RAISE(ABORT, 'outage'); END",
        );
    }

    fn recover(&self) {
        self.execute("DROP TRIGGER u; DROP TRIGGER d");
    }

    /// Moves the clock until the hook hears of the next failure, and returns by how many milliseconds.
    fn pause(&self, run: &Run) -> u32 {
        let has_failed = |_: &u32| {
            self.site.clock.advance(MILLI);
            run.errors.try_iter().count() > 0
        };
        (1..1000).find(has_failed).expect("the consumer tries again")
    }
}

#[track_caller]
fn hears_of_the_outage(run: &Run) {
    let error = run.errors.recv_timeout(LIMIT).unwrap();
    assert!(error.to_string().contains("outage"), "{error}");
}

fn lost_leases(errors: &[QueueError]) -> usize {
    errors.iter().filter(|error| **error == QueueError::LeaseLost).count()
}

#[test]
fn pauses_double_up_to_a_sixth_of_the_lease_and_start_afresh() {
    let flaky = Flaky::new(LEASE);
    let run = Run::start(flaky.queue.consumer().concurrency(2), Kind::Async);
    let mut handlers = Vec::new();
    for longest_pauses in [&[20, 40, 80, 100, 100, 100][..], &[20]] {
        // A send during the outage could share a commit with a claim, and fail with it.
        flaky.queue.send(message("x").after(MILLI)).unwrap();
        flaky.fail();
        flaky.site.clock.advance(MILLI);
        hears_of_the_outage(&run);
        for &longest in longest_pauses {
            let pause = flaky.pause(&run);
            assert!((longest / 2..=longest).contains(&pause), "{pause} ms, not about {longest}");
        }
        flaky.recover();
        flaky.site.clock.advance(LEASE / 6);
        handlers.push(run.next());
    }
    handlers.into_iter().for_each(puppet::Handler::succeeds);
    assert_eq!((run.stop(), counts(&flaky.queue)), (vec![], [0; 4]));
}

#[test]
fn a_renewal_that_failed_is_tried_again() {
    let flaky = Flaky::new(LEASE);
    let (run, handler) = flaky.run();
    flaky.fail();
    flaky.site.clock.advance(LEASE / 2);
    hears_of_the_outage(&run);
    flaky.recover();
    flaky.site.clock.advance(2 * LEASE);
    assert_eq!((handler.sees(), counts(&flaky.queue)), (None, [0, 0, 1, 0]));
    handler.succeeds();
    assert_eq!((lost_leases(&run.stop()), counts(&flaky.queue)), (0, [0; 4]));
}

#[test]
fn a_verdict_is_tried_again_until_its_lease_is_over() {
    for (outage, lost, left) in [(LEASE / 2, 0, [0; 4]), (2 * LEASE, 1, [1, 0, 0, 0])] {
        let flaky = Flaky::new(LEASE);
        let (run, handler) = flaky.run();
        flaky.fail();
        handler.succeeds();
        hears_of_the_outage(&run);
        flaky.site.clock.advance(outage);
        assert_eq!(lost_leases(&Vec::from_iter(run.errors.try_iter())), lost);
        flaky.recover();
        flaky.site.clock.advance(LEASE / 6);
        assert_eq!((counts(&flaky.queue), run.stop()), (left, vec![]));
    }
}

/// After a retry that took effect unanswered, the message may well be with another consumer. After an
/// acknowledgement it would be gone.
#[test]
fn a_refused_verdict_is_a_lost_lease_unless_an_earlier_try_explains_it() {
    for (is_repeat, succeeds, lost) in [(true, true, 1), (true, false, 0), (false, false, 1)] {
        let flaky = Flaky::new(HOUR);
        let (run, handler) = flaky.run();
        flaky.execute("UPDATE messages SET receipt = receipt + 1");
        if is_repeat {
            // A refusal writes nothing, so the first try must fail on reading.
            flaky.execute("ALTER TABLE messages RENAME TO away");
        }
        handler.ends_with(move |_| if succeeds { Ok(()) } else { Err("no luck".into()) });
        if is_repeat {
            assert!(matches!(run.errors.recv_timeout(LIMIT), Ok(QueueError::Store(_))));
            flaky.execute("ALTER TABLE away RENAME TO messages");
            flaky.site.clock.advance(SECOND);
        }
        assert_eq!(lost_leases(&run.stop()), lost);
    }
}

#[test]
fn a_stop_ends_a_pause_so_that_a_verdict_can_get_through() {
    let flaky = Flaky::new(HOUR);
    let (run, handler) = flaky.run();
    flaky.fail();
    handler.succeeds();
    hears_of_the_outage(&run);
    flaky.site.clock.advance(Duration::ZERO);
    flaky.recover();
    run.stop();
    assert_eq!(counts(&flaky.queue), [0; 4]);
}

#[test]
fn a_verdict_that_fails_after_a_stop_is_tried_again_after_one_pause() {
    let flaky = Flaky::new(HOUR);
    let (run, handler) = flaky.run();
    run.consumer.stop(HOUR);
    flaky.site.clock.advance(Duration::ZERO);
    flaky.fail();
    handler.succeeds();
    hears_of_the_outage(&run);
    flaky.site.clock.advance(Duration::ZERO);
    flaky.recover();
    flaky.site.clock.advance(20 * MILLI);
    assert_eq!((counts(&flaky.queue), run.join()), ([0; 4], vec![]));
}

#[test]
fn a_stop_in_an_outage_tries_until_the_grace_is_over() {
    let flaky = Flaky::new(HOUR);
    let (run, handler) = flaky.run();
    flaky.fail();
    handler.succeeds();
    hears_of_the_outage(&run);
    run.consumer.stop(SECOND);
    flaky.site.clock.advance(SECOND - MILLI);
    let is_last_report = |error: &QueueError| error.to_string().contains("had confirmed 1 ");
    assert!(!run.errors.try_iter().any(|error| is_last_report(&error)) && run.is_running());
    flaky.site.clock.advance(MILLI);
    assert!(run.join().last().is_some_and(is_last_report));
}

#[test]
fn consume_ends_on_a_failed_claim_though_a_verdict_is_unconfirmed() {
    let flaky = Flaky::new(HOUR);
    assert!(flaky.queue.send_batch(["a", "b"].map(message)).iter().all(Result::is_ok));
    let (queue, flaky) = (flaky.queue.clone(), std::sync::Mutex::new(flaky));
    let result = testkit::spawn(move || {
        queue.consume(1, |_| {
            flaky.lock().unwrap().fail();
            Ok::<(), &str>(())
        })
    });
    assert!(result().unwrap_err().to_string().contains("outage"));
}

#[test]
fn a_run_is_not_idle_while_a_claim_or_a_verdict_fails() {
    let flaky = Flaky::new(HOUR);
    flaky.queue.send(message("x")).unwrap();
    flaky.fail();
    let run = Run::start(flaky.queue.consumer().concurrency(2).until_idle(), Kind::Async);
    let outlast = || {
        hears_of_the_outage(&run);
        flaky.site.clock.advance(SECOND);
        assert!(run.is_running() && run.errors.try_iter().count() > 0);
        flaky.recover();
        flaky.site.clock.advance(2 * SECOND);
    };
    outlast();
    let handler = run.next();
    flaky.fail();
    handler.succeeds();
    outlast();
    assert_eq!((run.join(), counts(&flaky.queue)), (vec![], [0; 4]));
}
