//! The connection to the server: making it, making it again, and saying what went wrong.

use std::thread;
use std::time::{Duration, Instant};

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    Client, Cmd, Connection, ConnectionLike, ErrorKind, IntoConnectionInfo, ProtocolVersion,
    RedisError, RedisResult, Value,
};

use super::script::SCRIPT;
use crate::queue::types::{QueueError, StoreErrorKind};

/// The longest wait for a connection, or for the next bytes on it.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The silence after which TCP checks that the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The pause before connecting again, after this many failures in a row: none, then up to 1 s.
pub(super) fn pause(failures: u32) -> Duration {
    let millis = ((10u64 << failures.saturating_sub(1).min(7)) - 10).min(1000);
    Duration::from_millis(fastrand::u64(millis / 2..=millis))
}

/// Where the server is, and how to log in.
#[derive(Clone)]
pub(crate) struct Server(Client);

impl Server {
    pub(crate) fn parse(url: &str) -> Result<Self, QueueError> {
        // The message never quotes the URL, nor a part that a stray character has cut from a password.
        let invalid = |cause: &str| QueueError::InvalidArgument(format!("bad Redis URL: {cause}"));
        let (scheme, rest) = url.split_once("://").ok_or_else(|| {
            invalid("it must start with `redis://`, as in `redis://localhost:6379`")
        })?;
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        let is_socket = scheme.to_ascii_lowercase().ends_with("unix");
        if is_socket && login.contains(':') && !login.contains('?') {
            return Err(invalid("a socket's login follows its path, as `?user=...&pass=...`"));
        }
        if !is_socket && login.contains(['/', '?', '#']) {
            return Err(invalid("write `/`, `?` and `#` in a password as `%2F`, `%3F` and `%23`"));
        }
        let cause = |error: RedisError| {
            let text = error.to_string();
            invalid(text.split(" - ").next().unwrap_or_default())
        };
        let info = url.into_connection_info().map_err(cause)?;
        let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = info
            .set_redis_settings(login.set_skip_set_lib_name())
            .set_tcp_settings(tcp.set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE)));
        Client::open(info).map(Self).map_err(cause)
    }

    pub(super) fn connect(&self) -> RedisResult<Connection> {
        let mut connection = self.0.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        // A server that wants a password says so to a short command, but hangs up on a long one.
        redis::cmd("PING").exec(&mut connection)?;
        Ok(connection)
    }

    pub(super) fn explain(&self, error: &RedisError) -> QueueError {
        let kind = classify(error);
        let address = self.0.get_connection_info().addr();
        let problem = match kind {
            _ if error.is_timeout() => "did not answer in time",
            _ if error.is_cluster_error() => "is part of a cluster, which is not supported",
            StoreErrorKind::Unreachable => "cannot be reached",
            StoreErrorKind::NotAQueue => "holds something else under the queue's keys",
            _ => "refused",
        };
        QueueError::store(kind, format_args!("Redis at {address} {problem}: {error}"))
    }
}

fn classify(error: &RedisError) -> StoreErrorKind {
    match error.code() {
        _ if error.is_io_error() => StoreErrorKind::Unreachable,
        _ if error.kind() == ErrorKind::AuthenticationFailed => StoreErrorKind::PermissionDenied,
        Some("LOADING" | "BUSY" | "MASTERDOWN" | "NOSCRIPT") => StoreErrorKind::Unreachable,
        Some("NOAUTH" | "WRONGPASS" | "NOPERM" | "READONLY") => StoreErrorKind::PermissionDenied,
        Some("OOM") => StoreErrorKind::OutOfSpace,
        Some("WRONGTYPE") => StoreErrorKind::NotAQueue,
        _ => StoreErrorKind::Other,
    }
}

/// The connection on which the script runs.
pub(super) struct Link {
    server: Server,
    connection: Option<Connection>,
}

impl Link {
    /// Tries once, so that a wrong address fails at once.
    pub(super) fn open(server: Server) -> Result<Self, QueueError> {
        let connection = server.connect().map_err(|error| server.explain(&error))?;
        Ok(Self { server, connection: Some(connection) })
    }

    pub(super) fn server(&self) -> &Server {
        &self.server
    }

    /// Runs the script, and repeats it until the deadline. `run.lua` says why that is safe.
    pub(super) fn invoke(&mut self, command: &Cmd, deadline: Instant) -> Result<Value, QueueError> {
        let mut failures = 0;
        loop {
            let error = match self.try_invoke(command) {
                Ok(reply) => return Ok(reply),
                Err(error) => self.server.explain(&error),
            };
            self.connection = None;
            failures += 1;
            let pause = pause(failures);
            if !error.is_unreachable() || Instant::now() + pause >= deadline {
                return Err(error);
            }
            thread::sleep(pause);
        }
    }

    /// Explains the failure of one step.
    pub(super) fn refusal(&mut self, error: &RedisError) -> QueueError {
        if error.code() == Some("READONLY") {
            // After a failover, the same address may lead to the new primary.
            self.connection = None;
        }
        self.server.explain(error)
    }

    fn try_invoke(&mut self, command: &Cmd) -> RedisResult<Value> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.server.connect()?),
        };
        let mut reply = connection.req_command(command)?;
        if matches!(&reply, Value::ServerError(error) if error.code() == "NOSCRIPT") {
            SCRIPT.load(connection)?;
            reply = connection.req_command(command)?;
        }
        match reply {
            Value::ServerError(error) => Err(error.into()),
            reply => Ok(reply),
        }
    }
}
