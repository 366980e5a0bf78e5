//! `amqps://`, with the feature `tls`.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;

#[cfg(not(feature = "tls"))]
pub use self::absent::Tls;
#[cfg(feature = "tls")]
pub use self::present::Tls;

/// PEM files. They are read for each connection, so a renewed certificate needs no restart.
#[derive(Debug)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub struct Files {
    /// The only ones to trust, in place of the system's.
    pub authorities: Option<PathBuf>,
    /// The relay's own, and then any between it and its authority.
    pub certificate: Option<PathBuf>,
    /// Without it, the key is in the certificate's file.
    pub key: Option<PathBuf>,
}

/// The peer took the connection, but does not speak TLS, is not trusted, or does not trust the relay.
#[derive(Debug)]
pub struct HandshakeFailed(String);

impl fmt::Display for HandshakeFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the TLS handshake failed: {}", self.0)
    }
}

impl Error for HandshakeFailed {}

#[cfg(feature = "tls")]
mod present {
    use std::error::Error;
    use std::io::{self, ErrorKind};
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;

    use tokio::net::TcpStream;
    use tokio::time::timeout;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;
    use tokio_rustls::rustls::crypto::ring;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
    use tokio_rustls::rustls::{
        self, AlertDescription, CertificateError, ClientConfig, RootCertStore,
    };

    use super::{Files, HandshakeFailed};
    use crate::relay::Result;

    /// RabbitMQ's own default for its side of the handshake.
    const LIMIT: Duration = Duration::from_secs(5);

    const CHECK_PORT: &str = "check that the port in RELAY_URL is the broker's TLS port";

    #[derive(Debug)]
    pub struct Tls(Files);

    impl Tls {
        pub fn new(files: Files) -> Result<Self> {
            let tls = Self(files);
            tls.config()?;
            Ok(tls)
        }

        fn config(&self) -> Result<Arc<ClientConfig>> {
            let roots = match &self.0.authorities {
                Some(path) => read("RELAY_CA_FILE", path, roots_in)?,
                None => system_roots()?,
            };
            #[allow(
                deprecated,
                reason = "ring has no post-quantum key exchange, but builds quickly"
            )]
            let provider = ring::default_provider();
            let config = ClientConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
            let (certificate, key_variable, key) = match (&self.0.certificate, &self.0.key) {
                (None, None) => return Ok(config.with_no_client_auth().into()),
                (None, Some(_)) => Err("RELAY_KEY_FILE is set, but RELAY_CERT_FILE is not")?,
                (Some(certificate), None) => (certificate, "RELAY_CERT_FILE", certificate),
                (Some(certificate), Some(key)) => (certificate, "RELAY_KEY_FILE", key),
            };
            let chain = read("RELAY_CERT_FILE", certificate, certificates_in)?;
            match config.with_client_auth_cert(chain, read(key_variable, key, key_in)?) {
                Ok(config) => Ok(config.into()),
                Err(rustls::Error::InconsistentKeys(_)) => {
                    Err(format!("{} is not the key of {}", key.display(), certificate.display())
                        .into())
                }
                Err(error) => {
                    Err(format!("RELAY_CERT_FILE or its key cannot be used: {error}").into())
                }
            }
        }

        pub async fn handshake(&self, host: &str, tcp: TcpStream) -> Result<TlsStream<TcpStream>> {
            let name = ServerName::try_from(host.to_owned())
                .map_err(|_| HandshakeFailed(format!("no certificate can name {host:?}")))?;
            let handshake = TlsConnector::from(self.config()?).connect(name, tcp);
            let error = match timeout(LIMIT, handshake).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => error,
                // A load balancer hangs up like this while the broker behind it is down.
                Ok(Err(error)) => return Err(format!("TLS was cut short: {error}").into()),
                Err(_) => return Err(HandshakeFailed(format!("no answer; {CHECK_PORT}")).into()),
            };
            let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                    "the broker's certificate is not trusted; name its authority in RELAY_CA_FILE"
                        .into()
                }
                Some(rustls::Error::InvalidMessage(_)) => format!("{error}; {CHECK_PORT}"),
                Some(&rustls::Error::AlertReceived(alert)) => self.explain(alert),
                _ => error.to_string(),
            };
            Err(HandshakeFailed(cause).into())
        }

        /// In TLS 1.3, the broker judges the relay's certificate after the relay has finished its part of
        /// the handshake. So a refusal comes as an `error` in the first exchange of AMQP.
        pub fn late_refusal(&self, error: &lapin::Error) -> Option<HandshakeFailed> {
            match error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
                &rustls::Error::AlertReceived(alert) => Some(HandshakeFailed(self.explain(alert))),
                _ => None,
            }
        }

        fn explain(&self, alert: AlertDescription) -> String {
            let advice = match self.0.certificate {
                Some(_) => "check RELAY_CERT_FILE",
                None => "if it wants a client certificate, name one in RELAY_CERT_FILE",
            };
            format!("the broker refused it ({alert:?}); {advice}")
        }
    }

    fn read<T>(variable: &str, path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
        let parsed = std::fs::read(path).map_err(Into::into).and_then(|pem| parse(&pem));
        parsed.map_err(|error| format!("{variable} {}: {error}", path.display()).into())
    }

    fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
        let certificates =
            CertificateDer::pem_slice_iter(pem).collect::<std::result::Result<Vec<_>, _>>()?;
        if certificates.is_empty() {
            return Err("it holds no certificate in PEM form".into());
        }
        Ok(certificates)
    }

    fn key_in(pem: &[u8]) -> Result<PrivateKeyDer<'static>> {
        // The parser's own error may quote a line of the key.
        Ok(PrivateKeyDer::from_pem_slice(pem)
            .map_err(|_| "it holds no private key in PEM form without a password")?)
    }

    fn roots_in(pem: &[u8]) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        certificates_in(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        Ok(roots)
    }

    fn system_roots() -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err("the system has no root certificates for TLS; set RELAY_CA_FILE".into());
        }
        Ok(roots)
    }
}

#[cfg(not(feature = "tls"))]
mod absent {
    use tokio::net::TcpStream;

    use super::{Files, HandshakeFailed};
    use crate::relay::Result;

    #[derive(Debug)]
    pub enum Tls {}

    impl Tls {
        pub fn new(_: Files) -> Result<Self> {
            Err("RELAY_URL asks for TLS, which is not built in; build with the feature `tls`"
                .into())
        }

        pub async fn handshake(&self, _: &str, _: TcpStream) -> Result<TcpStream> {
            match *self {}
        }

        pub fn late_refusal(&self, _: &lapin::Error) -> Option<HandshakeFailed> {
            match *self {}
        }
    }
}
