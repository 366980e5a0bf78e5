//! The store that `--store` names, and the way into its queues.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use tickwheel::Wheel;
use tickwheel::queue::{self, DelayQueue, Payload, QueueBuilder, QueueError, StoreBuilder};

use crate::args::{STORE_VARIABLE, StoreOptions};
use crate::error::{Error, Result};
use crate::escape;
use crate::terminal::note;

/// The tool does not know a service's payload type, so it reads bytes.
pub type Queue = DelayQueue<Vec<u8>>;

/// The most queue names that the error for a wrong name suggests.
const MAX_SUGGESTIONS: usize = 5;

pub enum Address {
    File(PathBuf),
    /// It is for the library to say what that names.
    Text(String),
}

impl From<&OsString> for Address {
    fn from(typed: &OsString) -> Self {
        typed.to_str().map_or_else(|| Self::File(typed.into()), |text| Self::Text(text.to_owned()))
    }
}

pub struct Store<'a> {
    address: Address,
    options: &'a StoreOptions,
    authorities: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Once it has been reached.
    opened: OnceLock<queue::Store>,
}

/// An empty variable counts as not set.
pub fn given(value: &Option<OsString>) -> Option<&OsString> {
    value.as_ref().filter(|value| !value.is_empty())
}

impl<'a> Store<'a> {
    pub fn new(options: &'a StoreOptions) -> Result<Self> {
        let address = given(&options.store).ok_or_else(|| {
            Error::Invalid(format!("name a file or a URL with --store, or in {STORE_VARIABLE}"))
        })?;
        Self::at(address.into(), options)
    }

    pub fn at(address: Address, options: &'a StoreOptions) -> Result<Self> {
        // The value is not quoted: it may be the key itself, in place of its path.
        let read = |flag, path| {
            let contents = given(path).map(fs::read).transpose();
            contents.map_err(|error| Error::Invalid(format!("cannot read {flag}'s file: {error}")))
        };
        let chain = read("--redis-cert", &options.redis_cert)?;
        let key = read("--redis-key", &options.redis_key)?;
        if chain.is_some() != key.is_some() {
            return Err(Error::Invalid("--redis-cert and --redis-key go together".into()));
        }
        let authorities = read("--redis-ca", &options.redis_ca)?;
        Ok(Self {
            address,
            options,
            authorities,
            identity: chain.zip(key),
            opened: OnceLock::new(),
        })
    }

    fn builder(&self) -> StoreBuilder {
        let mut builder = queue::Store::builder();
        if let Some(limit) = self.options.timeout {
            builder = builder.timeout(limit);
        }
        if let Some(replicas) = self.options.redis_replicas {
            builder = builder.redis_replicas(replicas);
        }
        if let Some(pem) = self.authorities.clone() {
            builder = builder.redis_tls_ca(pem);
        }
        if let Some((chain, key)) = self.identity.clone() {
            builder = builder.redis_tls_identity(chain, key);
        }
        builder.on_warning(|warning| note(format_args!("warning: {warning}")))
    }

    fn reach(&self) -> std::result::Result<&queue::Store, QueueError> {
        if let Some(store) = self.opened.get() {
            return Ok(store);
        }
        let store = match &self.address {
            Address::File(path) => self.builder().open_sqlite(path),
            Address::Text(text) => self.builder().open(text),
        }?;
        Ok(self.opened.get_or_init(|| store))
    }

    /// Opens a queue with the builder's settings. A missing one is created, unless `guest` is set.
    pub fn connect<T: Payload>(
        &self,
        builder: QueueBuilder<T>,
        name: &str,
    ) -> std::result::Result<DelayQueue<T>, QueueError> {
        builder.open(self.reach()?, name)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let names = self.reach()?.queues()?;
        let path = match &self.address {
            Address::File(path) => path.as_path(),
            Address::Text(text) if !text.contains("://") => text.as_ref(),
            Address::Text(_) => return Ok(names),
        };
        // To a service a missing file is an empty store. To an operator it is a wrong path.
        if names.is_empty() && !path.exists() {
            return Err(Error::NotFound(format!("{}: there is no such file", path.display())));
        }
        Ok(names)
    }

