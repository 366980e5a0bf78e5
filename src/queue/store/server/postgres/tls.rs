//! Whether a connection has TLS. The URL's options mean what they do to libpq.

use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::{Client, Config};

use super::address::Wire;
use super::fault::Fault;
use super::url::invalid;
use crate::queue::types::QueueError;

#[cfg(feature = "postgres-tls")]
pub(super) type Connector = tokio_postgres_rustls::MakeRustlsConnect;
#[cfg(not(feature = "postgres-tls"))]
pub(super) type Connector = tokio_postgres::NoTls;

#[derive(Default)]
pub(super) struct TlsSettings {
    mode: Option<Mode>,
    /// The least that options other than `sslmode` ask for.
    floor: Option<Mode>,
    pub(super) roots: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
    pub(super) hides_name: bool,
    pub(super) refuses_1_2: bool,
    pub(super) refuses_1_3: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    fn parse(value: &str) -> Result<Self, QueueError> {
        Ok(match value {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" | "no-verify" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => {
                return Err(invalid(
                    "`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full",
                ));
            }
        })
    }
}

impl TlsSettings {
    /// Keeps an option if it is about TLS, and says whether it was. `name` has no `_`, `-` or capital.
    pub(super) fn take(&mut self, name: &str, value: &str) -> Result<bool, QueueError> {
        let file = Some(value.to_owned()).filter(|path| !path.is_empty());
        let mut at_least = |mode| self.floor = self.floor.max(Some(mode));
        match (name, &*value.to_ascii_lowercase().replace('_', "-")) {
            ("sslmode", mode) => self.mode = Some(Mode::parse(mode)?),
            ("ssl" | "requiressl", "true" | "1") => at_least(Mode::Require),
            ("ssl" | "requiressl", "false" | "0") | ("sslaccept", "accept-invalid-certs") => {}
            ("ssl", mode) => at_least(Mode::parse(mode)?),
            ("sslaccept", "strict") => at_least(Mode::VerifyFull),
            ("sslrootcert" | "sslca", _) => self.roots = file,
            ("sslcert", _) => self.certificate = file,
            ("sslkey", _) => self.key = file,
            ("sslsni", flag @ ("0" | "1")) => self.hides_name = flag == "0",
            ("sslminprotocolversion", "" | "tlsv1" | "tlsv1.1" | "tlsv1.2")
            | ("sslmaxprotocolversion", "" | "tlsv1.3") => {}
            ("sslminprotocolversion", "tlsv1.3") => self.refuses_1_2 = true,
            ("sslmaxprotocolversion", "tlsv1.2") => self.refuses_1_3 = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn mode(&self) -> Result<Mode, QueueError> {
        match (self.mode.max(self.floor), self.roots.as_deref()) {
            (Some(Mode::Disable), Some("system")) => {
                Err(invalid("`sslrootcert=system` asks for TLS, and `sslmode=disable` forbids it"))
            }
            (_, Some("system")) => Ok(Mode::VerifyFull),
            (mode, _) => Ok(mode.unwrap_or(Mode::Prefer)),
        }
    }
}

pub(super) struct Tls {
    pub(super) mode: SslMode,
    connector: Connector,
    /// Whether the URL names authorities. A failed handshake is then never a reason for plain text.
    verifies: bool,
}

impl Tls {
    pub(super) fn new(
        settings: &TlsSettings,
        config: &Config,
        has_tcp: bool,
    ) -> Result<Self, QueueError> {
        let wanted = if has_tcp { settings.mode()? } else { Mode::Disable };
        let is_direct = config.get_ssl_negotiation() == SslNegotiation::Direct;
        let mode = match wanted {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer if is_direct => {
                return Err(invalid("`sslnegotiation=direct` needs `sslmode=require` or more"));
            }
            Mode::Prefer if cfg!(feature = "postgres-tls") => SslMode::Prefer,
            Mode::Prefer => SslMode::Disable,
            _ if cfg!(feature = "postgres-tls") => SslMode::Require,
            _ => return Err(invalid("it asks for TLS, which needs the feature `postgres-tls`")),
        };
        #[cfg(feature = "postgres-tls")]
        let connector = Connector::new(super::trust::client_config(settings, wanted)?);
        #[cfg(not(feature = "postgres-tls"))]
        let connector = tokio_postgres::NoTls;
        Ok(Self { mode, connector, verifies: settings.roots.is_some() })
    }

    /// Under `prefer`, a server that offers TLS and then will not have it is tried without.
    pub(super) async fn connect(&self, config: &Config) -> Result<(Client, Wire), Fault> {
        let connect = async |config: &Config| {
            config.connect(Connector::clone(&self.connector)).await.map_err(Fault::from)
        };
        let fault = match connect(config).await {
            Err(fault) if config.get_ssl_mode() == SslMode::Prefer => fault,
            other => return other,
        };
        if !(fault.is_turned_away() || fault.is_of_handshake() && !self.verifies) {
            return Err(fault);
        }
        let mut plain = config.clone();
        let second = connect(plain.ssl_mode(SslMode::Disable)).await;
        second.map_err(|second| if second.is_turned_away() { fault } else { second })
    }
}
