//! A shop's delayed work: unpaid orders close by themselves, and paid ones are reported to a merchant
//! whose server is down for a while. Delays that would be minutes are short here.
//!
//! ```text
//! cargo run --example order_queue
//! cargo run --example order_queue --features sqlite -- shop.db
//! cargo run --example order_queue --features redis -- redis://localhost
//! cargo run --example order_queue --features postgres -- postgres://localhost/shop
//! ```

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Delivery, Message, Outcome, Payload, QueueError, Store};

const TIME_TO_PAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Job {
    CloseUnpaid { order: u32 },
    CallMerchant { order: u32 },
}

/// Only a stored queue needs this. With the feature `serde`, `Json<Job>` would do.
impl Payload for Job {
    fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(match self {
            Self::CloseUnpaid { order } => format!("close {order}").into(),
            Self::CallMerchant { order } => format!("call {order}").into(),
        })
    }

    fn decode(bytes: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        match std::str::from_utf8(bytes)?.split_once(' ') {
            Some(("close", order)) => Ok(Self::CloseUnpaid { order: order.parse()? }),
            Some(("call", order)) => Ok(Self::CallMerchant { order: order.parse()? }),
            _ => Err("no such job".into()),
        }
    }
}

struct Shop {
    queue: DelayQueue<Job>,
    merchant_is_up: AtomicBool,
    finished: mpsc::Sender<Job>,
}

impl Shop {
    fn place(&self, order: u32) -> Result<(), QueueError> {
        let close = Message::new(Job::CloseUnpaid { order }).after(TIME_TO_PAY);
        self.queue.send(close.key(format!("order-{order}")))?;
        println!("order {order}: placed");
        Ok(())
    }

    fn pay(&self, order: u32) -> Result<(), QueueError> {
        if self.queue.cancel_key(&format!("order-{order}"))? == Outcome::Done {
            println!("order {order}: paid, so it will not be closed");
            self.queue.send(Message::new(Job::CallMerchant { order }))?;
        } else {
            println!("order {order}: paid too late");
        }
        Ok(())
    }

    /// `Ok` acknowledges the job, and `Err` has it tried again.
    fn handle(&self, delivery: &Delivery<Job>) -> Result<(), Box<dyn Error>> {
        match *delivery.payload() {
            Job::CloseUnpaid { order } => println!("order {order}: not paid in time, closed"),
            Job::CallMerchant { order } if self.merchant_is_up.load(Ordering::Relaxed) => {
                println!("order {order}: the merchant has been told");
            }
            Job::CallMerchant { order } => {
                println!("order {order}: callback {} failed", delivery.attempt());
                return Err("503 Service Unavailable".into());
            }
        }
        Ok(self.finished.send(*delivery.payload())?)
    }
}

fn a_day_in_the_shop(shop: &Shop, finished: &mpsc::Receiver<Job>) -> Result<(), Box<dyn Error>> {
    shop.place(1)?;
    shop.place(2)?;
    shop.pay(1)?;

    let letter = shop.queue.watch_dead().recv()?;
    let error = letter.last_error().unwrap_or("no error");
    println!("dead letter {}: {}, after {error}", letter.id(), letter.reason());

    println!("the merchant is back, so the dead letter is sent again");
    shop.merchant_is_up.store(true, Ordering::Relaxed);
    shop.queue.resend_dead(letter.id())?;

    // The callback for order 1, and the closing of order 2.
    finished.recv().and(finished.recv())?;
    Ok(shop.pay(2)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    run(env::args().nth(1).as_deref())
}

pub fn run(store: Option<&str>) -> Result<(), Box<dyn Error>> {
    let builder = DelayQueue::builder(&Wheel::new()).retry("20ms 50ms".parse()?);
    let queue = match store {
        None => builder.in_memory(),
        Some(address) => builder.open(&Store::open(address)?, "shop")?,
    };
    let (sender, finished) = mpsc::channel();
    let shop = Shop { queue, merchant_is_up: AtomicBool::new(false), finished: sender };

    thread::scope(|scope| {
        let consumers = scope.spawn(|| shop.queue.consume(4, |delivery| shop.handle(delivery)));
        let day = a_day_in_the_shop(&shop, &finished);
        shop.queue.close();
        consumers.join().expect("`consume` catches its handler's panics")?;
        day
    })?;
    println!("{:?}", shop.queue.stats()?);
    Ok(())
}
