//! A client's certificate and key, for TLS.

use std::sync::Arc;

use rustls::Error;
use rustls::InconsistentKeys::KeyMismatch;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// Unlike rustls's own way, it takes a certificate of version 1, which `openssl x509 -req` makes and
/// servers accept.
pub(super) fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>, Error> {
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    match identity.keys_match() {
        Err(error @ Error::InconsistentKeys(KeyMismatch)) => Err(error),
        _ => Ok(Arc::new(identity.into())),
    }
}
