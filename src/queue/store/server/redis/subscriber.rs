//! A thread that passes the script's notifications on to those who wait in this process.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use redis::{Msg, Value};

use super::background::{Background, Duty};
use super::fault::{Cause, Fault};
use super::route::Route;
use super::session::{GLANCE, Session};
use super::socket::PATIENCE;
use crate::queue::store::{Audience as Lobbies, News};

pub(super) fn start(
    route: Arc<Route>,
    channel: String,
    lobbies: Lobbies,
) -> io::Result<Background> {
    Background::start(route.takeovers.clone(), move |duty| listen(&route, &channel, &lobbies, duty))
}

/// Returns `Ok` once the queue is gone.
fn listen(
    route: &Arc<Route>,
    channel: &str,
    lobbies: &Lobbies,
    duty: &mut Duty,
) -> Result<(), Fault> {
    let deadline = Instant::now() + PATIENCE;
    // The channel's name has the hash tag of the keys, so it leads to their server.
    let mut session = Session::open(route, channel, None, deadline)?;
    session.connection.call::<Value>(redis::cmd("SUBSCRIBE").arg(channel), deadline)?;
    duty.succeeded();
    // Anything may have happened while nobody listened.
    lobbies.announce(News::ANYTHING);
    while duty.goes_on() {
        if session.is_outdated() {
            return Err(session.connection.fault(Cause::Deposed));
        }
        let heard = session.connection.listen(Instant::now() + GLANCE)?;
        if let Some(message) = heard.and_then(Msg::from_owned_value) {
            lobbies.announce(parse(&message).unwrap_or(News::ANYTHING));
        }
    }
    Ok(())
}

fn parse(message: &Msg) -> Option<News> {
    let (due, death) = std::str::from_utf8(message.get_payload_bytes()).ok()?.split_once(' ')?;
    let mut news = News::NONE;
    news.due_at(due.parse().ok()?);
    news.may_die_at(death.parse().ok()?);
    Some(news)
}
