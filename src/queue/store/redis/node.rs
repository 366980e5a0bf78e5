//! Where a server is, and how to log in to it.

use std::fmt;
use std::path::PathBuf;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisError};

use super::options::Options;
use super::tls::Tls;
use crate::queue::types::QueueError;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// An address that this server has named. A server leaves out a host that is its own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.trim_matches(['[', ']']).to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// With both parts empty, there is no logging in.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: String,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) address: Address,
    pub(super) tls: Option<Tls>,
    pub(super) login: Login,
    pub(super) database: i64,
}

impl Node {
    /// Returns at least one node.
    pub(super) fn parse_all(
        urls: &[impl AsRef<str>],
        options: &Options,
    ) -> Result<Vec<Self>, QueueError> {
        let parsed = urls.iter().map(|url| Self::parse(url.as_ref()));
        let (mut nodes, secure): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        if nodes.is_empty() {
            return Err(invalid("the list of URLs is empty"));
        }
        if secure.contains(&true) && secure.contains(&false) {
            return Err(invalid("some of the URLs ask for TLS and some do not"));
        }
        if secure.contains(&true) {
            let tls = Some(Tls::new(options)?);
            nodes.iter_mut().for_each(|node| node.tls.clone_from(&tls));
        } else if options.roots.is_some() || options.identity.is_some() {
            return Err(invalid("certificates were given, so it must start with `rediss://`"));
        }
        Ok(nodes)
    }

    /// Also returns whether the URL asks for TLS.
    fn parse(url: &str) -> Result<(Self, bool), QueueError> {
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| {
            invalid("it must start with `redis://`, as in `redis://localhost:6379`")
        })?;
        let scheme = scheme.to_ascii_lowercase();
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let is_socket = scheme.ends_with("unix");
        let is_secure = matches!(&*scheme, "rediss" | "valkeys");
        if is_socket && login.contains(':') && !login.contains('?') {
            return Err(invalid("a socket's login follows its path, as `?user=...&pass=...`"));
        }
        if !is_socket && login.contains(['/', '?', '#']) {
            return Err(invalid("write `/`, `?` and `#` in a password as `%2F`, `%3F` and `%23`"));
        }
        if !is_socket && place.split('?').next().is_some_and(|hosts| hosts.contains(',')) {
            return Err(invalid("it names several servers; give each a URL of its own"));
        }
        if is_secure && place.contains('#') {
            return Err(invalid("TLS always checks the certificate; give the CA that signed it"));
        }
        // The `redis` crate reads a TLS scheme only if it is to make the connection as well.
        let url = format!("{}://{rest}", if is_secure { "redis" } else { &scheme });
        let info = url.into_connection_info().map_err(|error: RedisError| {
            invalid(error.to_string().split(" - ").next().unwrap_or_default())
        })?;
        let address = match info.addr() {
            ConnectionAddr::Tcp(host, port) => Address::Tcp(host.clone(), *port),
            ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
            _ => return Err(invalid("this kind of address is not supported")),
        };
        let settings = info.redis_settings();
        let login = Login {
            user: settings.username().unwrap_or_default().to_owned(),
            password: settings.password().unwrap_or_default().to_owned(),
        };
        Ok((Self { address, tls: None, login, database: settings.db() }, is_secure))
    }

    /// With the builder's login, if it has one.
    pub(super) fn for_data(self, options: &Options) -> Self {
        Self { login: options.login.clone().unwrap_or(self.login), ..self }
    }

    /// Another server, which is entered as this one is.
    pub(super) fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }
}

/// The cause never quotes the URL, nor a part that a stray character has cut from a password.
fn invalid(cause: &str) -> QueueError {
    QueueError::InvalidArgument(format!("bad Redis URL: {cause}"))
}
