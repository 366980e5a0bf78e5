//! Tells shops about payments, retrying along a ladder while their servers fail.
//!
//! `cargo run --example payment_callbacks -- [LADDER]`, such as `-- 50ms, 200ms, 1s`.

use std::error::Error;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, process};

use tickwheel::{Backoff, Wheel};

/// A receiver that is down for its first few calls.
struct Shop {
    name: &'static str,
    outages: u32,
}

impl Shop {
    fn notify(&mut self) -> Result<(), &'static str> {
        match self.outages.checked_sub(1) {
            Some(left) => {
                self.outages = left;
                Err("503 Service Unavailable")
            }
            None => Ok(()),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let text = env::args().skip(1).reduce(|text, word| text + " " + &word);
    let ladder = text.as_deref().unwrap_or("100ms 200ms 500ms").parse::<Backoff>();
    let ladder = ladder.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        process::exit(1)
    });
    println!("retrying after {ladder}");

    let (wheel, start, (log, lines)) = (Wheel::new(), Instant::now(), mpsc::channel());
    for (name, outages) in [("books", 0), ("flowers", 2), ("gadgets", u32::MAX)] {
        let (mut shop, attempts, end) = (Shop { name, outages }, log.clone(), log.clone());
        wheel.retry(
            ladder.clone().jitter(0.1)?,
            move |attempt| {
                let answer = shop.notify();
                _ = attempts.send(format!(
                    "{}, attempt {attempt}: {}",
                    shop.name,
                    answer.err().unwrap_or("200 OK")
                ));
                answer
            },
            move |error| _ = end.send(format!("{name}: giving up after {error}")),
        )?;
    }

    // The lines end when the last callback has succeeded or been given up.
    drop(log);
    for line in lines {
        println!("{:5} ms  {line}", start.elapsed().as_millis());
    }
    Ok(())
}
