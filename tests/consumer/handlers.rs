//! The shapes of handler that must compile, bad settings, and user code that panics.

use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::{fmt, io, panic};

use futures_lite::future::block_on;
use tickwheel::queue::{Consumer, Delivery, Remedy};

use super::*;

/// As `anyhow`'s: it is no `Error`, and shows its cause only with `{:#}`.
struct Report;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if f.alternate() { "cannot pay: no money" } else { "cannot pay" })
    }
}

fn fail_as_told(delivery: &Delivery<String>) -> Result<(), Failure> {
    match delivery.payload().as_str() {
        "io" => Err(io::Error::other("io"))?,
        "str" => Err("str")?,
        "string" => Err(String::from("string"))?,
        "box" => Err(Box::<dyn Error>::from("box"))?,
        "sent box" => Err(Box::<dyn Error + Send + Sync>::from("sent box"))?,
        _ => Err(Report)?,
    }
}

#[test]
fn any_error_is_a_retry_with_its_text() {
    let texts = ["io", "str", "string", "box", "sent box", "cannot pay: no money"];
    let queue = queue_of(&Site::memory(), &texts);
    let run = Run::start(queue.consumer(), Kind::Blocking);
    texts.iter().for_each(|_| run.next().ends_with(fail_as_told));
    run.stop();
    for text in texts {
        assert_eq!(queue.get_key(text).unwrap().unwrap().last_error(), Some(text));
    }
}

#[test]
fn a_failure_shows_what_it_asks_for() {
    for (failure, remedy, text) in [
        (Report.into(), Remedy::Retry, Some("cannot pay: no money")),
        (Failure::retry_after(HOUR, "busy"), Remedy::RetryAfter(HOUR), Some("busy")),
        (Failure::postpone(SECOND), Remedy::Postpone(SECOND), None),
        (Failure::reject("gone"), Remedy::Reject, Some("gone")),
    ] {
        assert_eq!((Failure::remedy(&failure), failure.error()), (remedy, text));
    }
}

#[tokio::test]
async fn a_run_can_be_spawned_and_holds_the_queue_open() {
    fn shareable(_: &(impl Clone + Send + Sync + fmt::Debug + 'static)) {}
    let consumer: Consumer<String> = queue_of(&Site::memory(), &["x"]).consumer();
    shareable(&consumer);
    let (sender, mut seen) = tokio::sync::mpsc::channel(1);
    let running = tokio::spawn(consumer.clone().run_async(move |delivery| {
        let sender = sender.clone();
        async move {
            delivery.extend_async(SECOND).await?;
            tokio::time::sleep(MILLI).await;
            Ok(sender.send(delivery.key().map(str::to_owned)).await?)
        }
    }));
    assert_eq!(seen.recv().await, Some(Some("x".into())));
    consumer.stop(HOUR);
    assert_eq!(running.await.unwrap(), Ok(()));
}

#[test]
fn the_manual_clock_drives_a_handler_that_borrows_and_is_not_send() {
    let site = Site::memory();
    let (queue, start, count) = (queue_of(&site, &["x"]), site.clock.now(), Rc::new(Cell::new(0)));
    let (consumer, count, wheel) = (&queue.consumer(), &count, &site.wheel);
    let run = consumer.run_async(|delivery| async move {
        count.set(count.get() + 1);
        wheel.sleep(5 * SECOND).await;
        if delivery.attempt() == 1 {
            return Err("no luck".into());
        }
        consumer.stop(HOUR);
        Ok(())
    });
    site.clock.block_on(run).unwrap();
    assert_eq!((count.get(), counts(&queue)), (2, [0; 4]));
    assert!((HOUR + 10 * SECOND..HOUR + 11 * SECOND).contains(&(site.clock.now() - start)));
}

#[test]
fn bad_settings_are_refused() {
    let queue = queue_of(&Site::memory(), &["x"]);
    let consumer = || queue.consumer();
    for consumer in [
        consumer().concurrency(0),
        consumer().concurrency(usize::MAX),
        consumer().prefetch(usize::MAX),
        consumer().time_limit(Duration::ZERO),
    ] {
        let results =
            [consumer.run(|_| Ok(())), block_on(consumer.run_async(|_| async { Ok(()) }))];
        assert!(results.iter().all(|result| matches!(result, Err(QueueError::InvalidArgument(_)))));
    }
    assert_eq!(counts(&queue), [0, 1, 0, 0]);
}

#[test]
fn endless_leases_and_limits_are_no_trouble() {
    let queue = queue_with(&Site::memory(), |builder| builder.lease(Duration::MAX));
    queue.send(message("x")).unwrap();
    let run = Run::start(queue.consumer().time_limit(Duration::MAX), Kind::Async);
    let handler = run.next();
    assert_eq!(handler.sees(), None);
    handler.succeeds();
    assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
}

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic::resume_unwind(Box::new("boom"));
    }
}

