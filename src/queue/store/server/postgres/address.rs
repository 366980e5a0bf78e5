//! Where the server is, and making a connection to it.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};

use super::fault::Fault;
use super::password::Passwords;
use super::rota::Rota;
use super::tls::{Connector, Tls};
use super::url::{Server, Url};
use crate::queue::types::QueueError;

/// `connect_timeout` with several hosts, so that one which hangs does not use up a call's time.
const AMONG_SEVERAL: Duration = Duration::from_secs(4);

/// What must be polled for a [`Client`] to work.
pub(super) type Wire =
    tokio_postgres::Connection<Socket, <Connector as MakeTlsConnect<Socket>>::Stream>;

type Connected = Result<(Client, Wire), Fault>;

/// Clones share what they learn about which host answers.
#[derive(Clone)]
pub(crate) struct Address(Arc<Shared>);

struct Shared {
    /// The driver's settings, without a host.
    config: Config,
    /// Each with a rota for the IP addresses of its name.
    servers: Vec<(Server, Rota)>,
    rota: Rota,
    tls: Tls,
    passwords: Passwords,
    /// For each attempt, from the first packet to the end of the login.
    limit: Duration,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, QueueError> {
        let Url { config, servers, tls, passfile } = Url::parse(url)?;
        let usual = if servers.len() > 1 { AMONG_SEVERAL } else { Duration::MAX };
        Ok(Self(Arc::new(Shared {
            limit: config.get_connect_timeout().copied().unwrap_or(usual),
            tls: Tls::new(&tls, &config, servers.iter().any(Server::is_tcp))?,
            passwords: Passwords::new(passfile),
            servers: servers.into_iter().map(|server| (server, Rota::default())).collect(),
            rota: Rota::default(),
            config,
        })))
    }

    /// The future may be dropped at any time. The next one then starts with another host.
    pub(super) async fn connect(&self) -> Connected {
        let wanted = self.0.config.get_target_session_attrs();
        if wanted != TargetSessionAttrs::Any || self.0.servers.len() == 1 {
            return self.any_server(wanted).await;
        }
        // A queue writes, so a standby is the last resort.
        match self.any_server(TargetSessionAttrs::ReadWrite).await {
            Err(Fault::WrongRole(server, _)) => self.clone().server(server, wanted).await,
            other => other,
        }
    }

    /// For when a connection has fallen silent: the next one tries its host last.
    pub(super) fn try_others_first(&self) {
        self.0.servers[self.0.rota.first(self.0.servers.len())].1.pass();
        self.0.rota.pass();
    }

    async fn any_server(&self, wanted: TargetSessionAttrs) -> Connected {
        self.0.rota.race(self.0.servers.len(), |index| self.clone().server(index, wanted)).await
    }

    async fn server(self, index: usize, wanted: TargetSessionAttrs) -> Connected {
        let (server, rota) = &self.0.servers[index];
        let ips = match (&server.host, server.ip) {
            (Host::Tcp(name), None) => {
                let found = timeout(self.0.limit, lookup_host((&**name, server.port))).await?;
                found.map_err(Fault::Unresolved)?.map(|address| Some(address.ip())).collect()
            }
            (_, ip) => vec![ip],
        };
        rota.race(ips.len(), |turn| self.clone().attempt(index, ips[turn], wanted)).await
    }

    async fn attempt(
        self,
        index: usize,
        ip: Option<IpAddr>,
        wanted: TargetSessionAttrs,
    ) -> Connected {
        let (server, mut config) = (&self.0.servers[index].0, self.0.config.clone());
        match &server.host {
            Host::Tcp(name) => config.host(name),
            #[cfg(unix)]
            Host::Unix(folder) => config.host_path(folder),
        };
        config.port(server.port).target_session_attrs(wanted);
        match ip {
            Some(ip) => config.hostaddr(ip).ssl_mode(self.0.tls.mode),
            // A socket never has TLS, whatever the URL says.
            None => config.ssl_mode(SslMode::Disable),
        };
        match timeout(self.0.limit, self.log_in(server, config)).await? {
            Err(Fault::Driver(error)) if has_wrong_role(&error) => {
                Err(Fault::WrongRole(index, error))
            }
            other => other,
        }
    }

    /// Looks for a password elsewhere only once the server has asked for one that the URL lacks.
    async fn log_in(&self, server: &Server, mut config: Config) -> Connected {
        let first = self.0.tls.connect(&config).await;
        let lacks_password = first.as_ref().is_err_and(Fault::lacks_password);
        match lacks_password.then(|| self.0.passwords.find(server, &config)).flatten() {
            Some(password) => self.0.tls.connect(config.password(password)).await,
            None => first,
        }
    }
}

/// The driver tells of an unmet `target_session_attrs` by an I/O error of its own making.
fn has_wrong_role(error: &tokio_postgres::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied && it.get_ref().is_some())
}

/// The hosts and their ports.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.0.servers.iter().map(|(server, _)| server.to_string());
        f.write_str(&Vec::from_iter(servers).join(","))
    }
}
