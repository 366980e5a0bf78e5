//! Reading a URL, which is often the application's own and was written for another driver.
//!
//! An option is honoured, or known not to matter to a queue, or refused. So none that asks for more
//! safety is ignored, not even a misspelt one.

use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

use super::tls::TlsSettings;
use crate::queue::types::QueueError;

/// The silence after which TCP checks that the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Options about another driver's pool, statements and text, or about the application's own tables.
/// They are in lower case, without `_` and `-`.
const IRRELEVANT: &str = "\
    clientencoding encoding charset timezone datestyle schema currentschema searchpath \
    pgbouncer supa workaround uselibpqcompat servertype serverversion \
    statementcachecapacity statementcachesize statementcachemode descriptioncachecapacity \
    preparedstatementcachesize preparedstatements preparethreshold defaultqueryexecmode \
    binaryparameters rewritebatchedinserts \
    connectionlimit maxconnectionlifetime maxidleconnectionlifetime pool poolsize pooltimeout \
    poolmaxconns poolminconns poolminidleconns poolmaxconnlifetime poolmaxconnlifetimejitter \
    poolmaxconnidletime poolhealthcheckperiod \
    sockettimeout statementtimeout locktimeout idleintransactionsessiontimeout tcpkeepalive \
    sslcompression sslpassword krbsrvname gsslib gssdelegation maxprotocolversion";

/// `cause` must not quote the URL. After a stray `@` or `&`, any part of it may belong to the password.
pub(super) fn invalid(cause: impl fmt::Display) -> QueueError {
    QueueError::InvalidArgument(format!("bad PostgreSQL URL: {cause}"))
}

pub(super) struct Url {
    /// Has no host and no port.
    pub(super) config: Config,
    /// At least one.
    pub(super) servers: Vec<Server>,
    pub(super) tls: TlsSettings,
    pub(super) passfile: Option<String>,
}

pub(super) struct Server {
    pub(super) host: Host,
    /// From `hostaddr`. The host is then only the name to expect in a certificate.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
}

impl Server {
    pub(super) fn is_tcp(&self) -> bool {
        matches!(self.host, Host::Tcp(_))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) => write!(f, "{name}:{}", self.port),
            #[cfg(unix)]
            Host::Unix(folder) => write!(f, "{}:{}", folder.display(), self.port),
        }
    }
}

/// The options of a URL, sorted by who reads them. The first two are queries for the driver to parse.
#[derive(Default)]
struct Options {
    session: Vec<String>,
    places: Vec<String>,
    /// The server's settings that sqlx writes as `options[name]=value`.
    settings: Vec<String>,
    tls: TlsSettings,
    passfile: Option<String>,
    fallback_name: Option<String>,
}

impl Url {
    pub(super) fn parse(url: &str) -> Result<Self, QueueError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        if !["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
            return Err(invalid(
                "it must start with `postgres://`, as in `postgres://localhost/shop`",
            ));
        }
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        if login.contains(['/', '?']) || login.matches('@').count() > 1 {
            return Err(invalid(
                "write `@`, `/` and `?` in a name or a password as `%40`, `%2F` and `%3F`",
            ));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
        let mut options = Options::default();
        query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| options.take(pair))?;

        let read = |rest: String| {
            format!("postgres://{rest}").parse::<Config>().map_err(|error| match error.source() {
                // The driver names an unknown option, which could be the rest of a password.
                Some(cause) if !query.contains("password=") => invalid(cause),
                _ => invalid("an option is unknown, or has a bad value; write `&` as `%26`"),
            })
        };
        let mut config = read(format!("{login}/{database}?{}", options.session.join("&")))?;
        let places = read(format!("?{}", options.places.join("&")))?;
        let mut servers = servers(&read(hosts.to_owned())?, &places)?;
        if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut servers);
        }
        if config.get_application_name().is_none() {
            config.application_name(options.fallback_name.as_deref().unwrap_or("tickwheel"));
        }
        if !query.contains("keepalives_idle=") {
            config.keepalives_idle(KEEPALIVE);
        }
        if !options.settings.is_empty() {
            let given = config.get_options().unwrap_or_default();
            config.options(format!("{given} {}", options.settings.join(" ")));
        }
        Ok(Self { config, servers, tls: options.tls, passfile: options.passfile })
    }
}

