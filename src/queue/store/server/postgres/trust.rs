//! Which servers to trust, and how to prove who the client is.

use std::fmt::Display;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::tls::{Mode, TlsSettings, invalid};
use crate::queue::types::QueueError;

pub(super) fn client_config(settings: &TlsSettings<'_>) -> Result<ClientConfig, QueueError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(crypto::ring::default_provider());
    let mode = settings.mode()?;
    let roots = match settings.roots {
        _ if mode == Mode::Disable => None,
        None if mode < Mode::VerifyCa => None,
        None | Some("system") => Some(rustls_native_certs::load_native_certs().certs),
        Some(path) => Some(certificates("sslrootcert", path)?),
    };
    let verifier = Verifier {
        roots: roots.map(|roots| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots);
            store
        }),
        // Anybody can get a certificate from a public authority, for a name of their own.
        checks_name: mode == Mode::VerifyFull || matches!(settings.roots, None | Some("system")),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (settings.certificate, settings.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(path(key)).map_err(unreadable("sslkey"))?;
            let chain = certificates("sslcert", certificate)?;
            builder.with_client_auth_cert(chain, key).map_err(unreadable("sslkey"))?
        }
        _ => return Err(invalid("`sslcert` and `sslkey` go together")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn path(encoded: &str) -> String {
    percent_decode_str(encoded).decode_utf8_lossy().into()
}

fn unreadable<E: Display>(setting: &str) -> impl Fn(E) -> QueueError {
    move |cause| invalid(format_args!("cannot use the file of `{setting}`: {cause}"))
}

fn certificates(setting: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, QueueError> {
    let all =
        CertificateDer::pem_file_iter(path(file)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(all.map_err(unreadable(setting))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unreadable(setting)("it holds no certificate"))
}

#[derive(Debug)]
struct Verifier {
    /// Without any, the connection is encrypted but the server could be anybody.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
