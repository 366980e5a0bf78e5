//! A thread that passes the script's notifications on to those who wait in this process.

use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use redis::{Msg, RedisResult};

use super::link::{self, Server};
use crate::queue::store::{Lobbies, News};

/// How long the thread and its connection can outlive the queue. Nothing is sent at this interval.
const LINGER: Duration = Duration::from_secs(1);

/// Dropping it ends the thread.
pub(super) struct Subscriber {
    _alive: Sender<()>,
}

struct Subscription {
    server: Server,
    channel: String,
    lobbies: Lobbies,
    alive: Receiver<()>,
    failures: u32,
}

impl Subscriber {
    pub(super) fn start(
        server: Server,
        channel: String,
        lobbies: Lobbies,
    ) -> std::io::Result<Self> {
        let (sender, alive) = crossbeam_channel::bounded(0);
        let subscription = Subscription { server, channel, lobbies, alive, failures: 0 };
        thread::Builder::new().name("tickwheel-redis".into()).spawn(|| subscription.run())?;
        Ok(Self { _alive: sender })
    }
}

impl Subscription {
    fn run(mut self) {
        while let Err(error) = self.listen() {
            self.failures = self.failures.saturating_add(1);
            // A user who may not subscribe is left with the re-check, and need not ask each second.
            let forbidden = error.code() == Some("NOPERM");
            let pause =
                if forbidden { Duration::from_secs(60) } else { link::pause(self.failures) };
            if self.alive.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    /// Returns `Ok` once the queue is gone.
    fn listen(&mut self) -> RedisResult<()> {
        let mut connection = self.server.connect()?;
        redis::cmd("SUBSCRIBE").arg(&self.channel).exec(&mut connection)?;
        // After a read that times out, a plain connection would skip the next message.
        let mut connection = connection.as_pubsub();
        connection.set_read_timeout(Some(LINGER))?;
        self.failures = 0;
        // Anything may have happened while nobody listened.
        self.lobbies.announce(News::ANYTHING);
        while self.alive.try_recv() == Err(TryRecvError::Empty) {
            match connection.get_message() {
                Ok(message) => {
                    let news = parse(&message);
                    self.lobbies.announce(news.unwrap_or(News::ANYTHING));
                }
                Err(error) if error.is_timeout() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn parse(message: &Msg) -> Option<News> {
    let (due, death) = std::str::from_utf8(message.get_payload_bytes()).ok()?.split_once(' ')?;
    let mut news = News::NONE;
    news.due_at(due.parse().ok()?);
    news.may_die_at(death.parse().ok()?);
    Some(news)
}
