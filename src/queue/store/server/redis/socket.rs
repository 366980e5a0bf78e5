//! A socket on which nothing outlasts a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use redis::io::tcp::socket2::{SockRef, TcpKeepalive};

use super::address::Address;
use super::background::detach;

/// The longest wait for a connection, or for the next bytes of a request or its reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// The silence after which TCP checks that the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The longest that one system call blocks.
const MAX_BLOCK: Duration = Duration::from_secs(1);

/// A socket, or TLS on one.
pub(super) trait Transport: Read + Write + Send {
    fn socket(&mut self) -> &mut Socket;
}

trait Stream: Read + Write + Send {
    fn options(&self) -> SockRef<'_>;
}

impl Stream for TcpStream {
    fn options(&self) -> SockRef<'_> {
        self.into()
    }
}

#[cfg(unix)]
impl Stream for UnixStream {
    fn options(&self) -> SockRef<'_> {
        self.into()
    }
}

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    /// Reads and writes fail with `TimedOut` from then on.
    pub(super) deadline: Instant,
    /// When bytes last went either way.
    pub(super) active: Instant,
    read_timeout: Duration,
    write_timeout: Duration,
}

impl Socket {
    /// Of several IP addresses, `turn` picks the one to start with.
    pub(super) fn dial(address: &Address, turn: usize, deadline: Instant) -> io::Result<Self> {
        let stream = match address {
            Address::Tcp(host, port) => dial_tcp(resolve(host, *port, deadline)?, turn, deadline)?,
            Address::Unix(path) => dial_unix(path, deadline)?,
        };
        let (read_timeout, write_timeout) = Default::default();
        Ok(Self { stream, deadline, active: Instant::now(), read_timeout, write_timeout })
    }

    /// Returns `None` if the system call is to be made again.
    fn finished(&mut self, result: io::Result<usize>) -> Option<io::Result<usize>> {
        match result.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => return None,
            // Windows reports the socket's own timeout so. On other systems, TCP has given up.
            Err(ErrorKind::TimedOut) if cfg!(windows) => return None,
            Err(ErrorKind::TimedOut) => return Some(Err(ErrorKind::ConnectionAborted.into())),
            _ => self.active = Instant::now(),
        }
        Some(result)
    }
}

impl Transport for Socket {
    fn socket(&mut self) -> &mut Socket {
        self
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if adjust(&mut self.read_timeout, self.deadline)? {
                self.stream.options().set_read_timeout(Some(self.read_timeout))?;
            }
            let result = self.stream.read(buffer);
            if let Some(result) = self.finished(result) {
                return result;
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let deadline = self.deadline.min(Instant::now() + PATIENCE);
        loop {
            if adjust(&mut self.write_timeout, deadline)? {
                self.stream.options().set_write_timeout(Some(self.write_timeout))?;
            }
            let result = self.stream.write(bytes);
            if let Some(result) = self.finished(result) {
                return result;
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fits a timeout to the deadline, and says whether it changed. One that is nearly right is kept,
/// which spares each call two system calls.
fn adjust(timeout: &mut Duration, deadline: Instant) -> io::Result<bool> {
    let left = time_left(deadline)?.min(MAX_BLOCK);
    let is_off = timeout.abs_diff(left) > left / 32;
    if is_off {
        *timeout = left;
    }
    Ok(is_off)
}

/// At least 1 ms, because the system takes a timeout that rounds to nothing as no limit.
fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
    Ok(left.max(Duration::from_millis(1)))
}

fn dial_tcp(
    mut addresses: Vec<SocketAddr>,
    turn: usize,
    deadline: Instant,
) -> io::Result<Box<dyn Stream>> {
    let first = turn % addresses.len().max(1);
    addresses.rotate_left(first);
    let mut failure = io::Error::other("its name has no address");
    for (n, address) in addresses.iter().enumerate() {
        // One address that is silent must leave time for the others.
        let share = time_left(deadline)? / (addresses.len() - n).min(2) as u32;
        match TcpStream::connect_timeout(address, share) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.options().set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                return Ok(Box::new(stream));
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// The system's resolver takes no time limit, so it runs on a thread that can be left behind.
fn resolve(host: &str, port: u16, deadline: Instant) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let name = (host.to_owned(), port);
    let lookup = detach("tickwheel-dns", move || name.to_socket_addrs().map(Vec::from_iter))?;
    lookup.recv_deadline(deadline).map_err(|_| ErrorKind::TimedOut)?
}

#[cfg(unix)]
fn dial_unix(path: &Path, deadline: Instant) -> io::Result<Box<dyn Stream>> {
    use redis::io::tcp::socket2::{self, Domain, SockAddr, Type};

    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This bounds the wait for a server whose backlog is full.
    socket.set_write_timeout(Some(time_left(deadline)?))?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(Box::new(UnixStream::from(socket)))
}

#[cfg(not(unix))]
fn dial_unix(_: &Path, _: Instant) -> io::Result<Box<dyn Stream>> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn each_address_of_a_name_gets_its_turn() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        for turn in 0..3 {
            let stream = dial_tcp(addresses.into(), turn, Instant::now() + PATIENCE).unwrap();
            let peer = stream.options().peer_addr().unwrap().as_socket();
            assert_eq!(peer, Some(addresses[turn % 2]));
        }
    }
}
