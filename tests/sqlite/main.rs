//! The SQLite store: what only this store promises.

#![cfg(feature = "sqlite")]

mod bad_input;
mod clock;
mod crash;
mod format;
mod reopening;
mod sharing;
mod site;