#[test]
fn a_panic_before_or_after_a_handlers_future_ends_no_run() {
    let site = Site::memory();
    let queue = queue_of(&site, &["before", "in its drop", "last"]);
    let consumer = &queue.consumer().time_limit(SECOND);
    let run = consumer.run_async(|delivery| {
        if delivery.payload() == "before" {
            panic::resume_unwind(Box::new(Bomb));
        }
        async move {
            if delivery.payload() == "in its drop" {
                let _bomb = Bomb;
                std::future::pending::<()>().await;
            }
            consumer.stop(HOUR);
            Ok(())
        }
    });
    site.clock.block_on(run).unwrap();
    assert_eq!(counts(&queue), [2, 0, 0, 0]);
    assert_eq!(
        queue.get_key("before").unwrap().unwrap().last_error(),
        Some("the handler panicked")
    );
}

#[test]
fn a_panic_in_the_hook_ends_no_run() {
    let (site, told) = (Site::memory(), Arc::new(Mutex::new(Vec::new())));
    let (queue, in_hook) = (queue_of(&site, &["slow", "last"]), told.clone());
    let consumer = queue.consumer().on_error(move |error| {
        in_hook.lock().unwrap().push(error.clone());
        drop(Bomb);
    });
    let handler = |delivery: &Delivery<String>| {
        match delivery.payload().as_str() {
            "slow" => site.clock.jump(2 * LEASE),
            _ => consumer.stop(HOUR),
        }
        Ok(())
    };
    consumer.run(handler).unwrap();
    assert_eq!(*told.lock().unwrap(), [QueueError::LeaseLost]);
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
}

#[tokio::test]
async fn a_handler_that_spends_tokio_s_budget_starves_no_other() {
    let site = Site::memory();
    let consumer = queue_of(&site, &["greedy", "modest"]).consumer().concurrency(2);
    let (stopper, start) = (&consumer, Instant::now());
    let run = consumer.run_async(|delivery| async move {
        while delivery.payload() == "greedy" && start.elapsed() < LIMIT {
            tokio::task::consume_budget().await;
        }
        tokio::task::consume_budget().await;
        stopper.stop(Duration::ZERO);
        Ok(())
    });
    run.await.unwrap();
    assert!(start.elapsed() < LIMIT);
}

#[test]
fn each_of_many_handlers_that_are_woken_together_is_polled() {
    let site = Site::memory();
    let queue = queue_of(&site, &[]);
    assert!(queue.send_batch((0..300).map(message)).iter().all(Result::is_ok));
    let (consumer, all) = (queue.consumer().concurrency(300), &tokio::sync::Barrier::new(300));
    let stopper = &consumer;
    let run = consumer.run_async(|_| async move {
        all.wait().await;
        stopper.stop(HOUR);
        Ok(())
    });
    futures_lite::future::block_on(run).unwrap();
    assert_eq!(counts(&queue), [0; 4]);
}
