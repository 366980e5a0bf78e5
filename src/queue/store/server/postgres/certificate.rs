//! Reading the certificates that rustls will not. PostgreSQL's manual makes such ones: of version 1,
//! self-signed, and with the host only as the common name.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, Error};
use x509_cert::Version;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

#[derive(Debug, PartialEq)]
pub(super) struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, Error> {
        Ok(Self(Decode::from_der(der).map_err(|_| CertificateError::BadEncoding)?))
    }

    /// Such a one has no extensions, so there are none to check.
    pub(super) fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1 && self.0.tbs_certificate.extensions.is_none()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.0.tbs_certificate.issuer == self.0.tbs_certificate.subject
    }

    /// Whether it puts no limits on the names that it signs for.
    pub(super) fn is_free(&self) -> bool {
        matches!(self.0.tbs_certificate.get::<NameConstraints>(), Ok(None))
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = &self.0.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }

    pub(super) fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let key = self.0.tbs_certificate.subject_public_key_info.to_der();
        Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
    }

    /// The common name, unless an alternative name of the same kind as `host` overrules it.
    pub(super) fn common_name_for(&self, host: &ServerName<'_>) -> Option<String> {
        let content = &self.0.tbs_certificate;
        let overrules = |name: &GeneralName| match host {
            ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
            _ => matches!(name, GeneralName::DnsName(_)),
        };
        let alternatives = content.get::<SubjectAltName>().ok()?;
        if alternatives.is_some_and(|(_, names)| names.0.iter().any(overrules)) {
            return None;
        }
        let mut attributes = content.subject.0.iter().flat_map(|part| part.0.iter());
        let name = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
        String::from_utf8(name.value.value().to_vec()).ok()
    }

    /// Whether this is an authority in force and without limits, and `other` bears its signature.
    pub(super) fn has_issued(
        &self,
        other: &Self,
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> bool {
        let constraints = self.0.tbs_certificate.get::<BasicConstraints>();
        let is_authority = self.is_version_1() || matches!(constraints, Ok(Some((_, it))) if it.ca);
        let (Ok(content), Some(signature)) =
            (other.0.tbs_certificate.to_der(), other.0.signature.as_bytes())
        else {
            return false;
        };
        let algorithms = algorithms.all.iter().copied();
        let fitting =
            algorithms.filter(|it| is(&other.0.signature_algorithm, &it.signature_alg_id()));
        is_authority
            && self.is_free()
            && self.check_dates(now).is_ok()
            && self.0.tbs_certificate.subject == other.0.tbs_certificate.issuer
            && self.has_signed(&content, signature, fitting)
    }

    pub(super) fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        let mut fitting = algorithms.filter(|it| is(&key.algorithm, &it.public_key_alg_id()));
        let Some(bits) = key.subject_public_key.as_bytes() else { return false };
        fitting.any(|algorithm| algorithm.verify_signature(bits, message, signature).is_ok())
    }
}

/// rustls knows an algorithm by the contents of its identifier.
fn is(algorithm: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(algorithm).is_ok_and(|encoded| encoded.value() == contents)
}