    pub fn is_postgres(&self) -> bool {
        let is_url = |text: &str| text.starts_with("postgres") && text.contains("://");
        matches!(&self.address, Address::Text(text) if is_url(&text.trim().to_lowercase()))
    }

    /// The other stores need no migration to be run.
    pub fn migrate(&self) -> Result<()> {
        if self.is_postgres() { Ok(self.reach()?.migrate()?) } else { self.names().map(drop) }
    }

    fn visit(&self, name: &str) -> Result<Queue> {
        Ok(self.connect(Queue::builder(Wheel::global()).guest(), name)?)
    }

    /// Opens a queue that exists, beside whoever has it open.
    pub fn open(&self, name: &str) -> Result<Queue> {
        self.visit(name).map_err(|error| match error {
            // If the queues cannot be listed, as when the file is missing, the first error says why.
            Error::NotFound(_) => self.names().map_or(error, |names| no_such_queue(name, names)),
            error => error,
        })
    }

    pub fn open_or_create(&self, name: &str) -> Result<Queue> {
        match self.visit(name) {
            Err(Error::NotFound(_)) => {
                // A SQLite queue has one owner, so the tool closes it at once and comes back as a guest.
                let created = self.connect(Queue::builder(Wheel::global()), name).map(drop);
                // A failure to create it is no error if another process has done so meanwhile.
                self.visit(name).map_err(|error| created.err().map_or(error, Error::from))
            }
            result => result,
        }
    }
}

fn no_such_queue(name: &str, mut names: Vec<String>) -> Error {
    let typed = name.trim().to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    names.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    let near = names.iter().take_while(|name| likeness(name) > 0.8).count();
    let first = |count: usize| Vec::from_iter(names.iter().take(count).map(|n| format!("\"{n}\"")));
    let advice = match (near, names.len()) {
        (_, 0) => "the store has none".to_owned(),
        (0, ..=MAX_SUGGESTIONS) => format!("the store has {}", first(MAX_SUGGESTIONS).join(", ")),
        (0, all) => format!("`tickwheel queues` lists the store's {all}"),
        _ => format!("did you mean {}?", first(near.min(MAX_SUGGESTIONS)).join(" or ")),
    };
    Error::NotFound(format!("there is no queue \"{name}\"; {advice}"))
}

/// Names the store without its login or options. If it is not plain where those end, it gives only the kind.
pub fn name(address: &OsStr) -> String {
    let address = &*address.to_string_lossy();
    let Some((scheme, rest)) = address.trim().split_once("://") else {
        let is_path = !address.contains(['@', '=']);
        return if is_path { escape::text(address) } else { "SQLite".to_owned() };
    };
    let kind = if scheme.to_lowercase().starts_with("postgres") { "PostgreSQL" } else { "Redis" };
    let (place, options) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    match place.rsplit('@').next() {
        Some(place) if !options.contains('@') && !place.contains('=') => {
            format!("{kind} {}", escape::text(place.trim_end_matches('/')))
        }
        _ => kind.to_owned(),
    }
}

#[test]
fn a_store_s_name_has_no_password() {
    for (address, shown) in [
        ("shop.db", "shop.db"),
        ("redis://app:s3cret@cache:6379/2", "Redis cache:6379/2"),
        ("redis://:s3@cret@cache/", "Redis cache"),
        ("redis://:s3?cret@cache", "Redis"),
        ("redis+sentinel://a,b/main?sentinel_password=s3cret", "Redis a,b/main"),
        ("postgres://db/shop?password=s3@cret", "PostgreSQL"),
        ("postgres://db/shop&password=s3cret", "PostgreSQL"),
    ] {
        assert_eq!(name(address.as_ref()), shown);
    }
}
