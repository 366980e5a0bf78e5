//! Any delay for RabbitMQ, with no plugin: holds each message in SQLite for as long as its `x-delay`
//! header says, then publishes it to a target exchange. See `docs/rabbitmq.md`.
//!
//! ```text
//! RELAY_TARGET=amq.topic cargo run --release --example rabbitmq_relay --features sqlite
//! ```
//!
//! A message leaves one side only when the other has it on disk. So a crash can repeat a message, but
//! cannot lose one.

mod delay;
mod envelope;
mod publisher;
mod session;
mod settings;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tickwheel::queue::DelayQueue;
use tickwheel::{Backoff, Wheel};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::envelope::Envelope;
use self::settings::Settings;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Queue = DelayQueue<Envelope>;

/// How long the broker has to confirm a batch, and so how late a crash can make one.
const LEASE: Duration = Duration::from_secs(10);

/// The waits between attempts, to publish or to connect, start short and grow to this.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Runs until SIGTERM or Ctrl-C. Only a wrong setting or a file that cannot be opened ends it sooner.
#[tokio::main]
pub async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let settings = Settings::from_env()?;
    let backoff = Backoff::exponential(Duration::from_millis(250), LONGEST_WAIT, u32::MAX)?;
    let builder = Queue::builder(&Wheel::new()).lease(LEASE).retry(backoff.clone());
    let queue = builder.max_dead(u64::MAX).open_sqlite(&settings.file, settings.intake.as_str())?;

    let stop = CancellationToken::new();
    let stop_when_told = async {
        told_to_stop().await?;
        stop.cancel();
        sleep(LEASE).await;
        Err("stopped before the broker confirmed the last batch, which will be sent again".into())
    };
    tokio::select! {
        () = relay(&settings, &queue, &backoff, &stop) => Ok(()),
        result = stop_when_told => result,
    }
}

/// Runs one session after another.
async fn relay(settings: &Settings, queue: &Queue, backoff: &Backoff, stop: &CancellationToken) {
    let mut failures = 0;
    while !stop.is_cancelled() {
        let start = Instant::now();
        let Err(error) = session::run(settings, queue, stop).await else { return };
        failures = if start.elapsed() > LONGEST_WAIT { 1 } else { failures + 1 };
        let wait = backoff.delay_after(failures).unwrap_or(LONGEST_WAIT);
        eprintln!("{error}; trying again in {wait:?}");
        stop.run_until_cancelled(sleep(wait)).await;
    }
}

#[cfg(unix)]
async fn told_to_stop() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result,
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as told_to_stop;
