//! A service with six kinds of message. Each has a typed queue with its own retries, all share one store, and
//! one call stops them.
//!
//! ```text
//! cargo run --example six_queues --features serde
//! cargo run --example six_queues --features serde,postgres -- postgres://localhost/shop
//! ```

use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Json, Message, QueueError, Store};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

#[derive(Debug, Serialize, Deserialize)]
struct Timeout {
    order: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Callback {
    url: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Reminder {
    basket: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Receipt {
    order: u64,
    cents: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Refund {
    payment: u64,
}

#[derive(Debug, Serialize, Deserialize)]
enum Report {
    Sales,
    Stock,
}

struct Service {
    store: Store,
    runs: JoinSet<Result<(), QueueError>>,
    log: mpsc::UnboundedSender<String>,
}

impl Service {
    /// Opens a queue, and starts its consumer.
    fn serve<T>(
        &mut self,
        name: &'static str,
        retry: &str,
    ) -> Result<DelayQueue<Json<T>>, Box<dyn Error>>
    where
        T: Debug + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let builder = DelayQueue::<Json<T>>::builder(Wheel::global()).retry(retry.parse()?);
        let (queue, log) = (builder.open(&self.store, name)?, self.log.clone());
        self.runs.spawn(queue.consumer().concurrency(16).run_async(move |delivery| {
            let logged = log.send(format!("{name}: {:?}", delivery.payload().0));
            async { Ok(logged?) }
        }));
        Ok(queue)
    }
}

fn after<T>(millis: u64, payload: T) -> Message<Json<T>> {
    Message::new(Json(payload)).after(Duration::from_millis(millis))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let store = std::env::args().nth(1).map_or(Ok(Store::memory()), Store::open)?;
    let (log, mut lines) = mpsc::unbounded_channel();
    let mut service = Service { store, runs: JoinSet::new(), log };

    let timeouts = service.serve("timeouts", "1s 5s 30s")?;
    let callbacks = service.serve("callbacks", "15s 3m 10m 1h 6h")?;
    let reminders = service.serve("reminders", "1h")?;
    let receipts = service.serve("receipts", "1m 10m")?;
    let refunds = service.serve("refunds", "1m 1h 1d")?;
    let reports = service.serve("reports", "10m")?;

    timeouts.send_async(after(300, Timeout { order: 41 })).await?;
    callbacks.send_async(after(0, Callback { url: "https://shop.example/paid".into() })).await?;
    reminders.send_async(after(200, Reminder { basket: 7 })).await?;
    receipts.send_async(after(50, Receipt { order: 42, cents: 1990 })).await?;
    refunds.send_async(after(100, Refund { payment: 9 })).await?;
    reports.send_async(after(400, Report::Sales)).await?;
    for _ in 0..6 {
        println!("{}", lines.recv().await.ok_or("the consumers are gone")?);
    }

    service.store.stop(Duration::from_secs(10));
    service.runs.join_all().await.into_iter().try_for_each(|run| run)?;
    println!("stopped: {}", service.store.queues()?.join(", "));
    Ok(())
}