impl Options {
    fn take(&mut self, pair: &str) -> Result<(), QueueError> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (name, encoded) = pair.split_once('=').ok_or_else(|| {
            invalid("an option has no `=` and no value; write `&` in a value as `%26`")
        })?;
        let (name, value) = (decode(name), decode(encoded));
        if let Some(setting) = name.strip_prefix("options[").and_then(|it| it.strip_suffix(']')) {
            let value = value.replace('\\', r"\\").replace(' ', r"\ ");
            self.settings.push(format!("-c {setting}={value}"));
            return Ok(());
        }
        let plain = name.to_ascii_lowercase().replace(['_', '-'], "");
        let unsupported = |cure| Err(invalid(format_args!("`{name}` is not supported; {cure}")));
        match (&*plain, &*value) {
            ("host" | "hostaddr" | "port" | "passfile", "") => {}
            ("host", _) => {
                let hosts = value.split(',').map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
                self.places.extend(hosts.map(|host| format!("host={host}")));
            }
            ("hostaddr" | "port", _) => self.places.push(format!("{plain}={encoded}")),
            ("passfile", _) => self.passfile = Some(value),
            ("fallbackapplicationname", _) => self.fallback_name = Some(value),
            ("applicationname", _) => self.session.push(format!("application_name={encoded}")),
            ("keepalivescount", "0") => {}
            ("keepalivescount", _) => self.session.push(format!("keepalives_retries={encoded}")),
            ("targetsessionattrs" | "targetservertype", role) => {
                let role = match role {
                    "primary" | "master" => "read-write",
                    "standby" | "secondary" => "read-only",
                    "prefer-standby" | "preferSecondary" | "preferPrimary" => "any",
                    _ => encoded,
                };
                self.session.push(format!("target_session_attrs={role}"));
            }
            ("gssencmode", "disable" | "prefer")
            | ("sslcertmode", "allow")
            | ("minprotocolversion", "3.0")
            | ("sslcrl" | "sslcrldir" | "requireauth" | "requirepeer" | "service", "") => {}
            ("gssencmode", _) => return unsupported("encrypt with `sslmode=verify-full`"),
            ("requireauth", _) => return unsupported("`channel_binding=require` insists on SCRAM"),
            ("sslcrl" | "sslcrldir" | "sslcertmode" | "requirepeer", _) => {
                return unsupported("give the queue a URL without it, if that is safe enough");
            }
            ("service", _) => return unsupported("write the service's settings in the URL"),
            _ if IRRELEVANT.split(' ').any(|known| known == plain) => {}
            _ if self.tls.take(&plain, &value)? => {}
            _ => self.session.push(pair.to_owned()),
        }
        Ok(())
    }
}

/// As in libpq, the options `host` and `port` replace what stands before the database.
fn servers(before: &Config, options: &Config) -> Result<Vec<Server>, QueueError> {
    let hosts = if options.get_hosts().is_empty() { before } else { options }.get_hosts();
    let ports = if options.get_ports().is_empty() { before } else { options }.get_ports();
    let ips = options.get_hostaddrs();
    let count = hosts.len().max(ips.len()).max(1);
    if !hosts.is_empty() && !ips.is_empty() && hosts.len() != ips.len() {
        return Err(invalid("`hostaddr` must have one address for each host"));
    } else if ports.len() > 1 && ports.len() != count {
        return Err(invalid("it must have one port, or one for each host"));
    }
    let server = |index: usize| {
        let ip: Option<IpAddr> = ips.get(index).copied();
        let host = match (hosts.get(index), ip) {
            (Some(Host::Tcp(name)), _) if !name.is_empty() => Host::Tcp(String::clone(name)),
            (_, Some(ip)) => Host::Tcp(ip.to_string()),
            #[cfg(unix)]
            (Some(folder @ Host::Unix(_)), None) => folder.clone(),
            _ => {
                return Err(invalid(
                    "it names no host; for a socket, add `?host=/var/run/postgresql`",
                ));
            }
        };
        Ok(Server { host, ip, port: *ports.get(index).or(ports.first()).unwrap_or(&5432) })
    };
    (0..count).map(server).collect()
}
