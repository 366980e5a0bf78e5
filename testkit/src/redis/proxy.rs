//! Stands between a queue and its server, and loses a reply on request.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Server;

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    lose_reply: AtomicBool,
    last_request: Mutex<Vec<u8>>,
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let (target, path) = (server.socket(), server.socket().with_file_name("proxy"));
        let (listener, shared) = (UnixListener::bind(&path).unwrap(), Arc::<Shared>::default());
        let proxy =
            Self { url: format!("redis+unix://{}", path.display()), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&target) else { return };
                let (requests, replies) = (shared.clone(), shared.clone());
                pass_on(&client, &server, move |request| {
                    *requests.last_request.lock().unwrap() = request.to_vec();
                    true
                });
                pass_on(&server, &client, move |_| !replies.lose_reply.swap(false, SeqCst));
            }
        });
        proxy
    }

    /// Runs `call`, whose first request is carried out but answered by a closed connection.
    pub fn losing_the_reply<R>(&self, call: impl FnOnce() -> R) -> R {
        self.shared.lose_reply.store(true, SeqCst);
        let result = call();
        assert!(!self.shared.lose_reply.load(SeqCst), "no reply was lost");
        result
    }

    pub fn last_request(&self) -> Vec<u8> {
        self.shared.last_request.lock().unwrap().clone()
    }
}

fn pass_on(from: &UnixStream, to: &UnixStream, allow: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if !allow(&buffer[..len]) || to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
