//! What can go wrong with a server, which of that may pass, and how to say it.

use std::{fmt, io};

use redis::{RedisError, ServerError};

use super::address::Address;
use crate::queue::types::{QueueError, StoreErrorKind};

pub(super) struct Fault {
    pub(super) address: Address,
    pub(super) cause: Cause,
}

/// A text here follows the words "Redis at (address)".
pub(super) enum Cause {
    /// No connection came about.
    Absent(io::Error),
    Broken(io::Error),
    Silent,
    /// The server answered with an error.
    Refused(Refusal),
    /// Another server is the primary.
    Deposed,
    /// The sentinels are choosing another primary.
    Electing,
    /// A replica has gone missing, and a sentinel that may have promoted it does not answer.
    MayBeElecting,
    /// The write was made, and only `have` replicas are known to have it.
    Unconfirmed {
        have: u32,
        want: u32,
    },
    /// Something else that may pass.
    Unready(String),
    /// One side does not trust the other's certificate.
    #[cfg_attr(not(feature = "redis-tls"), expect(dead_code))]
    Untrusted(String),
    /// Something else that will not pass.
    Unusable(String),
}

/// An error reply.
pub(super) struct Refusal {
    pub(super) code: String,
    pub(super) details: String,
    /// The `host:port` that a `MOVED` or an `ASK` points to.
    pub(super) redirection: Option<Box<str>>,
}

impl From<ServerError> for Refusal {
    fn from(error: ServerError) -> Self {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        // An unknown command is quoted with its arguments, and one could be a password.
        let details = details.split(", with args").next().unwrap_or_default();
        // When a command fails inside a script, Redis 6.2 has its code only in the text, or not at all.
        let mut words = details.split(' ').map(|word| word.trim_start_matches('-'));
        let buried = words.find(|word| kind_of(word).is_some());
        let code = match code {
            _ if kind_of(code).is_some() => code,
            _ if details.contains("user executing the script") => "NOPERM",
            _ if details.contains("cannot be used with replica") => "READONLY",
            _ => buried.unwrap_or(code),
        };
        let (code, details) = (code.to_owned(), details.to_owned());
        let redirection = RedisError::from(error).redirect_node().map(|(node, _slot)| node.into());
        Self { code, details, redirection }
    }
}

impl Refusal {
    fn kind(&self) -> StoreErrorKind {
        kind_of(&self.code).unwrap_or(match &self.details {
            text if text.starts_with("max number of clients") => StoreErrorKind::Unreachable,
            text if text.starts_with("AUTH") => StoreErrorKind::PermissionDenied,
            _ => StoreErrorKind::Other,
        })
    }

    pub(super) fn is_unknown_command(&self) -> bool {
        self.details.starts_with("unknown command")
    }

    pub(super) fn is_from_cluster(&self) -> bool {
        matches!(&*self.code, "MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN")
    }
}

fn kind_of(code: &str) -> Option<StoreErrorKind> {
    Some(match code {
        "LOADING" | "BUSY" | "MASTERDOWN" | "NOSCRIPT" | "READONLY" | "NOREPLICAS"
        | "UNBLOCKED" | "MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN" => StoreErrorKind::Unreachable,
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => StoreErrorKind::PermissionDenied,
        "OOM" => StoreErrorKind::OutOfSpace,
        "WRONGTYPE" => StoreErrorKind::NotAQueue,
        _ => return None,
    })
}

impl Cause {
    pub(super) fn at(self, address: &Address) -> Fault {
        Fault { address: address.clone(), cause: self }
    }
}

impl Fault {
    fn kind(&self) -> StoreErrorKind {
        match &self.cause {
            Cause::Refused(refusal) => refusal.kind(),
            Cause::Untrusted(_) => StoreErrorKind::PermissionDenied,
            Cause::Unusable(_) => StoreErrorKind::Other,
            _ => StoreErrorKind::Unreachable,
        }
    }

    pub(super) fn may_pass(&self) -> bool {
        self.kind() == StoreErrorKind::Unreachable
    }

    pub(super) fn is_timeout(&self) -> bool {
        match &self.cause {
            Cause::Absent(error) | Cause::Broken(error) => error.kind() == io::ErrorKind::TimedOut,
            cause => matches!(cause, Cause::Silent),
        }
    }

    /// Whether a connection was turned down outright. One that got no answer may yet come about.
    pub(super) fn is_nobody_there(&self) -> bool {
        matches!(self.cause, Cause::Absent(_)) && !self.is_timeout()
    }

    /// Whether the server has made the write, and it is the wait for replicas that failed.
    pub(super) fn is_about_replicas(&self) -> bool {
        matches!(self.cause, Cause::Unconfirmed { .. } | Cause::Electing | Cause::MayBeElecting)
    }

    /// Whether its connection is as good as a new one.
    pub(super) fn spares_connection(&self) -> bool {
        self.is_about_replicas()
            || matches!(self.code(), Some("MOVED" | "ASK" | "TRYAGAIN" | "WRONGTYPE"))
    }

    /// The error for a write that the primary made before this went wrong.
    pub(super) fn after_write(self) -> QueueError {
        let warning = "Replicas have not confirmed the write, so its outcome is unknown";
        QueueError::store(self.kind(), format_args!("{self}. {warning}"))
    }

    /// The code of the server's error reply, if this is one.
    pub(super) fn code(&self) -> Option<&str> {
        match &self.cause {
            Cause::Refused(refusal) => Some(&refusal.code),
            _ => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {} ", self.address)?;
        match &self.cause {
            Cause::Absent(error) | Cause::Broken(error) => write!(f, "cannot be reached: {error}"),
            Cause::Silent => f.write_str("did not answer in time"),
            Cause::Refused(Refusal { code, details, .. }) => {
                let problem = match self.kind() {
                    _ if code == "READONLY" => "is a replica",
                    StoreErrorKind::Unreachable => "cannot serve the queue now",
                    StoreErrorKind::NotAQueue => "holds something else under the queue's keys",
                    _ => "refused",
                };
                write!(f, "{problem}: {code} {details}")
            }
            Cause::Deposed => f.write_str("is no longer the primary"),
            Cause::Electing => f.write_str("is being replaced as the primary"),
            Cause::MayBeElecting => {
                f.write_str("misses a replica, and not all sentinels say whether it is taking over")
            }
            Cause::Unconfirmed { have, want } => {
                write!(f, "heard from {have} of {want} replicas in time")
            }
            Cause::Unready(text) | Cause::Untrusted(text) | Cause::Unusable(text) => {
                f.write_str(text)
            }
        }
    }
}

impl From<Fault> for QueueError {
    fn from(fault: Fault) -> Self {
        Self::store(fault.kind(), fault)
    }
}
