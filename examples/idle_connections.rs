//! A TCP server that closes connections which fall silent. Each read resets the connection's timer.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::Wheel;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const IDLE: Duration = Duration::from_millis(300);

fn serve(wheel: &Wheel, mut stream: TcpStream) -> Result<()> {
    let socket = stream.try_clone()?;
    // If the client leaves first, the guard takes the timer away.
    let idle = wheel.schedule(IDLE, move || _ = socket.shutdown(Shutdown::Both))?.cancel_on_drop();
    while stream.read(&mut [0; 512])? > 0 {
        idle.reset(IDLE);
    }
    Ok(())
}

/// Sends a ping every 100 ms for a while, then waits to be thrown out.
fn client(server: SocketAddr, pings: u32) -> Result<()> {
    let (mut stream, start) = (TcpStream::connect(server)?, Instant::now());
    for _ in 0..pings {
        thread::sleep(Duration::from_millis(100));
        stream.write_all(b"ping")?;
    }
    stream.read_to_end(&mut Vec::new())?;
    println!("the client that sent {pings} pings was closed after {:.0?}", start.elapsed());
    Ok(())
}

fn main() -> Result<()> {
    let (wheel, listener) = (&Wheel::new(), TcpListener::bind("127.0.0.1:0")?);
    let address = listener.local_addr()?;
    println!("listening on {address}, with an idle limit of {IDLE:?}");
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for pings in [0, 3, 8] {
            threads.push(scope.spawn(move || client(address, pings)));
            let (stream, _) = listener.accept()?;
            threads.push(scope.spawn(move || serve(wheel, stream)));
        }
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}
