//! Stands between a queue and its database, and is asked about all that passes.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::thread;

use super::{Database, socket_url};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Request,
    Reply,
}

/// Returns the proxy's URL. If `allow` refuses some bytes, their connection is closed.
pub fn start(
    database: &Database,
    allow: impl Fn(Way, &[u8]) -> bool + Send + Sync + 'static,
) -> String {
    // A socket's name ends in a port, and these are below the server's.
    static COUNT: AtomicU16 = AtomicU16::new(1);
    let (server, port, allow) = (database.server, COUNT.fetch_add(1, SeqCst), Arc::new(allow));
    let listener = UnixListener::bind(server.folder.join(format!(".s.PGSQL.{port}"))).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(server.socket()).unwrap();
            for (from, to, way) in
                [(&client, &server, Way::Request), (&server, &client, Way::Reply)]
            {
                let (from, to, allow) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), allow.clone());
                thread::spawn(move || pass_on(from, to, |bytes| allow(way, bytes)));
            }
        }
    });
    socket_url(&server.folder, port, &database.name)
}

fn pass_on(mut from: UnixStream, mut to: UnixStream, allow: impl Fn(&[u8]) -> bool) {
    let mut buffer = [0; 1 << 16];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        if !allow(&buffer[..len]) || to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
