//! Any delay for RabbitMQ, with no plugin: holds each message in a queue for as long as its `x-delay`
//! header says, then publishes it to a target exchange. See `docs/rabbitmq.md`.
//!
//! The *intake* moves messages from the broker to the store, and the *outlet* moves them back. Each has
//! its own connection, because a broker that is short of memory stops reading from one that publishes.
//!
//! A message leaves one side only when the other has it. So a crash can repeat a message, but cannot
//! lose one.

/// Like `eprintln`, but a log that nobody reads does not end the relay.
macro_rules! log {
    ($($line:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($line)*);
    }};
}

mod broker;
mod delay;
mod envelope;
mod frames;
mod intake;
mod outlet;
mod publisher;
mod rehearsal;
mod scout;
mod settings;
mod socket;
mod tls;
mod topology;

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use tickwheel::queue::{DelayQueue, QueueBuilder, QueueError, StoreErrorKind};
use tickwheel::{Backoff, Wheel};
use tokio::runtime::Runtime;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::broker::Broker;
pub use self::envelope::Envelope;
pub use self::settings::Settings;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Queue = DelayQueue<Envelope>;

/// The most messages in hand, in each direction. They share a commit and a wait for confirms.
const BATCH: u16 = 256;

/// How late a crash can make a batch. A living relay extends its leases.
const LEASE: Duration = Duration::from_secs(10);

/// The waits between attempts, to publish or to connect, start short and grow to this.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The wait before a store that has failed is tried again.
const RETRY_WAIT: Duration = Duration::from_secs(1);

/// How long the relay has, once it is told to stop, to finish what it has in hand.
const GRACE: Duration = Duration::from_secs(10);

/// The relay on the SQLite file `RELAY_FILE`, with its settings from the environment.
pub fn main() -> ExitCode {
    let file = env::var_os("RELAY_FILE").unwrap_or_else(|| "relay.db".into());
    // Consumers of this program may rely on properties that arrive unchanged.
    let default = |name: &str| (name == settings::NEGATE_DELAY).then(|| "false".into());
    let result = Settings::read(|name| env::var_os(name).or_else(|| default(name)))
        .and_then(|settings| run(&settings, |builder, name| builder.open_sqlite(&file, name)));
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Relays until SIGTERM or Ctrl-C. It starts a runtime of its own, so call it outside any.
///
/// `open` gets a builder with the relay's rules, and the queue's name, and picks the store. It is called
/// again for as long as the store is unreachable.
///
/// # Errors
///
/// If the store refuses to open, if TLS fails before any connection has succeeded, or if the last batch
/// is not finished within 10 s of the signal.
pub fn run(
    settings: &Settings,
    mut open: impl FnMut(QueueBuilder<Envelope>, &str) -> std::result::Result<Queue, QueueError>,
) -> Result<()> {
    let runtime = Runtime::new()?;
    let stop = runtime.block_on(async { stop_on_signal() })?;

    let backoff = Backoff::exponential(Duration::from_millis(250), LONGEST_WAIT, u32::MAX)?;
    let builder =
        Queue::builder(&Wheel::new()).lease(LEASE).retry(backoff.clone()).max_dead(u64::MAX);
    let queue = loop {
        match open(builder.clone(), settings.intake.as_str()) {
            Err(QueueError::Store(error)) if error.kind() == StoreErrorKind::Unreachable => {
                log!("{error}; trying again in {RETRY_WAIT:?}");
            }
            opened => break opened?,
        }
        runtime.block_on(async { stop.run_until_cancelled(sleep(RETRY_WAIT)).await });
        if stop.is_cancelled() {
            return Ok(());
        }
    };
    runtime.block_on(relay(&Broker::new(settings, backoff, stop), &queue))
}

async fn relay(broker: &Broker<'_>, queue: &Queue) -> Result<()> {
    let intake = broker.keep_up("intake", async |link| intake::run(broker, link, queue).await);
    let outlet = broker.keep_up("outlet", async |link| outlet::run(broker, link, queue).await);
    let out_of_time = async {
        broker.stop.cancelled().await;
        sleep(GRACE).await;
    };
    tokio::select! {
        result = async { tokio::try_join!(intake, outlet) } => result.map(drop),
        () = out_of_time => Err("stopped with a batch unconfirmed, which will be sent again".into()),
    }
}

fn stop_on_signal() -> Result<CancellationToken> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];

    let stop = CancellationToken::new();
    for mut signal in signals {
        let stop = stop.clone();
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
