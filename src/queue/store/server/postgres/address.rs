//! Where the server is, and how to log in.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use tokio_postgres::config::Host;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};

use super::tls::{TlsSettings, invalid};
use crate::queue::types::QueueError;

/// The silence after which TCP checks that the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// With several hosts, the silence after which the next is tried.
const NEXT_HOST: Duration = Duration::from_secs(2);

/// What must be polled for a [`Client`] to work.
pub(super) type Wire =
    tokio_postgres::Connection<Socket, <Connector as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub(crate) struct Address {
    config: Config,
    tls: Connector,
}

#[cfg(feature = "postgres-tls")]
pub(super) type Connector = tokio_postgres_rustls::MakeRustlsConnect;
#[cfg(not(feature = "postgres-tls"))]
pub(super) type Connector = tokio_postgres::NoTls;

#[cfg(feature = "postgres-tls")]
fn connector(settings: &TlsSettings<'_>) -> Result<Connector, QueueError> {
    super::trust::client_config(settings).map(Connector::new)
}

#[cfg(not(feature = "postgres-tls"))]
fn connector(settings: &TlsSettings<'_>) -> Result<Connector, QueueError> {
    if settings.mode()? >= super::tls::Mode::Require {
        return Err(invalid("this `sslmode` needs tickwheel's feature `postgres-tls`"));
    }
    Ok(tokio_postgres::NoTls)
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, QueueError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        if !["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
            return Err(invalid(
                "it must start with `postgres://`, as in `postgres://localhost/shop`",
            ));
        }
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            return Err(invalid(
                "write `@`, `/` and `?` in a name or a password as `%40`, `%2F` and `%3F`",
            ));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut tls = TlsSettings::default();
        let others = query.split('&').filter(|pair| !pair.is_empty() && !tls.take(pair));
        let url = format!("postgres://{location}?{}", Vec::from_iter(others).join("&"));
        let mut config = url.parse::<Config>().map_err(|error| match error.source() {
            // The driver names an unknown option, which could be the rest of a password.
            Some(cause) if !query.contains("password=") => invalid(cause),
            _ => invalid("an option is unknown, or has a bad value; write `&` as `%26`"),
        })?;
        let hosts = config.get_hosts().len().max(config.get_hostaddrs().len());
        if hosts == 0 {
            return Err(invalid("it names no host; for a socket, add `?host=/var/run/postgresql`"));
        }
        if hosts > 1 && config.get_connect_timeout().is_none() {
            config.connect_timeout(NEXT_HOST);
        }
        if config.get_application_name().is_none() {
            config.application_name("tickwheel");
        }
        if !query.contains("keepalives_idle=") {
            config.keepalives_idle(KEEPALIVE);
        }
        config.ssl_mode(tls.ssl_mode()?);
        Ok(Self { config, tls: connector(&tls)? })
    }

    pub(super) async fn connect(&self) -> Result<(Client, Wire), tokio_postgres::Error> {
        self.config.connect(Connector::clone(&self.tls)).await
    }
}

/// The first host and its port.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.config.get_hosts().first(), self.config.get_hostaddrs().first()) {
            (Some(Host::Tcp(name)), _) => f.write_str(name)?,
            #[cfg(unix)]
            (Some(Host::Unix(folder)), _) => folder.display().fmt(f)?,
            (None, Some(ip)) => ip.fmt(f)?,
            (None, None) => {}
        }
        write!(f, ":{}", self.config.get_ports().first().unwrap_or(&5432))
    }
}
