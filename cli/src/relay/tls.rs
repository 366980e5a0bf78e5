//! `amqps://`, with the feature `tls`.

use std::error::Error;
use std::fmt;

#[cfg(not(feature = "tls"))]
pub use self::absent::Tls;
#[cfg(feature = "tls")]
pub use self::present::Tls;

/// The peer took the connection, but does not speak TLS or is not trusted.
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
    use std::io::ErrorKind;
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;

    use tokio::net::TcpStream;
    use tokio::time::timeout;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;
    use tokio_rustls::rustls::crypto::ring;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
    use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

    use super::HandshakeFailed;
    use crate::relay::Result;

    /// RabbitMQ's own default for its side of the handshake.
    const LIMIT: Duration = Duration::from_secs(5);

    const CHECK_PORT: &str = "check that the port in RELAY_URL is the broker's TLS port";

    #[derive(Debug)]
    pub struct Tls(Arc<ClientConfig>);

    impl Tls {
        /// Trusts the authorities in `ca_file`, or else the system's.
        pub fn new(ca_file: Option<&Path>) -> Result<Self> {
            let roots = match ca_file {
                Some(path) => roots_in(path)
                    .map_err(|error| format!("RELAY_CA_FILE {}: {error}", path.display()))?,
                None => system_roots()?,
            };
            #[allow(
                deprecated,
                reason = "ring has no post-quantum key exchange, but builds quickly"
            )]
            let provider = ring::default_provider();
            let config = ClientConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
            Ok(Self(config.into()))
        }

        pub async fn handshake(&self, host: &str, tcp: TcpStream) -> Result<TlsStream<TcpStream>> {
            let name = ServerName::try_from(host.to_owned())
                .map_err(|_| HandshakeFailed(format!("no certificate can name {host:?}")))?;
            let handshake = TlsConnector::from(self.0.clone()).connect(name, tcp);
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
                _ => error.to_string(),
            };
            Err(HandshakeFailed(cause).into())
        }
    }

    fn roots_in(path: &Path) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(&std::fs::read(path)?) {
            roots.add(certificate?)?;
        }
        if roots.is_empty() {
            return Err("it holds no certificate in PEM form".into());
        }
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
    use std::path::Path;

    use tokio::net::TcpStream;

    use crate::relay::Result;

    #[derive(Debug)]
    pub enum Tls {}

    impl Tls {
        pub fn new(_: Option<&Path>) -> Result<Self> {
            Err("RELAY_URL asks for TLS, which is not built in; build with the feature `tls`"
                .into())
        }

        pub async fn handshake(&self, _: &str, _: TcpStream) -> Result<TcpStream> {
            match *self {}
        }
    }
}
