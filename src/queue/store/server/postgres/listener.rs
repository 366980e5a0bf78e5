//! One more connection, which passes the server's notifications on to those who wait in this process.
//!
//! Behind a pooler in transaction mode, `LISTEN` succeeds and nothing ever comes. So it counts as
//! working only once a notification has come, and the next run is asked to send one. From then on it
//! keeps asking whether its session is still there. Calls matter more, so it leaves a server that is full.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage};

use super::address::Address;
use super::answer;
use super::fault::Fault;
use super::runtime::Runtime;
use super::session::drive;
use crate::queue::store::server::trips;
use crate::queue::store::{Audience, News};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The time between two checks of the session, and the time that the server has to answer one.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// It stays only on a server that has room for this many more connections.
const SPARE_SLOTS: i64 = 2;
/// The least time for which it stays away from any other.
const ABSENCE: Duration = Duration::from_secs(10);

/// `LISTEN` takes effect at the commit, so this counts the channels that were there before.
const CHECK: &str = "SELECT (SELECT count(*) FROM pg_listening_channels()),
    current_setting('max_connections')::integer
    - current_setting('superuser_reserved_connections')::integer
    - (SELECT count(*) FROM pg_stat_get_activity(NULL) WHERE datid IS NOT NULL AND usesysid IS NOT NULL)";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Hearing {
    /// No notification is known to arrive.
    #[default]
    Deaf,
    /// It listens, and the next run is to send a notification as a test.
    WantsProbe,
    /// A notification has arrived on this connection.
    Proven,
}

/// Dropping it ends the thread.
pub(super) struct Listener {
    shared: Arc<Shared>,
    _alive: oneshot::Sender<()>,
}

/// One client's share in a listener.
pub(super) struct Subscription {
    pub(super) listener: Arc<Listener>,
    channel: String,
    client: i64,
}

#[derive(Default)]
struct Shared {
    hearing: Mutex<Hearing>,
    channels: Mutex<HashMap<String, Channel>>,
    must_give_way: AtomicBool,
    /// Tells the thread of a change to either of those two.
    changed: Notify,
}

struct Channel {
    audience: Audience,
    /// This store's clients. Their notifications are ignored, since their replies say the same.
    clients: Vec<i64>,
}

impl Listener {
    /// It has a thread of its own, because the wakers that it runs may wait for a step.
    pub(super) fn start(address: Address) -> io::Result<Self> {
        let (shared, (alive, dropped)) = (Arc::<Shared>::default(), oneshot::channel());
        let (runtime, task) = (Runtime::new()?, shared.clone().run(address));
        thread::Builder::new().name("tickwheel-listen".into()).spawn(move || {
            let _ = runtime.run(async || {
                tokio::spawn(task);
                dropped.await
            });
        })?;
        Ok(Self { shared, _alive: alive })
    }

    pub(super) fn subscribe(
        self: Arc<Self>,
        channel: &str,
        client: i64,
        audience: &Audience,
    ) -> Subscription {
        let new = || Channel { audience: audience.clone(), clients: Vec::new() };
        self.shared.channels.lock().entry(channel.into()).or_insert_with(new).clients.push(client);
        self.shared.changed.notify_one();
        Subscription { listener: self, channel: channel.into(), client }
    }

    pub(super) fn hearing(&self) -> Hearing {
        *self.shared.hearing.lock()
    }

    pub(super) fn probe_was_sent(&self) {
        let mut hearing = self.shared.hearing.lock();
        if *hearing == Hearing::WantsProbe {
            *hearing = Hearing::Deaf;
        }
    }

