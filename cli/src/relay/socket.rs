//! Opens a connection on a socket of the relay's own, so that each frame passes the [`Screen`].

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::Stream;
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use tokio_util::io::StreamReader;

use super::frames::Screen;
use super::settings::Settings;
use super::{LONGEST_WAIT, Result};

const NO_ANSWER: &str = "it does not answer";

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

type Socket = Compat<Pin<Box<dyn Duplex>>>;

pub async fn connect(settings: &Settings, name: &str) -> Result<Connection> {
    let (uri, frame_max) = (&settings.broker, Arc::new(OnceLock::new()));
    let host = uri.authority.host.trim_matches(['[', ']']);
    let limit = uri.query.connection_timeout().unwrap_or(LONGEST_WAIT);
    let tcp = timeout(limit, TcpStream::connect((host, uri.authority.port)));
    let tcp = tcp.await.map_err(|_| NO_ANSWER)??;
    tcp.set_nodelay(true)?;
    let screen = Screen::new(frame_max.clone());
    let socket = match &settings.tls {
        Some(tls) => screened(tls.handshake(host, tcp).await?, screen),
        None => screened(tcp, screen),
    };

    let socket = Mutex::new(Some(socket));
    let hand_over = async move |_, _| {
        let socket = socket.lock().ok().and_then(|mut socket| socket.take());
        Ok(AsyncTcpStream::Plain(socket.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?))
    };
    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())));
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let open = Connection::connector(uri.clone(), runtime, hand_over, properties);
    let connection = match timeout(LONGEST_WAIT, open).await.map_err(|_| NO_ANSWER)? {
        Ok(connection) => connection,
        Err(error) => {
            let refusal = settings.tls.as_ref().and_then(|tls| tls.late_refusal(&error));
            return Err(refusal.map_or_else(|| error.into(), Into::into));
        }
    };
    frame_max.get_or_init(|| self::frame_max(&connection));
    Ok(connection)
}

/// The most bytes in a frame, as agreed with the broker.
pub fn frame_max(connection: &Connection) -> usize {
    match connection.configuration().frame_max() {
        0 => usize::MAX,
        max => max as usize,
    }
}

fn screened(stream: impl Duplex + 'static, screen: Screen) -> Socket {
    let (reader, writer) = tokio::io::split(stream);
    let reader = StreamReader::new(FramedRead::new(reader, screen));
    let joined: Pin<Box<dyn Duplex>> = Box::pin(tokio::io::join(reader, writer));
    joined.compat()
}

/// lapin takes the type of its socket from its reactor. This one names [`Socket`], and opens none.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_util::AsyncRead + futures_util::AsyncWrite + Send + Unpin + 'static>
    {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
