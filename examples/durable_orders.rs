//! Order timeouts that outlive the process. Kill it whenever you like, and start it again.
//!
//! ```text
//! cargo run --example durable_orders --features sqlite -- orders.db
//! ```
//!
//! A shop takes an order each second. Two in three are paid, and the rest are closed after ten seconds.
//! Those whose time ran out while the program was down are closed as soon as it is back.

use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, thread};

use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message, Outcome, QueueError, Store};

const TIME_TO_PAY: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).unwrap_or_else(|| "orders.db".into());
    // A message that was in hand at a kill comes again when its lease has lapsed.
    let timeouts: DelayQueue<String> = DelayQueue::builder(&Wheel::new())
        .lease(Duration::from_secs(5))
        .open(&Store::open(path)?, "order timeouts")?;
    let found = timeouts.stats()?;
    println!("found {} open orders and {} overdue", found.delayed, found.ready + found.leased);

    thread::scope(|scope| {
        let shop = scope.spawn(|| take_orders(&timeouts).inspect_err(|_| timeouts.close()));
        let closer = timeouts.consume(1, |timeout| {
            // Delivery is at least once, so real work here must be safe to repeat.
            let late = timeout.due().elapsed().unwrap_or_default();
            println!("{} is closed, {late:.1?} after its time", timeout.payload());
            Ok::<(), Infallible>(())
        });
        timeouts.close();
        closer.and(shop.join().expect("the shop does not panic"))
    })?;
    Ok(())
}

fn take_orders(timeouts: &DelayQueue<String>) -> Result<(), QueueError> {
    // Numbers from the clock go on rising after a restart.
    let first = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    for number in first.. {
        let order = format!("order-{number}");
        timeouts.send(Message::new(order.clone()).key(&order).after(TIME_TO_PAY))?;
        println!("{order} is placed");

        thread::sleep(Duration::from_secs(1));
        if number % 3 != 0 && timeouts.cancel_key(&order)? == Outcome::Done {
            println!("{order} is paid");
        }
    }
    Ok(())
}
