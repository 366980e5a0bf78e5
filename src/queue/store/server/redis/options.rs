//! What the builder says about a connection, beyond its URL.

use std::io::{self, Write};
use std::sync::Arc;

type OnWarning = Arc<dyn Fn(&str) + Send + Sync>;

/// With both parts empty, the queue does not log in.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: String,
}

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// For the servers that hold data, in place of the URL's.
    pub(crate) login: Option<Login>,
    /// How many replicas must have a write before it returns.
    pub(crate) replicas: u32,
    /// The certificates to trust in place of the system's, in PEM.
    pub(crate) roots: Option<Vec<u8>>,
    /// The client's certificate chain and its key, in PEM.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) on_warning: Option<OnWarning>,
}

impl Options {
    pub(super) fn warn(&self, warning: &str) {
        match &self.on_warning {
            Some(on_warning) => on_warning(warning),
            None => drop(writeln!(io::stderr(), "tickwheel: warning: {warning}")),
        }
    }
}
