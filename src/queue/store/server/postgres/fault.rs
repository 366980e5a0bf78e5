//! What can go wrong with the server, and what to tell the caller.

use std::error::Error;
use std::{io, iter};

use tokio::time::error::Elapsed;
use tokio_postgres::error::{DbError, SqlState};

use super::address::Address;
use crate::queue::types::{QueueError, StoreErrorKind};

#[derive(Debug)]
pub(super) enum Fault {
    Driver(tokio_postgres::Error),
    Timeout,
    Closed,
    /// All the store's connections have been in use for too long.
    Busy,
    /// The server is short of connections.
    Crowded,
    /// The server has committed, and has stopped waiting for its synchronous standby.
    Unconfirmed,
    /// This process cannot start a thread, or open a file.
    Local(io::Error),
    /// A host's name has no address.
    Unresolved(io::Error),
    /// The server at this place in the URL is a standby where a primary is wanted, or the reverse.
    WrongRole(usize, tokio_postgres::Error),
    /// The schema has this version, which does not serve this release.
    Newer(i32),
    /// The same, as a caller's transaction has found it.
    Unserved,
    /// A guest has found a schema that must be migrated first.
    Outdated,
    MayNotMigrate(tokio_postgres::Error),
}

const CURE: &str =
    "as the schema's owner, run `tickwheel migrate`, or the SQL of `tickwheel migrate --print`";

const NO_PASSWORD: &str = "password missing; give it in the URL, in `PGPASSWORD`, or in a \
    `.pgpass` that only its owner may read";

/// A pooler gives all its errors one code, so only the words tell. The first that fits counts.
const POOLERS_WORDS: [(&str, StoreErrorKind); 15] = {
    use StoreErrorKind::*;
    [
        ("max client", Unreachable),
        ("unable to check out", Unreachable),
        ("unsupported startup parameter", Other),
        ("statement pooling mode", Other),
        ("no such database", NotFound),
        ("authentication failed", PermissionDenied),
        ("wrong password", PermissionDenied),
        ("no such user", PermissionDenied),
        ("user not found", PermissionDenied),
        ("login rejected", PermissionDenied),
        ("no authentication method", PermissionDenied),
        ("no pg_hba.conf entry", PermissionDenied),
        ("ssl required", PermissionDenied),
        ("tls connection required", PermissionDenied),
        ("certificate required", PermissionDenied),
    ]
};

