//! A way to the test's broker that is slow, or that changes what passes.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Changes the payload of a frame of this kind.
pub type Edit = fn(kind: u8, payload: &mut Vec<u8>);

#[derive(Clone, Copy)]
pub struct Proxy {
    /// Each way.
    pub latency: Duration,
    pub to_broker: Edit,
    pub from_broker: Edit,
}

impl Proxy {
    pub const PLAIN: Self =
        Self { latency: Duration::ZERO, to_broker: |_, _| {}, from_broker: |_, _| {} };

    /// Returns the URL to use in place of `url`.
    pub fn before(self, url: &str) -> String {
        let broker = url.split('/').nth(2).unwrap().rsplit('@').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&broker, &listener.local_addr().unwrap().to_string());
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (mut client, _) = listener.accept()?;
                let mut server = TcpStream::connect(&broker)?;
                let mut greeting = [0; 8];
                if client.read_exact(&mut greeting).is_ok() {
                    server.write_all(&greeting)?;
                    self.pump(client.try_clone()?, server.try_clone()?, self.to_broker);
                    self.pump(server, client, self.from_broker);
                }
            }
        });
        url
    }

    fn pump(self, from: TcpStream, mut to: TcpStream, edit: Edit) {
        let (sender, frames) = mpsc::channel();
        let mut from = BufReader::new(from);
        thread::spawn(move || {
            while let Ok(frame) = read_frame(&mut from, edit) {
                let _ = sender.send((Instant::now() + self.latency, frame));
            }
        });
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let _ = frames.iter().try_for_each(|(due, frame)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&frame)
            });
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}

fn read_frame(from: &mut impl Read, edit: Edit) -> io::Result<Vec<u8>> {
    let (mut start, mut len, mut end) = ([0; 3], [0; 4], [0]);
    from.read_exact(&mut start)?;
    from.read_exact(&mut len)?;
    let mut payload = vec![0; u32::from_be_bytes(len) as usize];
    from.read_exact(&mut payload)?;
    from.read_exact(&mut end)?;
    edit(start[0], &mut payload);
    Ok([&start[..], &(payload.len() as u32).to_be_bytes(), &payload, &end].concat())
}

/// Replaces the first `old` in `payload`.
pub fn replace(payload: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    if let Some(at) = payload.windows(old.len()).position(|window| window == old) {
        payload.splice(at..at + old.len(), new.iter().copied());
    }
}
