//! A shop's service: unpaid orders close by themselves, and paid ones are reported to merchants whose
//! servers are not all well. Delays that would be minutes are seconds here.
//!
//! `cargo run --example order_service`, and Ctrl-C to stop it.

use std::collections::HashSet;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickwheel::queue::{DelayQueue, Delivery, Failure, Message, QueueError};
use tickwheel::{Wheel, sleep};

const SECOND: Duration = Duration::from_secs(1);
const TIME_TO_PAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Job {
    CloseUnpaid { order: u32 },
    TellMerchant { order: u32 },
}

struct Shop {
    queue: DelayQueue<Job>,
    unpaid: Mutex<HashSet<u32>>,
}

impl Shop {
    async fn place(&self, order: u32) -> Result<(), QueueError> {
        self.unpaid.lock().unwrap().insert(order);
        let close = Message::new(Job::CloseUnpaid { order }).after(TIME_TO_PAY);
        self.queue.send_async(close.key(format!("close-{order}"))).await?;
        println!("order {order}: placed");
        Ok(())
    }

    async fn pay(&self, order: u32) -> Result<(), QueueError> {
        if self.unpaid.lock().unwrap().remove(&order) {
            self.queue.revoke_key_async(&format!("close-{order}")).await?;
            self.queue.send_async(Message::new(Job::TellMerchant { order })).await?;
            println!("order {order}: paid");
        }
        Ok(())
    }

    async fn handle(self: Arc<Self>, delivery: Arc<Delivery<Job>>) -> Result<(), Failure> {
        match *delivery.payload() {
            Job::CloseUnpaid { order } => {
                if self.unpaid.lock()?.remove(&order) {
                    println!("order {order}: not paid in time, closed");
                }
                Ok(())
            }
            Job::TellMerchant { order } => {
                let status = call_merchant(order, delivery.attempt()).await;
                println!("order {order}: callback {} got {status}", delivery.attempt());
                match status {
                    200 => Ok(()),
                    410 => Err(Failure::reject("the merchant has closed down")),
                    429 => Err(Failure::retry_after(2 * SECOND, "too many callbacks")),
                    _ => Err(format!("status {status}").into()),
                }
            }
        }
    }
}

/// Stands for an HTTP request.
async fn call_merchant(order: u32, attempt: u32) -> u16 {
    let (time, status) = match (order % 7, attempt) {
        (1, 1 | 2) => (SECOND / 10, 503),
        (2, 1) => (SECOND / 10, 429),
        (4, 1) => (3600 * SECOND, 504),
        (5, _) => (SECOND / 10, 410),
        _ => (SECOND / 2, 200),
    };
    sleep(time).await;
    status
}

/// An order each second. Two in three are paid.
async fn customers(shop: &Shop) -> Result<(), QueueError> {
    for order in 1.. {
        shop.place(order).await?;
        sleep(SECOND).await;
        if order % 3 != 0 {
            shop.pay(order).await?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let queue = DelayQueue::builder(&Wheel::new()).retry("1s 2s 5s".parse()?).in_memory();
    let shop = Arc::new(Shop { queue, unpaid: Mutex::default() });

    let consumer = shop.queue.consumer().concurrency(16).time_limit(2 * SECOND);
    let handler = shop.clone();
    let running =
        tokio::spawn(consumer.run_async(move |delivery| handler.clone().handle(delivery)));

    tokio::select! {
        trade = customers(&shop) => trade?,
        signal = tokio::signal::ctrl_c() => signal?,
    }
    println!("closing: callbacks under way have a second to finish");
    consumer.stop(SECOND);
    running.await??;
    println!("{:?}", shop.queue.stats()?);
    Ok(())
}
