//! The dashboard and `check`, through the real binary. Run with `--include-ignored` for the tests that need
//! a server, `promtool`, or Chromium and `chromedriver`.

#![cfg(target_os = "linux")]

mod acting;
mod browser;
mod checking;
mod dashboard;
mod http;
mod looking;
mod metrics;
mod outages;
mod safety;
#[allow(dead_code, reason = "the tool's tests use the rest")]
#[path = "../tool/site.rs"]
mod site;