/// PgBouncer's errors have the code `08P01`, and Supavisor's and Neon's `XX000`.
fn of_a_pooler(error: &DbError) -> StoreErrorKind {
    let words = error.message().to_ascii_lowercase();
    let lacks = |what| words.contains(what) && words.contains("\" does not exist");
    match POOLERS_WORDS.iter().find(|(known, _)| words.contains(known)) {
        Some(&(_, kind)) => kind,
        None if lacks("database \"") => StoreErrorKind::NotFound,
        None if lacks("role \"") => StoreErrorKind::PermissionDenied,
        // The server itself always says where in its source an error arose.
        None if *error.code() == SqlState::INTERNAL_ERROR && error.routine().is_some() => {
            StoreErrorKind::Other
        }
        None => StoreErrorKind::Unreachable,
    }
}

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

    fn cause(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Driver(error) => error.source(),
            _ => None,
        }
    }

    /// Whether the server's rules let no such connection in, whatever its password.
    pub(super) fn is_turned_away(&self) -> bool {
        let says = |words| self.cause().is_some_and(|cause| cause.to_string().contains(words));
        let by_a_pooler = ["login rejected", "no authentication method", "SSL required"];
        self.code() == Some("28000") || by_a_pooler.into_iter().any(says)
    }

    /// rustls reports a failed handshake, as for a certificate that is not trusted, as invalid data.
    pub(super) fn is_of_handshake(&self) -> bool {
        let cause = self.cause().and_then(|cause| cause.downcast_ref::<io::Error>());
        cause.is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData)
    }

    /// The driver has only its words for this.
    pub(super) fn lacks_password(&self) -> bool {
        self.cause().is_some_and(|cause| cause.to_string() == "password missing")
    }

    /// Whether the run was undone because another transaction was in its way.
    pub(super) fn is_contention(&self) -> bool {
        matches!(self.code(), Some("55P03" | "40P01"))
    }

    /// Whether the server has undone the run because it took too long.
    pub(super) fn is_overrun(&self) -> bool {
        self.code() == Some("57014")
    }

    /// Whether the next try needs a new connection.
    pub(super) fn spoils_the_session(&self) -> bool {
        self.may_pass() && !self.is_contention()
    }

    /// Whether the server, the database or the role may have no more connections.
    pub(super) fn is_crowded(&self) -> bool {
        matches!(self, Self::Crowded) || self.code() == Some("53300")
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
            Self::Timeout | Self::Unresolved(_) | Self::WrongRole(..) => return Unreachable,
            Self::Closed | Self::Busy | Self::Crowded | Self::Unconfirmed => return Unreachable,
            Self::Local(_) => return Other,
            Self::Newer(_) | Self::Unserved => return NewerFormat,
            Self::Outdated => return OlderFormat,
            Self::MayNotMigrate(_) => return PermissionDenied,
        };
        let Some(refusal) = error.as_db_error() else {
            return match error.source().map(|cause| cause.downcast_ref::<io::Error>()) {
                _ if self.is_of_handshake() => PermissionDenied,
                Some(Some(_)) | None => Unreachable,
                // The server wants a password that the URL lacks, or lacks the TLS that it asks for.
                Some(None) => PermissionDenied,
            };
        };
        let code = refusal.code().code();
        match code {
            "28000" | "28P01" | "42501" => PermissionDenied,
            "3D000" => NotFound,
            "53100" | "53200" => OutOfSpace,
            "53300" | "55P03" | "40P01" | "57P01" | "57P02" | "57P03" | "57P05" => Unreachable,
            // Read only: after a failover, a new connection may lead to the new primary.
            "25006" => Unreachable,
            // The server has stopped waiting for a run's `COMMIT`.
            "25P03" => Unreachable,
            // `statement_timeout` or `transaction_timeout` has undone the run.
            "57014" | "25P04" => Unreachable,
            "08P01" | "XX000" => of_a_pooler(refusal),
            _ if code.starts_with("08") => Unreachable,
            "3F000" | "TW001" => NotAQueue,
            _ if code.starts_with("42") => NotAQueue,
            _ => Other,
        }
    }

    pub(super) fn explain(&self, address: &Address) -> QueueError {
        let problem = match self {
            Self::Timeout => "did not answer in time".to_owned(),
            Self::Closed => "has closed the connection".to_owned(),
            Self::Busy => "has yet to answer this process's earlier calls".to_owned(),
            Self::Crowded => "has no room for another connection".to_owned(),
            Self::Unconfirmed => "has stopped waiting for its synchronous standby".to_owned(),
            Self::Local(error) => format!("cannot be called: {error}"),
            Self::Unresolved(error) => format!("cannot be reached: {error}"),
            Self::WrongRole(_, error) => {
                let cause = error.source().unwrap_or(error);
                format!("has no server that fits `target_session_attrs`: {cause}")
            }
            Self::Driver(_) if self.lacks_password() => format!("refused: {NO_PASSWORD}"),
            Self::Newer(version) => format!(
                "has version {version} of the schema `tickwheel`, which does not serve this release"
            ),
            Self::Unserved => {
                "has a schema `tickwheel` that no longer serves this release".to_owned()
            }
            Self::Outdated => format!("has the schema `tickwheel` of another release; {CURE}"),
            Self::MayNotMigrate(error) => {
                let cause = error.as_db_error().map_or("", |db| db.message());
                format!("does not let this role set up the schema `tickwheel` ({cause}); {CURE}")
            }
            Self::Driver(error) => {
                let problem = match self.kind() {
                    _ if self.is_contention() => "has the queue locked",
                    _ if matches!(self.code(), Some("57014" | "25P04")) => "gave up on the call",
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
