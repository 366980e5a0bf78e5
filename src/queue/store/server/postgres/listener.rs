//! A second connection, which passes the server's notifications on to those who wait in this process.
//!
//! Behind a pooler in transaction mode, `LISTEN` succeeds and nothing ever comes. So it counts as
//! working only once a notification has come, and the next run is asked to send one.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;
use tokio_postgres::types::Type;

use super::address::{Address, Wire};
use super::fault::Fault;
use super::{answer, runtime};
use crate::queue::store::server::trips;
use crate::queue::store::{Audience as Lobbies, News};
use crate::queue::types::QueueError;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hearing {
    /// No notification is known to arrive.
    Deaf,
    /// It listens, and the next run is to send a notification as a test.
    WantsProbe,
    /// A notification has arrived on this connection.
    Proven,
}

/// Dropping it ends the thread.
pub(super) struct Listener {
    hearing: Arc<Mutex<Hearing>>,
    _alive: oneshot::Sender<()>,
}

#[derive(Clone)]
struct Subscription {
    address: Address,
    queue: String,
    /// The id of this process's client. Its notifications are ignored, since its replies say the same.
    client: String,
    lobbies: Lobbies,
    hearing: Arc<Mutex<Hearing>>,
}

impl Listener {
    /// It has a thread of its own, because the wakers that it runs may wait for a step.
    pub(super) fn start(
        address: Address,
        queue: String,
        client: i64,
        lobbies: Lobbies,
    ) -> Result<Self, QueueError> {
        let (hearing, (alive, dropped)) = (Arc::new(Mutex::new(Hearing::Deaf)), oneshot::channel());
        let client = client.to_string();
        let subscription =
            Subscription { address, queue, client, lobbies, hearing: hearing.clone() };
        runtime::spawn("tickwheel-listen", async move || {
            tokio::spawn(subscription.run());
            let _ = dropped.await;
        })?;
        Ok(Self { hearing, _alive: alive })
    }

    pub(super) fn hearing(&self) -> Hearing {
        *self.hearing.lock()
    }

    pub(super) fn probe_was_sent(&self) {
        let mut hearing = self.hearing.lock();
        if *hearing == Hearing::WantsProbe {
            *hearing = Hearing::Deaf;
        }
    }
}

impl Subscription {
    async fn run(self) {
        let mut failures = 0u32;
        loop {
            failures = if self.listen().await.is_ok() { 0 } else { failures.saturating_add(1) };
            // Always pause a little, or a server that drops each connection would make this spin.
            sleep(trips::pause(failures.max(2))).await;
        }
    }

    /// Returns `Ok` when a connection that has listened ends.
    async fn listen(&self) -> Result<(), Fault> {
        let (client, wire) = timeout(CONNECT_LIMIT, self.address.connect()).await??;
        let mut reader = JoinSet::new();
        reader.spawn(self.clone().read(wire));
        let subscribe = async {
            let name = (&self.queue.as_bytes() as _, Type::BYTEA);
            let row = client.query_typed_one("SELECT tickwheel.channel($1)", &[name]).await?;
            // `LISTEN` takes no parameter. The channel is a hash of the name.
            client.batch_execute(&format!("LISTEN {}", row.try_get::<_, &str>(0)?)).await
        };
        timeout(CONNECT_LIMIT, subscribe).await??;

        // Each change makes those who wait look again, and learn how long they may sleep.
        *self.hearing.lock() = Hearing::WantsProbe;
        self.lobbies.announce(News::ANYTHING);
        reader.join_next().await;
        *self.hearing.lock() = Hearing::Deaf;
        self.lobbies.announce(News::ANYTHING);
        Ok(())
    }

    async fn read(self, mut wire: Wire) {
        while let Some(Ok(message)) = poll_fn(|cx| wire.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message {
                *self.hearing.lock() = Hearing::Proven;
                self.lobbies.announce(self.news(notification.payload()));
            }
        }
    }

    /// Reads what `news.sql` sends.
    fn news(&self, payload: &str) -> News {
        let mut news = News::NONE;
        match Vec::from_iter(payload.split(' '))[..] {
            [_, _, client] if client == self.client => {}
            [due, death, _] => answer::add_news(&mut news, [due.parse().ok(), death.parse().ok()]),
            _ => news = News::ANYTHING,
        }
        news
    }
}
