//! Stands between a queue and its server, and lets a test decide on each command.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use redis::{FromRedisValue, Parser};

use super::Server;

/// What becomes of a command. After any but `Pass`, its connection stays open and gets no more replies.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Pass,
    /// The server runs it.
    LoseReply,
    /// The server's side of the connection is closed.
    EndSession,
}

/// Returns the URL. `decide` is given the words of each command.
pub fn filter(
    server: &Server,
    decide: impl Fn(&[Vec<u8>]) -> Fate + Send + Sync + 'static,
) -> String {
    let (target, listener) = (server.socket(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, decide) = (format!("redis://{}", listener.local_addr().unwrap()), Arc::new(decide));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = UnixStream::connect(&target) else { return };
            let decide = decide.clone();
            thread::spawn(move || {
                serve(&client, &server, &*decide).and(server.shutdown(Shutdown::Both))
            });
        }
    });
    url
}

fn serve(
    client: &TcpStream,
    mut server: &UnixStream,
    decide: &dyn Fn(&[Vec<u8>]) -> Fate,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let is_deaf = Arc::new(AtomicBool::new(false));
    let (mut replies, mut back, hears_nothing) =
        (server.try_clone()?, client.try_clone()?, is_deaf.clone());
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let (Ok(len @ 1..), false) = (replies.read(&mut buffer), hears_nothing.load(SeqCst)) {
            back.write_all(&buffer[..len])?;
        }
        if hears_nothing.load(SeqCst) { Ok(()) } else { back.shutdown(Shutdown::Both) }
    });
    let (mut requests, mut parser) = (BufReader::new(client), Parser::new());
    while let Ok(request) = parser.parse_value(&mut requests) {
        let words = Vec::<Vec<u8>>::from_redis_value(request).unwrap();
        let fate = decide(&words);
        is_deaf.fetch_or(fate != Fate::Pass, SeqCst);
        let _ = match fate {
            Fate::EndSession => server.shutdown(Shutdown::Both),
            _ => server.write_all(&redis::Cmd::new().arg(words).get_packed_command()),
        };
    }
    Ok(())
}
