//! TLS, by rustls. The provider is named here, so the program's default is neither needed nor set.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, Error, RootCertStore, StreamOwned};

use super::fault::Cause;
use super::options::Options;
use super::socket::{Socket, Transport};
use crate::queue::types::QueueError;

#[derive(Clone)]
pub(super) struct Tls(Arc<ClientConfig>);

impl Tls {
    pub(super) fn new(options: &Options) -> Result<Self, QueueError> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid("settings", error))?
            .with_root_certificates(roots(options.roots.as_deref())?);
        let Some((chain, key)) = &options.identity else {
            return Ok(Self(config.with_no_client_auth().into()));
        };
        let chain = certificates(chain, "client certificate")?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("client key", "it holds no unencrypted private key in PEM"))?;
        let config = config.with_client_auth_cert(chain, key);
        Ok(Self(config.map_err(|error| invalid("client certificate or key", error))?.into()))
    }

    /// The handshake is part of the first write.
    pub(super) fn wrap(&self, host: &str, socket: Socket) -> Result<Box<dyn Transport>, Cause> {
        let failed = |error: &dyn Display| Cause::Unusable(format!("cannot use TLS: {error}"));
        let name = ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?;
        let session =
            ClientConnection::new(self.0.clone(), name).map_err(|error| failed(&error))?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }

    /// What is wrong, if this is a failure of TLS that another try would not mend.
    pub(super) fn cause(error: &io::Error) -> Option<Cause> {
        use rustls::AlertDescription as Alert;

        let error = error.get_ref()?.downcast_ref::<Error>()?;
        Some(match error {
            Error::InvalidCertificate(_) | Error::NoCertificatesPresented => {
                Cause::Untrusted(format!("has a TLS certificate that is not trusted: {error}"))
            }
            Error::DecryptError
            | Error::AlertReceived(Alert::BadRecordMac | Alert::InternalError) => {
                return None;
            }
            Error::AlertReceived(alert) if *alert != Alert::ProtocolVersion => Cause::Untrusted(
                format!("refused TLS, and may want a client certificate that it trusts: {error}"),
            ),
            _ => Cause::Unusable(format!("does not speak TLS 1.2 or 1.3 on this port: {error}")),
        })
    }
}

impl Transport for StreamOwned<ClientConnection, Socket> {
    fn socket(&mut self) -> &mut Socket {
        &mut self.sock
    }
}

fn roots(pem: Option<&[u8]>) -> Result<RootCertStore, QueueError> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = pem {
        for certificate in certificates(pem, "CA")? {
            roots.add(certificate).map_err(|error| invalid("CA", error))?;
        }
    } else {
        // A system's store often holds a few that cannot be read.
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(invalid("CA", "none was given, and the system has no root certificates"));
    }
    Ok(roots)
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, QueueError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        Ok(_) => Err(invalid(what, "it holds no certificate; give the contents of a PEM file")),
        Err(_) => Err(invalid(what, "its PEM is damaged")),
    }
}

fn invalid(what: &str, cause: impl Display) -> QueueError {
    QueueError::InvalidArgument(format!("bad TLS {what} for Redis: {cause}"))
}
