//! A nightly report on three replicas, with no leader. Each would be a process on a machine of its own.
//! Stop the program and start it again: there is still one series, and a missed night is run once.
//!
//! ```text
//! cargo run --example nightly_report --features redis,cron -- redis://localhost
//! cargo run --example nightly_report --features redis,cron -- redis://localhost '*/2 * * * * *'
//! ```

use std::error::Error;
use std::time::UNIX_EPOCH;
use std::{env, thread};

use tickwheel::queue::{DelayQueue, QueueError, Recurrence, Store};
use tickwheel::{Cron, Wheel};

fn replica(name: &str, url: &str, calendar: Cron) -> Result<(), QueueError> {
    let queue = DelayQueue::builder(&Wheel::new()).open(&Store::open(url)?, "reports")?;
    queue.recur("nightly", "sales".to_owned(), Recurrence::cron(calendar))?;

    queue.consumer().on_error(|error| eprintln!("{error}")).run(|report| {
        // The slot says which night this is for, however late or often it is run.
        let slot = report.slot().ok_or("not of a series")?.duration_since(UNIX_EPOCH)?;
        println!("replica {name} writes the {} report for {}", report.payload(), slot.as_secs());
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).ok_or("give the URL of a Redis server")?;
    let calendar = env::args().nth(2).unwrap_or_else(|| "30 2 * * *".to_owned());
    let calendar = calendar.parse::<Cron>()?.in_zone("Europe/Berlin")?;

    thread::scope(|scope| {
        let replicas =
            ["a", "b", "c"].map(|name| scope.spawn(|| replica(name, &url, calendar.clone())));
        replicas
            .into_iter()
            .try_for_each(|replica| replica.join().expect("a replica does not panic"))
    })?;
    Ok(())
}
