//! What can go wrong with the server, and what to tell the caller.

use std::error::Error;
use std::{io, iter};

use tokio::time::error::Elapsed;
use tokio_postgres::error::SqlState;

use super::address::Address;
use crate::queue::types::{QueueError, StoreErrorKind};

#[derive(Debug)]
pub(super) enum Fault {
    Driver(tokio_postgres::Error),
    Timeout,
    /// The schema has this version, which does not serve this release.
    Newer(i32),
    /// A guest has found a schema that must be migrated first.
    Outdated,
    MayNotMigrate(tokio_postgres::Error),
}

const CURE: &str =
    "as the schema's owner, run `tickwheel migrate`, or the SQL of `tickwheel migrate --print`";

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Driver(error)
    }
}

impl From<Elapsed> for Fault {
    fn from(_: Elapsed) -> Self {
        Self::Timeout
    }
}

impl Fault {
    fn code(&self) -> Option<&str> {
        match self {
            Self::Driver(error) => error.code().map(SqlState::code),
            _ => None,
        }
    }

    /// Whether the run was undone because another transaction was in its way.
    pub(super) fn is_contention(&self) -> bool {
        matches!(self.code(), Some("55P03" | "40P01"))
    }

    pub(super) fn while_migrating(self) -> Self {
        match self {
            Self::Driver(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                Self::MayNotMigrate(error)
            }
            other => other,
        }
    }

    /// Whether a new connection may help.
    pub(super) fn may_pass(&self) -> bool {
        self.kind() == StoreErrorKind::Unreachable
    }

    pub(super) fn kind(&self) -> StoreErrorKind {
        use StoreErrorKind::*;

        let error = match self {
            Self::Driver(error) => error,
            Self::Timeout => return Unreachable,
            Self::Newer(_) => return NewerFormat,
            Self::Outdated => return OlderFormat,
            Self::MayNotMigrate(_) => return PermissionDenied,
        };
        let Some(code) = self.code() else {
            return match error.source().map(|cause| cause.downcast_ref::<io::Error>()) {
                // rustls reports a certificate that is not trusted as invalid data.
                Some(Some(cause)) if cause.kind() == io::ErrorKind::InvalidData => PermissionDenied,
                Some(Some(_)) | None => Unreachable,
                // The server wants a password that the URL lacks, or lacks the TLS that it asks for.
                Some(None) => PermissionDenied,
            };
        };
        match code {
            "28000" | "28P01" | "42501" => PermissionDenied,
            "3D000" => NotFound,
            "53100" | "53200" => OutOfSpace,
            "53300" | "55P03" | "40P01" | "57P01" | "57P02" | "57P03" | "57P05" => Unreachable,
            // Read only: after a failover, a new connection may lead to the new primary.
            "25006" => Unreachable,
            // The server has stopped waiting for a run's `COMMIT`.
            "25P03" => Unreachable,
            _ if code.starts_with("08") => Unreachable,
            "3F000" | "TW001" => NotAQueue,
            _ if code.starts_with("42") => NotAQueue,
            _ => Other,
        }
    }

    pub(super) fn explain(&self, address: &Address) -> QueueError {
        let problem = match self {
            Self::Timeout => "did not answer in time".to_owned(),
            Self::Newer(version) => format!(
                "has version {version} of the schema `tickwheel`, which does not serve this release"
            ),
            Self::Outdated => format!("has the schema `tickwheel` of another release; {CURE}"),
            Self::MayNotMigrate(error) => {
                let cause = error.as_db_error().map_or("", |db| db.message());
                format!("does not let this role set up the schema `tickwheel` ({cause}); {CURE}")
            }
            Self::Driver(error) => {
                let problem = match self.kind() {
                    _ if self.is_contention() => "has the queue locked",
                    StoreErrorKind::Unreachable => "cannot be reached",
                    StoreErrorKind::NotAQueue => "holds something else in the schema `tickwheel`",
                    _ => "refused",
                };
                let causes = iter::successors(Some(error as &dyn Error), |&error| error.source());
                let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
                format!("{problem}: {}", error.as_db_error().map_or(&*causes, |db| db.message()))
            }
        };
        QueueError::store(self.kind(), format_args!("PostgreSQL at {address} {problem}"))
    }
}
