//! One connection to one server.
//!
//! The `redis` crate packs the commands and parses the replies, but the socket is ours, because the
//! crate's connections (also those for Sentinel and Cluster) put no deadline on a whole call, hide why
//! a login failed, and take their TLS provider from the whole program.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, Parser, Value};

use super::address::Address;
use super::fault::{Cause, Fault};
use super::node::Node;
use super::options::Login;
use super::socket::{PATIENCE, Socket, Transport};
use super::tls::Tls;

/// The silence after which a connection that only listens asks whether the server is still there.
const PING_AFTER: Duration = Duration::from_secs(1);

/// After any fault but the server's own refusal, it must be dropped.
pub(super) struct Connection {
    address: Address,
    transport: Box<dyn Transport>,
    parser: Parser,
    /// Whether `listen` has sent a ping, and heard nothing since.
    has_pinged: bool,
}

impl Connection {
    pub(super) fn open(node: &Node, deadline: Instant) -> Result<Self, Fault> {
        let address = node.address.clone();
        let turn = node.turn.load(Relaxed);
        let socket = Socket::dial(&address, turn, deadline.min(Instant::now() + PATIENCE))
            .map_err(|error| Cause::Absent(error).at(&address))?;
        let transport = match (&node.tls, &address) {
            (Some(tls), Address::Tcp(host, _)) => {
                tls.wrap(host, socket).map_err(|cause| cause.at(&address))?
            }
            _ => Box::new(socket),
        };
        let mut connection = Self { address, transport, parser: Parser::new(), has_pinged: false };
        let greeted = connection.greet(node, deadline.min(Instant::now() + PATIENCE));
        if greeted.is_err() {
            node.turn.store(turn.wrapping_add(1), Relaxed);
        }
        match greeted {
            Ok(()) => Ok(connection),
            Err(Fault { cause: Cause::Broken(error), address }) if node.tls.is_none() => {
                let hint = "if it wants TLS, use `rediss://`";
                Err(Cause::Unready(format!("hung up at once ({error}); {hint}")).at(&address))
            }
            Err(fault) => Err(fault),
        }
    }

    fn greet(&mut self, node: &Node, deadline: Instant) -> Result<(), Fault> {
        let (Login { user, password }, mut greeting) = (&node.login, redis::pipe());
        if !user.is_empty() || !password.is_empty() {
            greeting.cmd("AUTH").arg(Some(user).filter(|user| !user.is_empty())).arg(password);
        }
        if node.database != 0 {
            greeting.cmd("SELECT").arg(node.database);
        }
        // A server that wants a password says so to a short command, but hangs up on a long one.
        greeting.cmd("PING");
        match self.send(&greeting.get_packed_pipeline(), deadline) {
            // A server that has hung up may have said why.
            Ok(()) | Err(Fault { cause: Cause::Broken(_), .. }) => {}
            Err(fault) => return Err(fault),
        }
        (0..greeting.len()).try_for_each(|_| self.receive::<Value>(deadline).map(drop))
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn fault(&self, cause: Cause) -> Fault {
        cause.at(&self.address)
    }

    pub(super) fn call<R: FromRedisValue>(
        &mut self,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<R, Fault> {
        self.send(&command.get_packed_command(), deadline)?;
        self.receive(deadline)
    }

    pub(super) fn send(&mut self, packed: &[u8], deadline: Instant) -> Result<(), Fault> {
        self.transport.socket().deadline = deadline;
        let sent = self.transport.write_all(packed).and_then(|()| self.transport.flush());
        sent.map_err(|error| self.broken(error))
    }

    pub(super) fn receive<R: FromRedisValue>(&mut self, deadline: Instant) -> Result<R, Fault> {
        loop {
            let limit = self.limit(deadline)?;
            if let Some(reply) = self.poll(limit)? {
                return R::from_redis_value(reply).map_err(|_| self.garbled());
            }
        }
    }

    /// When to give up on a reply unless more of it arrives. Fails if that time has come.
    pub(super) fn limit(&mut self, deadline: Instant) -> Result<Instant, Fault> {
        let limit = deadline.min(self.transport.socket().active + PATIENCE);
        if Instant::now() < limit { Ok(limit) } else { Err(self.fault(Cause::Silent)) }
    }

    /// The next reply or notification, if it is whole by `until`. A part is kept for the next call.
    pub(super) fn poll(&mut self, until: Instant) -> Result<Option<Value>, Fault> {
        self.transport.socket().deadline = until;
        let mut reader = Reader { transport: &mut *self.transport, error: None };
        match (self.parser.parse_value(&mut reader), reader.error) {
            (Ok(Value::ServerError(error)), _) => Err(self.fault(Cause::Refused(error.into()))),
            (Ok(reply), _) => Ok(Some(reply)),
            (Err(_), Some(error)) if error.kind() == ErrorKind::TimedOut => Ok(None),
            (Err(_), Some(error)) => Err(self.broken(error)),
            (Err(_), None) => Err(self.garbled()),
        }
    }

    /// As `poll`, for a connection that has subscribed. It pings a quiet server, and fails if that stays
    /// silent: a proxy can end the session and keep the socket open.
    pub(super) fn listen(&mut self, until: Instant) -> Result<Option<Value>, Fault> {
        let heard = self.poll(until);
        if !matches!(heard, Ok(None)) {
            self.has_pinged = false;
        } else if self.has_pinged {
            self.limit(Instant::now() + PATIENCE)?;
        } else if self.transport.socket().active.elapsed() >= PING_AFTER {
            self.send(&redis::cmd("PING").get_packed_command(), Instant::now() + PATIENCE)?;
            self.has_pinged = true;
        }
        heard
    }

    pub(super) fn garbled(&self) -> Fault {
        let text = "does not answer as Redis does; check the port, and whether it wants TLS";
        self.fault(Cause::Unusable(text.to_owned()))
    }

    fn broken(&self, error: io::Error) -> Fault {
        self.fault(match error.kind() {
            ErrorKind::TimedOut => Cause::Silent,
            _ => Tls::cause(&error).unwrap_or(Cause::Broken(error)),
        })
    }
}

/// Keeps the error of a read, because the parser drops the TLS error inside it.
struct Reader<'a> {
    transport: &'a mut dyn Transport,
    error: Option<io::Error>,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = match self.transport.read(buffer) {
            Ok(0) => io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"),
            Ok(len) => return Ok(len),
            Err(error) => error,
        };
        Err(self.error.insert(error).kind().into())
    }
}
