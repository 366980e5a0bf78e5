//! Reading a server's URL.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisError};

use super::address::Address;
use super::options::{Login, Options};
use super::tls::Tls;
use crate::queue::types::QueueError;

/// The ways to say in a query that TLS is not wanted.
const OFF: [&str; 9] = ["false", "f", "no", "n", "0", "off", "none", "disable", "disabled"];

/// A server, and how to connect and log in to it.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) address: Address,
    pub(super) tls: Option<Tls>,
    pub(super) login: Login,
    pub(super) database: i64,
    /// Which of a host name's IP addresses is tried first. It moves on when one takes the connection
    /// and then fails.
    pub(super) turn: Arc<AtomicUsize>,
}

impl Node {
    /// Returns at least one node.
    pub(super) fn parse_all(
        urls: &[impl AsRef<str>],
        options: &Options,
    ) -> Result<Vec<Self>, QueueError> {
        let parsed = urls.iter().map(|url| Self::parse(url.as_ref(), options));
        let (mut nodes, secure): (Vec<Self>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        if nodes.is_empty() {
            return Err(invalid("the list of URLs is empty"));
        }
        if secure.contains(&true) && secure.contains(&false) {
            return Err(invalid("some of the URLs ask for TLS and some do not"));
        }
        if secure.contains(&true) {
            let hosts = nodes.iter().filter_map(|node| node.address.host());
            let tls = Some(Tls::new(options, &Vec::from_iter(hosts))?);
            nodes.iter_mut().for_each(|node| node.tls.clone_from(&tls));
        } else if options.roots.is_some() || options.identity.is_some() {
            return Err(invalid("certificates were given, so it must start with `rediss://`"));
        }
        Ok(nodes)
    }

    /// Also returns whether the URL asks for TLS.
    fn parse(url: &str, options: &Options) -> Result<(Self, bool), QueueError> {
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| {
            invalid("it must start with `redis://`, as in `redis://localhost:6379`")
        })?;
        let scheme = scheme.to_ascii_lowercase();
        if scheme.ends_with("sentinel") {
            return Err(invalid(
                "give `connect_redis_sentinel` a `redis://` URL for each sentinel",
            ));
        } else if scheme.ends_with("cluster") {
            return Err(invalid("give `connect_redis_cluster` a `redis://` URL for each node"));
        }
        let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
        let is_socket = scheme.ends_with("unix");
        let is_secure = matches!(&*scheme, "rediss" | "valkeys");
        if is_socket && login.contains(':') && !login.contains('?') {
            return Err(invalid("a socket's login follows its path, as `?user=...&pass=...`"));
        }
        if !is_socket && login.contains(['/', '?', '#']) {
            return Err(invalid("write `/`, `?` and `#` in a password as `%2F`, `%3F` and `%23`"));
        }
        if !is_socket && server.split('?').next().is_some_and(|hosts| hosts.contains(',')) {
            return Err(invalid(
                "it names several servers, as only `redis+sentinel://` and `redis+cluster://` may",
            ));
        }
        if is_secure && server.contains('#') {
            return Err(invalid("TLS always checks the certificate; give the CA that signed it"));
        }
        // The `redis` crate refuses `rediss://` unless its own TLS feature is on.
        let url = format!("{}://{rest}", if is_secure { "redis" } else { &scheme });
        let info = url.as_str().into_connection_info().map_err(|error: RedisError| {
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
        let node =
            Self { address, tls: None, login, database: settings.db(), turn: Arc::default() };
        node.check_query(&url, is_secure, options);
        Ok((node, is_secure))
    }

    /// Other clients take settings from the query that the `redis` crate ignores. Warns of those that
    /// differ from what this node has. To honour or refuse them would stop a program that works with 0.1.
    fn check_query(&self, url: &str, is_secure: bool, options: &Options) {
        let Some(url) = redis::parse_redis_url(url) else { return };
        let Login { user, password } = &self.login;
        let user = if user.is_empty() { "default" } else { user };
        let how_to_log_in = match self.address {
            Address::Tcp(..) => "a login goes before the host, as `user:password@`",
            Address::Unix(_) => "a socket's login follows its path, as `?user=...&pass=...`",
        };
        for (name, value) in url.query_pairs() {
            let is_bare = url.query().unwrap_or_default().split('&').any(|pair| pair == name);
            let is_off = OFF.iter().any(|off| value.eq_ignore_ascii_case(off));
            let cause = match &*name.to_ascii_lowercase() {
                _ if value.is_empty() && !is_bare => continue,
                "ssl" | "tls" if !is_secure && !is_off => "for TLS it must start with `rediss://`",
                "db" | "database" if value.parse() != Ok(self.database) => match self.address {
                    Address::Tcp(..) => "the database follows the host, as `/database`",
                    Address::Unix(_) => "a socket's database follows its path, as `?db=...`",
                },
                "user" | "username" if value != user => how_to_log_in,
                "pass" | "password" if value != *password => how_to_log_in,
                _ => continue,
            };
            options.warn(&format!("a setting in the Redis URL's query is ignored: {cause}"));
        }
    }

    /// As a server that holds data, for which the builder's login replaces the URL's.
    pub(super) fn for_data(self, options: &Options) -> Self {
        Self { login: options.login.clone().unwrap_or(self.login), ..self }
    }

    /// Another server, with this one's TLS settings, login and database.
    pub(super) fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }
}

/// `cause` must quote no part of the URL: a stray character can make a password look like a host.
fn invalid(cause: &str) -> QueueError {
    QueueError::InvalidArgument(format!("bad Redis URL: {cause}"))
}
