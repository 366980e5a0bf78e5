//! The real binary, on each store. Run with `--include-ignored` for those that need a server.

#![cfg(target_os = "linux")]

mod acting;
mod history;
mod input;
mod limits;
mod looking;
mod moving;
mod places;
mod series;
mod site;
mod terminal;
