//! Callbacks to four merchants, delivered by two processes. One merchant is slow, one allows five calls a
//! second, and one fails each first call. The healthy one is served on time all the same.
//!
//! ```text
//! cargo run --example merchants --features sqlite
//! cargo run --example merchants --features sqlite,redis -- redis://localhost
//! ```

use std::collections::BTreeMap;
use std::error::Error;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Delivery, Failure, Limit, Message, Store};

const SECOND: Duration = Duration::from_secs(1);
const ORDERS: u32 = 8;

type Result<T = (), E = Box<dyn Error>> = std::result::Result<T, E>;

fn main() -> Result {
    let folder = tempfile::tempdir()?;
    let address = env::args().nth(1).unwrap_or(folder.path().join("shop.db").display().to_string());
    let builder = DelayQueue::builder(Wheel::global()).retry("300ms 1s".parse()?);
    let store = Store::open(&address)?;
    if let Some(name) = env::args().nth(2) {
        // A queue in a SQLite file has one owner.
        return deliver(&builder.guest().open(&store, &name)?);
    }

    let name = format!("callbacks-{}", process::id());
    let queue = builder.history(600 * SECOND).open(&store, &name)?;
    queue.limit_groups(Limit::new().at_once(2))?;
    queue.limit_group("paced", Limit::new().rate(5, SECOND))?;
    for merchant in ["slow", "paced", "failing", "healthy"] {
        for (order, event) in (0..ORDERS).flat_map(|order| [(order, "created"), (order, "paid")]) {
            let callback = Message::new(event.to_owned()).after(SECOND + order * SECOND / 10);
            queue.send(callback.group(merchant).chain(format!("{merchant}-{order}")))?;
        }
    }

    let mut other = Command::new(env::current_exe()?).args([&address, &name]).spawn()?;
    deliver(&queue)?;
    other.wait()?;
    report(&queue)
}

/// Runs until the queue is empty.
fn deliver(queue: &DelayQueue<String>) -> Result {
    let consumer = queue.consumer().concurrency(4);
    thread::scope(|scope| {
        let run = scope.spawn(|| consumer.run(call_merchant));
        while queue
            .list_groups(None, 10)
            .is_ok_and(|page| page.items.iter().any(|it| it.waiting + it.leased > 0))
        {
            thread::sleep(SECOND / 10);
        }
        consumer.stop(SECOND);
        Ok(run.join().expect("a run does not panic")?)
    })
}

/// Stands for an HTTP request.
fn call_merchant(callback: &Delivery<String>) -> Result<(), Failure> {
    thread::sleep(if callback.group() == Some("slow") { SECOND / 2 } else { SECOND / 200 });
    if callback.group() == Some("failing") && callback.attempt() == 1 {
        return Err("503 Service Unavailable".into());
    }
    Ok(())
}

fn report(queue: &DelayQueue<String>) -> Result {
    let (finished, mut merchants) = (queue.list_history(None, 1000)?.items, BTreeMap::new());
    for callback in &finished {
        let late =
            callback.ended_at().duration_since(callback.first_due().ok_or("no due time")?)?;
        let (served, failures, latest) = merchants.entry(callback.group()).or_insert((0, 0, late));
        (*served, *failures, *latest) =
            (*served + 1, *failures + callback.failures().len(), late.max(*latest));
    }
    println!("merchant  served  failed calls  latest, after its due time");
    for (merchant, (served, failures, latest)) in merchants {
        println!("{:8}{served:8}{failures:14}  {latest:.0?}", merchant.unwrap_or_default());
    }
    Ok(())
}
