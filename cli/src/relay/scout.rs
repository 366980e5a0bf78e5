//! Finds the messages whose refusal would end the connection.
//!
//! A refusal quotes the routing key or the user. RabbitMQ 4.2 cuts it to 255 characters, where AMQP allows
//! 255 bytes, and drops the connection when it cannot send it. Such a message would fail each batch that it
//! is in, for ever. So long names are first rehearsed on a connection that carries nothing else.

use std::collections::HashSet;

use lapin::Connection;

use super::rehearsal::{Access, Rehearsal};
use super::settings::Settings;
use super::socket;

pub const CAUSE: &str = "the broker drops the connection over it, as RabbitMQ 4 does when it refuses \
    a long routing key or user_id";

/// The bytes that a refusal has left for the names that it quotes.
const ROOM: usize = 255 - 100;

pub struct Scout<'a> {
    settings: &'a Settings,
    /// Opened for the first long name, and kept until it fails.
    connection: Option<Connection>,
}

#[derive(PartialEq)]
enum Trial {
    Passed,
    /// The channel was closed. The ordinary rehearsal will find out why.
    Refused,
    Fatal,
    /// There was no connection to be had.
    Untried,
}

impl<'a> Scout<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, connection: None }
    }

    /// Those of the `accesses` that end a connection. No round trip if all their names are short.
    pub async fn fatal<'c>(
        &mut self,
        accesses: impl Iterator<Item = Access<'c>>,
    ) -> HashSet<Access<'c>> {
        let Settings { broker, target, .. } = self.settings;
        let own =
            target.as_str().len() + broker.vhost.len() + broker.authority.userinfo.username.len();
        let long: HashSet<_> = accesses.filter(|access| own + access.quoted_len() > ROOM).collect();
        let (long, mut fatal) = (Vec::from_iter(long), HashSet::new());
        if long.is_empty() || matches!(self.rehearse(&long).await, Trial::Passed | Trial::Untried) {
            return fatal;
        }
        for access in long {
            // Once may be chance. The second time, the connection is new and has only just answered.
            if self.rehearse(&[access]).await == Trial::Fatal
                && self.rehearse(&[access]).await == Trial::Fatal
            {
                fatal.insert(access);
            }
        }
        fatal
    }

    async fn rehearse(&mut self, accesses: &[Access<'_>]) -> Trial {
        let connection = match self.connection.take().filter(|it| it.status().connected()) {
            Some(connection) => connection,
            None => match socket::connect(self.settings, "tickwheel relay scout").await {
                Ok(connection) => connection,
                Err(_) => return Trial::Untried,
            },
        };
        let trial = match Rehearsal::new(&connection, &self.settings.target).once(accesses).await {
            Ok(()) => Trial::Passed,
            // The error does not always tell a closed channel from a closed connection.
            Err(_) if connection.create_channel().await.is_ok() => Trial::Refused,
            Err(_) => return Trial::Fatal,
        };
        self.connection = Some(connection);
        trial
    }
}