    /// For when the server has no slot for a call.
    pub(super) fn give_way(&self) {
        self.shared.must_give_way.store(true, Relaxed);
        self.shared.changed.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut channels = self.listener.shared.channels.lock();
        let Some(channel) = channels.get_mut(&self.channel) else { return };
        channel.clients.retain(|&client| client != self.client);
        if channel.clients.is_empty() {
            channels.remove(&self.channel);
            self.listener.shared.changed.notify_one();
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, address: Address) {
        let mut failures = 0u32;
        loop {
            let Err(fault) = self.listen(&address, &mut failures).await;
            if std::mem::take(&mut *self.hearing.lock()) == Hearing::Proven {
                self.wake_all(|_| true);
            }
            failures = failures.saturating_add(1);
            if fault.is_crowded() {
                sleep(ABSENCE.mul_f64(1.0 + fastrand::f64())).await;
                self.must_give_way.store(false, Relaxed);
            } else {
                // Always pause a little, or a server that drops each connection would make this spin.
                sleep(trips::pause(failures.max(2))).await;
            }
        }
    }

    async fn listen(&self, address: &Address, failures: &mut u32) -> Result<Infallible, Fault> {
        let (client, mut wire) = timeout(CONNECT_LIMIT, address.connect()).await??;
        let is_asking = AtomicBool::new(false);
        let hear = |message| {
            if let AsyncMessage::Notification(notification) = message {
                let mut hearing = self.hearing.lock();
                // A pooler passes on what comes during a query, and nothing else.
                if !is_asking.load(Relaxed) {
                    *hearing = Hearing::Proven;
                } else if *hearing == Hearing::Deaf {
                    *hearing = Hearing::WantsProbe;
                }
                drop(hearing);
                self.pass_on(notification.channel(), notification.payload());
            }
            Ok(())
        };
        let keep_up = async {
            let mut listened = None;
            loop {
                if self.must_give_way.load(Relaxed) {
                    return Err(Fault::Crowded);
                }
                let wanted = HashSet::from_iter(self.channels.lock().keys().cloned());
                is_asking.store(true, Relaxed);
                timeout(HEARTBEAT, self.tune(&client, listened.as_ref(), &wanted)).await??;
                is_asking.store(false, Relaxed);
                *failures = 0;
                if listened.is_none() {
                    *self.hearing.lock() = Hearing::WantsProbe;
                }
                // Those who wait on a new channel may have missed something.
                let before = listened.replace(wanted).unwrap_or_default();
                self.wake_all(|channel| !before.contains(channel));
                let _ = timeout(HEARTBEAT, self.changed.notified()).await;
            }
        };
        drive(&mut wire, hear, keep_up).await
    }

    /// Goes from the channels that it has `listened` to, to the `wanted` ones, and checks the session.
    async fn tune(
        &self,
        client: &Client,
        listened: Option<&HashSet<String>>,
        wanted: &HashSet<String>,
    ) -> Result<(), Fault> {
        let (none, mut query) = (HashSet::new(), String::from("LISTEN tickwheel;"));
        let before = listened.unwrap_or(&none);
        let changes =
            [("LISTEN", wanted.difference(before)), ("UNLISTEN", before.difference(wanted))];
        for (verb, channels) in changes {
            // `LISTEN` takes no parameter.
            channels
                .for_each(|name| _ = write!(query, "{verb} \"{}\";", name.replace('"', "\"\"")));
        }
        let messages = client.simple_query(&(query + CHECK)).await?;
        let number = |column: usize| {
            messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(column).ok()??.parse::<i64>().ok(),
                _ => None,
            })
        };
        let is_proven = *self.hearing.lock() == Hearing::Proven;
        if number(1).is_some_and(|spare| spare < SPARE_SLOTS) {
            Err(Fault::Crowded)
        } else if is_proven && number(0) != Some(before.len() as i64 + 1) {
            // A proxy has put another session in its place.
            Err(Fault::Closed)
        } else {
            Ok(())
        }
    }

    /// Makes those who wait on the chosen channels look again, and learn how long they may sleep.
    fn wake_all(&self, is_chosen: impl Fn(&str) -> bool) {
        let channels = self.channels.lock();
        let chosen = channels.iter().filter(|(name, _)| is_chosen(name));
        let audiences = Vec::from_iter(chosen.map(|(_, channel)| channel.audience.clone()));
        drop(channels);
        audiences.iter().for_each(|audience| audience.announce(News::ANYTHING));
    }

    /// Reads what `news.sql` sends.
    fn pass_on(&self, channel: &str, payload: &str) {
        let channels = self.channels.lock();
        let Some(Channel { audience, clients }) = channels.get(channel) else { return };
        let mut news = News::NONE;
        match Vec::from_iter(payload.split(' '))[..] {
            [_, _, client] if client.parse().is_ok_and(|id| clients.contains(&id)) => return,
            [due, death, _] => answer::add_news(&mut news, [due.parse().ok(), death.parse().ok()]),
            _ => news = News::ANYTHING,
        }
        let audience = audience.clone();
        drop(channels);
        audience.announce(news);
    }
}
