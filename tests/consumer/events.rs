//! The feature `tracing`.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::{Mutex, Once};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::*;

/// A line for each span and each event. A span's id is the number of its line.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local! {
    static ENTERED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

struct Log;

fn write_line(mut line: String, fields: impl FnOnce(&mut dyn tracing::field::Visit)) -> u64 {
    fields(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
    let mut lines = LINES.lock().unwrap();
    lines.push(line);
    lines.len() as u64
}

impl Subscriber for Log {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        Id::from_u64(write_line(span.metadata().name().into(), |line| span.record(line)))
    }

    fn event(&self, event: &Event<'_>) {
        write_line(event.metadata().level().to_string(), |line| event.record(line));
    }

    fn enter(&self, span: &Id) {
        ENTERED.with_borrow_mut(|entered| entered.push(span.into_u64()));
    }

    fn exit(&self, _: &Id) {
        ENTERED.with_borrow_mut(Vec::pop);
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        write_line(format!("span {}", span.into_u64()), |visitor| values.record(visitor));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
}

fn listen() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Log).unwrap());
}

fn lines_about(queue: &str) -> Vec<String> {
    let field = format!("queue={queue:?}");
    LINES.lock().unwrap().iter().filter(|line| line.contains(&field)).cloned().collect()
}

#[track_caller]
fn assert_line(lines: &[String], parts: &[&str]) {
    let is_there = lines.iter().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(is_there, "no line has {parts:?}: {lines:#?}");
}

#[test]
fn a_handler_runs_in_a_span_and_its_troubles_are_events() {
    listen();
    for kind in BOTH {
        let (site, label) = (Site::memory(), format!("{kind:?}"));
        let queue = queue_with(&site, |builder| builder.label(&label));
        let id =
            queue.send(message("secret").key("k").header("traceparent", "00-ab-cd-01")).unwrap();
        queue.send(message("secret too")).unwrap();
        let run = Run::start(queue.consumer(), kind);

        let handler = run.next();
        let [span] = handler.does(|_| ENTERED.with_borrow(Vec::clone))[..] else { panic!() };
        let later = LINES.lock().unwrap().clone();
        for field in [
            r#"otel.kind="consumer""#,
            r#"messaging.operation.type="process""#,
            &format!("messaging.destination.name={label:?}"),
            &format!("messaging.message.id={id}"),
        ] {
            assert_line(&later, &[&format!("span {span} {field}")]);
        }
        let span = LINES.lock().unwrap()[span as usize - 1].clone();
        let fields =
            format!(r#"queue="{label}" id={id} key="k" attempt=1 traceparent="00-ab-cd-01""#);
        assert_eq!(span, format!("delivery {fields}"));
        handler.fails(Failure::retry_after(Duration::ZERO, "first"));
        run.next().fails("second");
        let handler = run.next();
        site.clock.jump(2 * LEASE);
        handler.succeeds();
        run.stop();

        let lines = lines_about(&label);
        assert_line(&lines, &["WARN", "will be retried", r#"attempt=1 error="first""#]);
        assert_line(&lines, &["ERROR", "dead letter", r#"attempt=2 error="second""#]);
        assert_line(&lines, &["WARN", "the lease was lost"]);
        assert!(lines.iter().all(|line| !line.contains("secret")));
    }
}

testkit::on_every_store!(a_lapse_and_an_expiry_are_events);

fn a_lapse_and_an_expiry_are_events(site: &Site) {
    listen();
    let label = format!("{:?}", std::thread::current().id());
    let queue = queue_with(site, |builder| builder.label(&label));
    let lapses = queue.send(message("lapses")).unwrap();
    let _held = take(&queue);
    let expires = queue.send(message("expires").time_to_live(MILLI)).unwrap();
    site.clock.jump(LEASE);
    queue.stats().unwrap();
    wait_until(|| lines_about(&label).len() >= 2);
    assert_line(&lines_about(&label), &["WARN", "lease lapsed", &format!("id={lapses} attempt=1")]);
    assert_line(&lines_about(&label), &["ERROR", "expired", &format!("id={expires} ")]);
}

#[cfg(all(feature = "redis", unix))]
#[test]
#[ignore = "needs redis-server"]
fn an_outage_and_its_end_are_events_without_the_password() {
    listen();
    let mut server = testkit::redis::Server::start("requirepass hunter2");
    let builder = tickwheel::queue::DelayQueue::builder(&tickwheel::Wheel::new());
    let url = format!("{}?pass=hunter2", server.url());
    let queue: Queue = builder.store_timeout(2 * SECOND).connect_redis(url, "away").unwrap();
    server.kill();
    let run = Run::start(queue.consumer(), Kind::Async);
    run.errors.recv_timeout(LIMIT).unwrap();
    server.restart();
    wait_until(|| lines_about("away").iter().any(|line| line.contains("the store answers again")));
    run.stop();

    let lines = lines_about("away");
    assert_line(&lines, &["WARN", "the store failed", "error="]);
    assert!(lines.iter().all(|line| !line.contains("hunter2")));
}
