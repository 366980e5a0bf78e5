//! Series and dead letters in bulk, each beside the same work on plain messages.

use std::time::Duration;

use tickwheel::queue::{Failure, Json, Message, Recurrence};
use tokio::task::JoinSet;

use crate::ours::{PREFETCH, Queue, connect};
use crate::probe::{self, Probe};
use crate::work::{BATCH, HANDLERS, analyze, micros_each};

pub const SERIES: &str = "series";
pub const PLAIN_DRAIN: &str = "plain messages, drained";
pub const RESEND: &str = "list_dead and resend_batch";
pub const PLAIN_SEND: &str = "plain messages, sent";

pub async fn measure(who: &str, url: &str, count: usize) -> f64 {
    let queue = connect(url);
    // The figure, and how many messages must then be delayed and ready.
    let (figure, delayed, ready) = match who {
        SERIES => {
            start_series(&queue, count).await;
            (drain(&queue, url, count, Ok(())).await, count, 0)
        }
        PLAIN_DRAIN => {
            send(&queue, count).await;
            (drain(&queue, url, count, Ok(())).await, 0, 0)
        }
        RESEND => {
            send(&queue, count).await;
            drain(&queue, url, count, Err(Failure::reject("no such order"))).await;
            analyze(url).await;
            (micros_each(count, async { resend_all(&queue) }).await, 0, count)
        }
        PLAIN_SEND => (micros_each(count, send(&queue, count)).await, 0, count),
        _ => panic!("no contender {who}"),
    };
    let stats = queue.stats().unwrap();
    assert_eq!(
        [stats.delayed, stats.ready, stats.leased, stats.dead].map(|n| n as usize),
        [delayed, ready, 0, 0]
    );
    figure
}

async fn send(queue: &Queue, count: usize) {
    for _ in 0..count / BATCH {
        let messages = (0..BATCH).map(|_| Message::new(Json(Probe::new())));
        assert!(queue.send_batch_async(messages).await.iter().all(Result::is_ok));
    }
}

/// Daily series, whose first occurrences are due.
async fn start_series(queue: &Queue, count: usize) {
    let daily = Recurrence::every(Duration::from_secs(86_400)).first_after(Duration::ZERO);
    let start = |first: usize| {
        let (queue, daily) = (queue.clone(), daily.clone());
        async move {
            for key in (first..count).step_by(BATCH).map(|n| n.to_string()) {
                queue.recur_async(key, Json(Probe::new()), daily.clone()).await.unwrap();
            }
        }
    };
    JoinSet::from_iter((0..BATCH).map(start)).join_all().await;
}

/// Until the store has the last verdict, and each series its next slot.
async fn drain(queue: &Queue, url: &str, count: usize, result: Result<(), Failure>) -> f64 {
    analyze(url).await;
    let consumer = queue.consumer().concurrency(HANDLERS).prefetch(PREFETCH).until_idle();
    let run = consumer.run_async(move |_| {
        probe::handle(0);
        std::future::ready(result.clone())
    });
    let figure = micros_each(count, async { tokio::spawn(run).await.unwrap().unwrap() }).await;
    assert_eq!(probe::handled(), count, "messages handled");
    figure
}

fn resend_all(queue: &Queue) {
    let mut after = None;
    loop {
        let page = queue.list_dead(after, BATCH).unwrap();
        let results = queue.resend_batch(page.items.iter().map(|letter| letter.id()));
        assert!(results.iter().all(|result| matches!(result, Ok(Some(_)))));
        let Some(next) = page.next else { return };
        after = Some(next);
    }
}
