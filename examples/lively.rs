//! A made-up shop with steady traffic and some trouble, to give the dashboard something to show.
//!
//! ```sh
//! cargo run --example lively --features sqlite &
//! cargo run -p tickwheel-cli -- --store lively.db ui --allow-changes
//! ```
//!
//! It writes `lively.db`, or the store that its argument names, and runs until it is ended.

use std::error::Error;
use std::thread::{self, sleep};
use std::time::Duration;

use tickwheel::Wheel;
use tickwheel::queue::{
    DelayQueue, Delivery, Failure, Limit, Message, QueueError, Recurrence, Store,
};

type Queue = DelayQueue<String>;
type Handler = fn(&Delivery<String>) -> Result<(), Failure>;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

const MERCHANTS: [&str; 6] = ["bakery", "bookshop", "florist", "garage", "tailor", "toyshop"];

struct Shop {
    timeouts: Queue,
    callbacks: Queue,
    receipts: Queue,
    reminders: Queue,
    reports: Queue,
    /// Its consumer was never deployed.
    exports: Queue,
}

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "lively.db".to_owned());
    let store = Store::open(&address)?;
    let builder = Queue::builder(&Wheel::new()).history(HOUR).max_history(20_000).max_dead(2000);
    let builder = builder.retry("2s 5s 10s".parse()?);
    let open = |name| builder.clone().open(&store, name);
    let shop = Shop {
        timeouts: open("order-timeouts")?,
        callbacks: open("payment-callbacks")?,
        receipts: open("receipts")?,
        reminders: open("basket-reminders")?,
        reports: open("reports")?,
        exports: open("tax-exports")?,
    };
    shop.set_up()?;

    let consumers: [(&Queue, usize, Handler); 5] = [
        (&shop.timeouts, 4, work),
        (&shop.callbacks, 12, call_merchant),
        (&shop.receipts, 4, send_mail),
        (&shop.reminders, 2, send_mail),
        (&shop.reports, 1, work),
    ];
    for (queue, concurrency, handler) in consumers {
        let consumer = queue.consumer().concurrency(concurrency);
        thread::spawn(move || consumer.run(handler));
    }

    println!(
        "The shop is open. To see it, run `tickwheel --store lively.db ui`, or name your store."
    );
    // Orders go on from where an earlier run stopped.
    for order in 10_000 + shop.timeouts.stats()?.total_sent.. {
        shop.take(order)?;
        // Customers come in waves.
        sleep(SECOND.div_f64(7.0 + 4.0 * (order as f64 / 60.0).sin()));
    }
    Ok(())
}

impl Shop {
    fn set_up(&self) -> Result<(), QueueError> {
        self.callbacks.limit_groups(Limit::new().at_once(3))?;
        self.callbacks.limit_group("garage", Limit::new().at_once(2).rate(3, SECOND))?;
        for (key, period) in [("stock", 20 * SECOND), ("sales", 15 * MINUTE), ("ledger", 24 * HOUR)]
        {
            self.reports.recur(
                key,
                format!(r#"{{"report":"{key}"}}"#),
                Recurrence::every(period),
            )?;
        }
        if self.timeouts.stats()?.total_sent > 0 {
            return Ok(());
        }
        // As if the shop had been open for a while, with two busy times.
        let spread = |span: Duration| {
            let peak = [0.25, 0.25, 0.7][fastrand::usize(..3)]
                + 0.25 * (fastrand::f64() - fastrand::f64());
            span.mul_f64(if fastrand::bool() { peak } else { fastrand::f64() })
        };
        let timeouts = (0..1500).map(|n| timeout(10_000 + n).after(spread(HOUR)));
        let reminders = (0..2400).map(|n| reminder(n).after(spread(23 * HOUR)));
        let exports = (1..=12).map(|month| Message::new(format!(r#"{{"month":{month}}}"#)));
        for sent in [
            self.timeouts.send_batch(timeouts),
            self.reminders.send_batch(reminders),
            self.exports.send_batch(exports),
        ] {
            sent.into_iter().try_for_each(|sent| sent.map(drop))?;
        }
        (9850..10_000).try_for_each(|order| self.pay(order))
    }

    /// Most orders are paid. The others wait for their timeouts.
    fn take(&self, order: u64) -> Result<(), QueueError> {
        self.timeouts.debounce(timeout(order).after(MINUTE * fastrand::u32(1..50)))?;
        if fastrand::u8(..10) == 0 {
            self.reminders.debounce(reminder(fastrand::u64(..3000)).after(HOUR))?;
            return Ok(());
        }
        self.pay(order)
    }

    fn pay(&self, order: u64) -> Result<(), QueueError> {
        let (merchant, cents) =
            (MERCHANTS[fastrand::usize(..MERCHANTS.len())], fastrand::u32(300..20_000));
        let paid = format!(
            r#"{{"event":"paid","order":{order},"merchant":"{merchant}","total":{{"cents":{cents},"currency":"EUR"}}}}"#
        );
        let callback = Message::new(paid.clone()).key(format!("order-{order}")).group(merchant);
        let callback = callback.header("request-id", format!("{:016x}", fastrand::u64(..)));
        self.timeouts.cancel_key(&format!("order-{order}"))?;
        self.callbacks.debounce(callback.after(SECOND.mul_f64(100.0 * fastrand::f64().powi(2))))?;
        self.receipts
            .debounce(Message::new(paid).key(format!("order-{order}")).after(2 * SECOND))?;
        Ok(())
    }
}

fn timeout(order: u64) -> Message<String> {
    Message::new(format!(r#"{{"close":{order}}}"#)).key(format!("order-{order}"))
}

fn reminder(basket: u64) -> Message<String> {
    Message::new(format!(r#"{{"basket":{basket}}}"#)).key(format!("basket-{basket}"))
}

fn work(_: &Delivery<String>) -> Result<(), Failure> {
    sleep(Duration::from_millis(fastrand::u64(20..300)));
    Ok(())
}

fn send_mail(delivery: &Delivery<String>) -> Result<(), Failure> {
    work(delivery)?;
    if fastrand::u8(..40) == 0 { Err("451 the mail server is busy".into()) } else { Ok(()) }
}

fn call_merchant(delivery: &Delivery<String>) -> Result<(), Failure> {
    work(delivery)?;
    match (delivery.group(), fastrand::u8(..20)) {
        (Some("florist"), ..12) => Err("503 Service Unavailable".into()),
        (Some("florist"), 12..15) => Err("connection reset by peer".into()),
        (Some("tailor"), ..3) => Err(Failure::reject("410 Gone: the merchant knows no such order")),
        (Some("garage"), _) => {
            sleep(SECOND);
            Ok(())
        }
        _ => Ok(()),
    }
}
