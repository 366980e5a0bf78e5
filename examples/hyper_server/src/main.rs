//! A hyper server that drops clients who are slow to send their headers. The timeout fires on the
//! wheel, and tokio's own timer is off.
//!
//! Run it with `cargo run -p tickwheel-hyper-server`.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use hyper::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tickwheel::Wheel;

const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> io::Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    println!("listening on http://{}", listener.local_addr()?);
    println!("a client that sends nothing is dropped after {HEADER_TIMEOUT:?}");
    serve(listener, Wheel::global().clone())
}

fn serve(listener: std::net::TcpListener, wheel: Wheel) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(wheel).header_read_timeout(HEADER_TIMEOUT);
    let hello = service_fn(|_| async { Ok::<_, Infallible>(Response::new("hello\n".to_owned())) });

    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (stream, client) = listener.accept().await?;
            let connection = http.serve_connection(TokioIo::new(stream), hello);
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    println!("{client}: {error}");
                }
            });
        }
    })
}
