//! `migrate`: setting up PostgreSQL's schema with a role that may.

use serde_json::json;
use tickwheel::queue::POSTGRES_SCHEMA;

use crate::args::StoreOptions;
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{Store, given};

pub fn run(options: &StoreOptions, prints: bool, out: &Output) -> Result<()> {
    if prints {
        if given(&options.store).is_some() && !Store::new(options)?.is_postgres() {
            return Err(Error::Invalid("only PostgreSQL has SQL to print".into()));
        }
        return out.bytes(POSTGRES_SCHEMA.as_bytes());
    }
    let store = Store::new(options)?;
    store.migrate()?;
    let text = match store.is_postgres() {
        true => "the schema is up to date",
        false => "nothing to do: this store is upgraded by its first change that needs it",
    };
    out.done(text, json!({ "up_to_date": true }))
}
