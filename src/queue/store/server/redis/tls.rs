//! TLS, by rustls. The provider is named here, so the program's default is neither needed nor set.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    StreamOwned,
};

use super::fault::Cause;
use super::options::Options;
use super::socket::{Socket, Transport};
use crate::queue::store::server::identity::identity;
use crate::queue::types::QueueError;

#[derive(Clone)]
pub(super) struct Tls {
    config: Arc<ClientConfig>,
    verifier: Arc<Verifier>,
}

impl Tls {
    /// `hosts` are those of the URLs.
    pub(super) fn new(options: &Options, hosts: &[&str]) -> Result<Self, QueueError> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Arc::new(Verifier {
            roots: roots(options.roots.as_deref())?,
            algorithms: provider.signature_verification_algorithms,
            given: names(hosts),
            announced: Mutex::default(),
        });
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid("settings", error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let Some((chain, key)) = &options.identity else {
            return Ok(Self { config: config.with_no_client_auth().into(), verifier });
        };
        let chain = certificates(chain, "client certificate")?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("client key", "it holds no unencrypted private key in PEM"))?;
        let identity = identity(chain, key, &provider)
            .map_err(|error| invalid("client certificate or key", error))?;
        Ok(Self { config: config.with_client_cert_resolver(identity).into(), verifier })
    }

    /// Takes the host names that a cluster has announced for its nodes.
    pub(super) fn expect_hosts(&self, hosts: &[&str]) {
        *self.verifier.announced.lock() = names(hosts);
    }

    /// The handshake is part of the first write.
    pub(super) fn wrap(&self, host: &str, socket: Socket) -> Result<Box<dyn Transport>, Cause> {
        let failed = |error: &dyn Display| Cause::Unusable(format!("cannot use TLS: {error}"));
        let name = ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?;
        let session =
            ClientConnection::new(self.config.clone(), name).map_err(|error| failed(&error))?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }

    /// What is wrong, if this is a failure of TLS that another try would not mend.
    pub(super) fn cause(error: &io::Error) -> Option<Cause> {
        use rustls::AlertDescription as Alert;

        let error = error.get_ref()?.downcast_ref::<Error>()?;
        Some(match error {
            // rustls has no variant for this.
            Error::InvalidCertificate(cause) if format!("{cause:?}").contains("CertVersion") => {
                let cure = "issue it with a `subjectAltName`, which makes it version 3";
                Cause::Untrusted(format!("has a TLS certificate of version 1; {cure}"))
            }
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

/// Checks as rustls does, but for one thing. A cluster or a sentinel gives IP addresses, which few
/// certificates have. So a server at an IP address may bear any host name that the set-up is known by.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    given: Vec<ServerName<'static>>,
    announced: Mutex<Vec<ServerName<'static>>>,
}

fn names(hosts: &[&str]) -> Vec<ServerName<'static>> {
    let names = hosts.iter().filter_map(|&host| ServerName::try_from(host.to_owned()).ok());
    names.filter(|name| matches!(name, ServerName::DnsName(_))).collect()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, all)?;
        let bears = |name: &ServerName<'_>| verify_server_name(&parsed, name).is_ok();
        let bears_a_known_name = matches!(host, ServerName::IpAddress(_))
            && self.given.iter().chain(self.announced.lock().iter()).any(bears);
        if !bears_a_known_name {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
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
