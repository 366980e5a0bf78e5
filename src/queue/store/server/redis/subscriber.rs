//! One thread and one connection, which pass the script's notifications on to those who wait in a store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, str};

use parking_lot::Mutex;
use redis::Value;

use super::background::{Background, Duty, PAUSE_WHEN_DENIED};
use super::cluster;
use super::fault::{Cause, Fault};
use super::route::{Bearing, Route};
use super::session::Session;
use super::socket::PATIENCE;
use crate::queue::store::{Audience, News};

/// How soon the thread sees a new subscription, a takeover, or that the store is gone. A read on a TLS
/// stream cannot be interrupted.
const GLANCE: Duration = Duration::from_millis(50);

pub(super) struct Subscriber {
    route: Arc<Route>,
    channels: Arc<Mutex<Channels>>,
    thread: Mutex<Option<Background>>,
}

#[derive(Default)]
struct Channels {
    /// Each with the number of its subscriptions.
    wanted: HashMap<String, (Audience, usize)>,
    /// Those that the server is yet to be told of.
    changed: HashSet<String>,
}

/// It ends when it is dropped.
pub(super) struct Subscription {
    channels: Arc<Mutex<Channels>>,
    channel: String,
}

impl Subscriber {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self { route, channels: Arc::default(), thread: Mutex::default() }
    }

    /// Once the server has confirmed it, the audience is made to look again.
    pub(super) fn add(&self, channel: &str, audience: &Audience) -> io::Result<Subscription> {
        let mut channels = self.channels.lock();
        channels.wanted.entry(channel.to_owned()).or_insert_with(|| (audience.clone(), 0)).1 += 1;
        channels.changed.insert(channel.to_owned());
        drop(channels);
        let subscription =
            Subscription { channels: self.channels.clone(), channel: channel.to_owned() };

        if let none @ None = &mut *self.thread.lock() {
            let (route, channels, mut bearing) =
                (self.route.clone(), self.channels.clone(), Bearing::new(0));
            *none = Some(Background::start(route.takeovers.clone(), move |duty| {
                listen(&route, &mut bearing, &channels, duty).inspect_err(|_| bearing.doubt())
            })?);
        }
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut channels = self.channels.lock();
        let Some((_, count)) = channels.wanted.get_mut(&self.channel) else { return };
        *count -= 1;
        if *count == 0 {
            channels.wanted.remove(&self.channel);
            channels.changed.insert(mem::take(&mut self.channel));
        }
    }
}

impl Channels {
    fn ask_for_all(&mut self) {
        self.changed.extend(self.wanted.keys().cloned());
    }

    /// A command for each channel, so that none is long, and the refusal of one is not the others'.
    fn take_commands(&mut self) -> Vec<u8> {
        let command = |channel| {
            let name = if self.wanted.contains_key(&channel) { "SUBSCRIBE" } else { "UNSUBSCRIBE" };
            redis::cmd(name).arg(channel).get_packed_command()
        };
        mem::take(&mut self.changed).into_iter().flat_map(command).collect()
    }
}

/// Returns `Ok` once the store is gone.
fn listen(
    route: &Arc<Route>,
    bearing: &mut Bearing,
    channels: &Mutex<Channels>,
    duty: &mut Duty,
) -> Result<(), Fault> {
    // Any live node of a cluster passes on all notifications. A random choice gets past a dead shard.
    bearing.slot =
        fastrand::choice(channels.lock().wanted.keys()).map_or(0, |it| cluster::slot(it));
    let deadline = Instant::now() + PATIENCE;
    let mut session =
        Session::open(route, &route.locate(bearing, deadline)?, bearing.slot, deadline)?;
    let mut ask_for_all_at = Some(Instant::now());
    while duty.goes_on() {
        if session.is_outdated() {
            return Err(session.connection.fault(Cause::Deposed));
        }
        let now = Instant::now();
        if ask_for_all_at.take_if(|at| *at <= now).is_some() {
            channels.lock().ask_for_all();
        }
        let commands = channels.lock().take_commands();
        if !commands.is_empty() {
            session.connection.send(&commands, now + PATIENCE)?;
        }
        let heard = match session.connection.listen(Instant::now() + GLANCE) {
            Err(fault) if fault.code() == Some("NOPERM") => {
                ask_for_all_at.get_or_insert(now + PAUSE_WHEN_DENIED);
                None
            }
            heard => heard?,
        };
        if let Some((channel, news)) = heard.as_ref().and_then(parse) {
            duty.succeeded();
            let audience =
                channels.lock().wanted.get(channel).map(|(audience, _)| audience.clone());
            audience.inspect(|audience| audience.announce(news));
        }
    }
    Ok(())
}

fn parse(heard: &Value) -> Option<(&str, News)> {
    let [kind, channel, payload] = heard.as_sequence()? else { return None };
    let news = match text(kind)? {
        // Anything may have happened while nobody listened.
        "subscribe" => News::ANYTHING,
        "message" => text(payload).and_then(parse_news).unwrap_or(News::ANYTHING),
        _ => return None,
    };
    Some((text(channel)?, news))
}

fn parse_news(payload: &str) -> Option<News> {
    let (due, death) = payload.split_once(' ')?;
    let mut news = News::NONE;
    news.due_at(due.parse().ok()?);
    news.may_die_at(death.parse().ok()?);
    Some(news)
}

fn text(value: &Value) -> Option<&str> {
    if let Value::BulkString(bytes) = value { str::from_utf8(bytes).ok() } else { None }
}
