//! `relay`: the flags and the store for the relay of this package's library.

use std::env;

use tickwheel_cli::relay::{self, Settings};

use crate::args::{Relay, STORE_VARIABLE, StoreOptions};
use crate::error::{Error, Result};
use crate::store::{Address, Store, given};

pub fn run(flags: &Relay, options: &StoreOptions) -> Result<()> {
    let flag = |variable: &str| match variable {
        "RELAY_URL" => flags.url.clone(),
        "RELAY_TARGET" => flags.target.clone(),
        "RELAY_INTAKE" => flags.intake.clone(),
        "RELAY_CA_FILE" => flags.ca_file.clone(),
        "RELAY_CERT_FILE" => flags.cert_file.clone(),
        "RELAY_KEY_FILE" => flags.key_file.clone(),
        "RELAY_NEGATE_DELAY" => flags.negate_delay.clone(),
        _ => None,
    };
    let settings = Settings::read(|variable| flag(variable).or_else(|| env::var_os(variable)))
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let store = store(options)?;
    relay::run(&settings, |builder, name| store.connect(builder, name))
        .map_err(|error| Error::Failed(error.to_string()))
}

fn store(options: &StoreOptions) -> Result<Store<'_>> {
    let file = env::var_os("RELAY_FILE");
    let Some(address) = given(&options.store) else {
        return Store::at(Address::File(file.unwrap_or_else(|| "relay.db".into()).into()), options);
    };
    // `--store` overrides `RELAY_FILE`. But if two variables disagree, a guess could strand messages.
    if file.is_some_and(|file| file != *address)
        && env::var_os(STORE_VARIABLE).as_ref() == Some(address)
    {
        let both = format!("RELAY_FILE and {STORE_VARIABLE} name different stores; unset one");
        return Err(Error::Invalid(both));
    }
    Store::new(options)
}
