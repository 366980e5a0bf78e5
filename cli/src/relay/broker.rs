//! Connects to the broker, and again whenever a connection fails.

use std::cell::Cell;
use std::time::Instant;

use futures_util::{Stream, StreamExt};
use lapin::{Connection, ConnectionStatus, Event};
use tickwheel::Backoff;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::settings::Settings;
use super::tls::HandshakeFailed;
use super::{LONGEST_WAIT, Result, socket};

pub struct Broker<'a> {
    pub settings: &'a Settings,
    /// Cancelled when the relay is told to stop.
    pub stop: CancellationToken,
    backoff: Backoff,
    has_connected: Cell<bool>,
}

/// A connection whose alarms are logged.
pub struct Link {
    pub connection: Connection,
    /// Cancelled when the connection has ended.
    pub lost: CancellationToken,
    _end_watch: DropGuard,
}

impl<'a> Broker<'a> {
    pub fn new(settings: &'a Settings, backoff: Backoff, stop: CancellationToken) -> Self {
        Self { settings, stop, backoff, has_connected: Cell::new(false) }
    }

    /// The broker lists the connection under its `role`.
    pub async fn connect(&self, role: &str) -> Result<Link> {
        let connection = socket::connect(self.settings, &format!("tickwheel relay {role}")).await?;
        self.has_connected.set(true);
        let lost = CancellationToken::new();
        tokio::spawn(watch(
            connection.events_listener(),
            connection.status().clone(),
            lost.clone(),
        ));
        Ok(Link { connection, _end_watch: lost.clone().drop_guard(), lost })
    }

    /// Runs `work` on one connection after another, until the relay is told to stop.
    pub async fn keep_up(&self, role: &str, work: impl AsyncFn(&Link) -> Result<()>) -> Result<()> {
        let mut failures = 0;
        while let Some(connected) = self.stop.run_until_cancelled(self.connect(role)).await {
            let start = Instant::now();
            let error = match connected {
                Ok(link) => match work(&link).await {
                    Ok(()) => return link.close().await,
                    Err(error) => error.to_string(),
                },
                // At the start this is a wrong setting. Later, it is the broker's to put right.
                Err(error) if error.is::<HandshakeFailed>() && !self.has_connected.get() => {
                    return Err(error);
                }
                Err(error) => format!("cannot connect to the broker: {error}"),
            };
            failures = if start.elapsed() > LONGEST_WAIT { 1 } else { failures + 1 };
            let wait = self.backoff.delay_after(failures).unwrap_or(LONGEST_WAIT);
            log!("{role}: {error}; trying again in {wait:?}");
            self.stop.run_until_cancelled(sleep(wait)).await;
        }
        Ok(())
    }
}

impl Link {
    pub async fn close(self) -> Result<()> {
        if self.connection.status().connected() {
            self.connection.close(200, "done".into()).await?;
        }
        Ok(())
    }
}

async fn watch(
    events: impl Stream<Item = Event>,
    status: ConnectionStatus,
    lost: CancellationToken,
) {
    let mut events = std::pin::pin!(events);
    while let Some(Some(event)) = lost.run_until_cancelled(events.next()).await {
        match event {
            Event::ConnectionBlocked(reason) => {
                log!("the broker has raised an alarm ({reason}); due messages wait until it ends");
            }
            Event::ConnectionUnblocked => log!("the broker's alarm has ended"),
            Event::Error(_) if !status.connected() => break,
            _ => {}
        }
    }
    lost.cancel();
}
