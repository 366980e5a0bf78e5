//! The URL's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, which mean what they do to libpq.

use std::fmt;

use tokio_postgres::config::SslMode;

use crate::queue::types::QueueError;

/// `cause` must not quote the URL. After a stray `@` or `&`, any part of it may belong to the password.
pub(super) fn invalid(cause: impl fmt::Display) -> QueueError {
    QueueError::InvalidArgument(format!("bad PostgreSQL URL: {cause}"))
}

/// The values are as the URL has them.
#[derive(Default)]
pub(super) struct TlsSettings<'a> {
    mode: Option<&'a str>,
    pub(super) roots: Option<&'a str>,
    pub(super) certificate: Option<&'a str>,
    pub(super) key: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl<'a> TlsSettings<'a> {
    /// Keeps a `name=value` if it is about TLS, and says whether it was.
    pub(super) fn take(&mut self, pair: &'a str) -> bool {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        let setting = match name {
            "sslmode" => &mut self.mode,
            "sslrootcert" => &mut self.roots,
            "sslcert" => &mut self.certificate,
            "sslkey" => &mut self.key,
            _ => return false,
        };
        *setting = Some(value);
        true
    }

    pub(super) fn mode(&self) -> Result<Mode, QueueError> {
        let usual = if self.roots == Some("system") { "verify-full" } else { "prefer" };
        Ok(match &*self.mode.unwrap_or(usual).to_ascii_lowercase().replace('_', "-") {
            "disable" => Mode::Disable,
            "allow" | "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            "verify-full" => Mode::VerifyFull,
            _ => {
                return Err(invalid(
                    "`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full",
                ));
            }
        })
    }

    pub(super) fn ssl_mode(&self) -> Result<SslMode, QueueError> {
        Ok(match self.mode()? {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        })
    }
}
