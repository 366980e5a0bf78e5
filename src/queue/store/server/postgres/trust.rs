//! Which servers to trust, and how to prove who the client is.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::certificate::Certificate;
use super::tls::{Mode, TlsSettings};
use super::url::invalid;
use crate::queue::store::server::identity::identity;
use crate::queue::types::QueueError;

pub(super) fn client_config(
    settings: &TlsSettings,
    mode: Mode,
) -> Result<ClientConfig, QueueError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(crypto::ring::default_provider());
    let roots = match settings.roots.as_deref() {
        _ if mode == Mode::Disable => None,
        None if mode < Mode::VerifyCa => None,
        None | Some("system") => Some(Roots::of_the_system()),
        Some(path) => Some(Roots::own(certificates("sslrootcert", path)?)),
    };
    let verifier = Verifier {
        // Anybody can get a certificate from a public authority, for a name of their own.
        checks_name: mode == Mode::VerifyFull || settings.roots.is_none(),
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = [(&TLS13, settings.refuses_1_3), (&TLS12, settings.refuses_1_2)];
    let versions = versions.into_iter().filter_map(|(it, refused)| (!refused).then_some(it));
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&Vec::from_iter(versions))
        .map_err(|_| invalid("`ssl_min_protocol_version` is above `ssl_max_protocol_version`"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&settings.certificate, &settings.key) {
        _ if mode == Mode::Disable => builder.with_no_client_auth(),
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let key = std::fs::read(key).map_err(unreadable("sslkey"))?;
            // The parser's own error can quote a line of the key.
            let key = PrivateKeyDer::from_pem_slice(&key)
                .map_err(|_| unreadable("sslkey")("it holds no unencrypted private key in PEM"))?;
            let identity = identity(certificates("sslcert", certificate)?, key, &provider);
            builder.with_client_cert_resolver(identity.map_err(unreadable("sslkey"))?)
        }
        _ => return Err(invalid("`sslcert` and `sslkey` go together")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config.enable_sni = !settings.hides_name;
    Ok(config)
}

fn unreadable<E: Display>(setting: &str) -> impl Fn(E) -> QueueError {
    move |cause| invalid(format_args!("cannot use the file of `{setting}`: {cause}"))
}

fn certificates(setting: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, QueueError> {
    let all = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(all.map_err(unreadable(setting))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unreadable(setting)("it holds no certificate"))
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// Those of the user's own file. Only under them does a certificate pass that libpq takes and the
    /// web's rules do not.
    own: Vec<Certificate>,
}

impl Roots {
    fn of_the_system() -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self { store, own: Vec::new() }
    }

    fn own(all: Vec<CertificateDer<'static>>) -> Self {
        let own = all.iter().filter_map(|root| Certificate::parse(root).ok()).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(all);
        Self { store, own }
    }

    fn check_authority(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let strict = ParsedCertificate::try_from(der).and_then(|it| {
            verify_server_cert_signed_by_trust_anchor(&it, &self.store, chain, now, algorithms.all)
        });
        let Err(error) = strict else { return Ok(()) };
        let certificate = Certificate::parse(der)?;
        let vouches = |root: &Certificate| {
            *root == certificate
                || certificate.is_version_1() && root.has_issued(&certificate, now, algorithms)
        };
        if self.own.iter().any(vouches) {
            certificate.check_dates(now)
        } else if certificate.is_version_1() || certificate.is_self_issued() {
            Err(refusal(
                "the server's certificate is self-signed or of version 1, so the file of \
                 `sslrootcert` must hold it, or the very certificate that signed it"
                    .into(),
            ))
        } else {
            Err(error)
        }
    }

    fn check_name(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        let strict = ParsedCertificate::try_from(der).and_then(|it| verify_server_name(&it, name));
        let Err(error) = strict else { return Ok(()) };
        let Some(common_name) = Certificate::parse(der)?.common_name_for(name) else {
            return Err(error);
        };
        let name = name.to_str();
        let fits = match (common_name.strip_prefix("*."), name.split_once('.')) {
            (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own),
            _ => common_name.eq_ignore_ascii_case(&name),
        };
        // An authority's limits on names are checked only against `subjectAltName`.
        let is_free = |it: &CertificateDer<'_>| Certificate::parse(it).is_ok_and(|it| it.is_free());
        let may_count = !self.own.is_empty()
            && self.store.roots.iter().all(|root| root.name_constraints.is_none())
            && chain.iter().all(is_free);
        match (fits, may_count) {
            (true, true) => Ok(()),
            (true, false) => Err(refusal(format!(
                "the server's certificate has {name:?} only as its common name; give it a \
                 `subjectAltName`, or name its authority alone in `sslrootcert`"
            ))),
            (false, _) => Err(refusal(format!(
                "the server's certificate is not valid for name {name:?}, but for {common_name:?}"
            ))),
        }
    }
}

fn refusal(cause: String) -> Error {
    Error::Other(OtherError(Box::<dyn std::error::Error + Send + Sync>::from(cause).into()))
}

#[derive(Debug)]
struct Verifier {
    /// Without any, the connection is encrypted but the server could be anybody.
    roots: Option<Roots>,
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
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            roots.check_authority(certificate, chain, now, &self.algorithms)?;
            if self.checks_name {
                roots.check_name(certificate, chain, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms);
        }
        // For TLS 1.2, rustls has no check by a bare key.
        let of_scheme = self.algorithms.mapping.iter().filter(|(it, _)| *it == signed.scheme);
        let algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match Certificate::parse(certificate)?.has_signed(message, signed.signature(), algorithms) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms);
        }
        let key = Certificate::parse(certificate)?.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
