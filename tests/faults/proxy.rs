//! The network between one client and one host: a port on loopback that leads to a server's socket.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use testkit::SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Requests,
    Replies,
}

pub const BOTH_WAYS: &[Way] = &[Way::Requests, Way::Replies];

/// What becomes of the bytes that go one way.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fate {
    #[default]
    Pass,
    Delay(Duration),
    /// They arrive then, even if their sender has given up or died.
    HoldUntil(Instant),
    /// The next are lost, and their connection is closed.
    Cut,
    /// They are lost for good, and so is the news that the other side has closed.
    Swallow,
}

/// By [`Way`].
type Fates = [Fate; 2];

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    target: PathBuf,
    /// For new connections.
    fates: Fates,
    connections: Vec<Weak<Connection>>,
}

struct Connection {
    client: TcpStream,
    /// None if the host was silent from the start.
    server: Option<UnixStream>,
    fates: Mutex<Fates>,
}

impl Proxy {
    pub fn start(target: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = State { target, fates: Fates::default(), connections: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| state.lock().unwrap().accept(client));
        });
        proxy
    }

    pub fn lead_to(&self, target: PathBuf) {
        self.state.lock().unwrap().target = target;
    }

    /// Holds for the open connections, and for new ones until [`Self::heal`].
    pub fn afflict(&self, ways: &[Way], fate: Fate) {
        let mut state = self.state.lock().unwrap();
        for &way in ways {
            state.fates[way as usize] = fate;
            for connection in state.connections.iter().filter_map(Weak::upgrade) {
                let old = &mut connection.fates.lock().unwrap()[way as usize];
                // A stream that has lost bytes cannot go on.
                if *old != Fate::Swallow {
                    *old = fate;
                }
            }
        }
    }

    /// Bytes that are being held are still late, and a connection that swallows goes on doing so.
    pub fn heal(&self) {
        self.afflict(BOTH_WAYS, Fate::Pass);
    }

    /// Closes all connections, idle ones too.
    pub fn cut(&self) {
        let state = self.state.lock().unwrap();
        state.connections.iter().filter_map(Weak::upgrade).for_each(|it| it.close());
    }
}

impl State {
    fn accept(&mut self, client: TcpStream) {
        let is_silent = self.fates[Way::Requests as usize] == Fate::Swallow;
        let server = if is_silent { None } else { UnixStream::connect(&self.target).ok() };
        if server.is_none() && !is_silent {
            return;
        }
        let _ = client.set_nodelay(true);
        let connection = Arc::new(Connection { client, server, fates: Mutex::new(self.fates) });
        self.connections.retain(|connection| connection.strong_count() > 0);
        self.connections.push(Arc::downgrade(&connection));
        for &way in BOTH_WAYS {
            let connection = connection.clone();
            thread::spawn(move || match (&connection.client, &connection.server, way) {
                (client, Some(server), Way::Requests) => connection.pass_on(client, server, way),
                (client, Some(server), Way::Replies) => connection.pass_on(server, client, way),
                (client, None, Way::Requests) => connection.pass_on(client, std::io::sink(), way),
                (_, None, Way::Replies) => {}
            });
        }
    }
}

impl Connection {
    fn pass_on(&self, mut from: impl Read, mut to: impl Write, way: Way) {
        let mut buffer = [0; 1 << 14];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            let fate = self.fates.lock().unwrap()[way as usize];
            match fate {
                Fate::Pass => {}
                Fate::Delay(delay) => thread::sleep(delay),
                Fate::HoldUntil(end) => {
                    thread::sleep(end.saturating_duration_since(Instant::now()))
                }
                Fate::Cut => break,
                Fate::Swallow if len > 0 => continue,
                Fate::Swallow if way == Way::Replies => return,
                // The server finds out in the end, as by its keepalives, or it would run out of sessions.
                Fate::Swallow => thread::sleep(5 * SECOND),
            }
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        self.close();
    }

    fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.as_ref().map(|server| server.shutdown(Shutdown::Both));
    }
}
