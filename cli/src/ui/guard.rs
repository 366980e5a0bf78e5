//! Who may ask: the address, the token, the `Host`, and the site that a request comes from.

use std::net::IpAddr;

use axum::http::{HeaderMap, Method, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::args::{TOKEN_VARIABLE, Ui};
use crate::error::{Error, Result};

/// Nothing slows down guesses, so a token must be too long to guess.
const MIN_TOKEN_LEN: usize = 16;

/// On every response.
pub const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer`, a form's `Origin` would be null.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    is_loopback: bool,
    hosts: Vec<String>,
    token: Option<String>,
}

pub type Refusal = (StatusCode, &'static str);

impl Guard {
    pub fn new(ui: &Ui) -> Result<Self> {
        let is_loopback = ui.listen.ip().to_canonical().is_loopback();
        let token = ui.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let advice = format!("put one in {TOKEN_VARIABLE}, such as from `openssl rand -hex 16`");
        let problem = match token {
            None if !is_loopback => {
                format!("{} is not loopback, so it needs a token", ui.listen.ip())
            }
            Some(token) if token.len() < MIN_TOKEN_LEN || !token.is_ascii() => {
                format!("a token has at least {MIN_TOKEN_LEN} characters, all of them ASCII")
            }
            _ => {
                let name = |host: &String| {
                    let host = host.trim().rsplit("://").next().unwrap_or_default();
                    without_port(host.trim_end_matches('/'))
                };
                let hosts = ui.hosts.iter().map(name).filter(|name| !name.is_empty()).collect();
                return Ok(Self { is_loopback, hosts, token: token.map(String::from) });
            }
        };
        Err(Error::Invalid(format!("{problem}; {advice}")))
    }

    pub fn admit(&self, method: &Method, headers: &HeaderMap) -> std::result::Result<(), Refusal> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header("host").unwrap_or_default();
        if !self.is_own(&without_port(host)) {
            return Err((
                StatusCode::FORBIDDEN,
                "This host name is not allowed. --host allows one.\n",
            ));
        }
        let is_foreign = match (header("sec-fetch-site"), header("origin")) {
            (Some(site), _) if !matches!(site, "same-origin" | "none") => true,
            // A proxy may have rewritten the `Host`, and then `--host` has the name.
            (_, Some(origin)) => origin.split_once("://").is_none_or(|(_, place)| {
                let is_vouched_for = header("sec-fetch-site") == Some("same-origin");
                let is_listed = self.hosts.contains(&without_port(place));
                !(place.eq_ignore_ascii_case(host) || is_vouched_for && is_listed)
            }),
            _ => false,
        };
        // A link from an alert may lead here. The site that has it cannot read the page.
        let is_link = method == Method::GET && header("sec-fetch-dest") == Some("document");
        if is_foreign && !is_link {
            return Err((StatusCode::FORBIDDEN, "Requests from other sites are refused.\n"));
        }
        let Some(token) = &self.token else { return Ok(()) };
        match header("authorization").and_then(secret) {
            Some(given) if given.trim().as_bytes().ct_eq(token.as_bytes()).into() => Ok(()),
            _ => Err((
                StatusCode::UNAUTHORIZED,
                "Give the token as the password, with any user name.\n",
            )),
        }
    }

    /// Another site can point its own name at this machine, but not an IP address.
    fn is_own(&self, host: &str) -> bool {
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost"
            || self.hosts.iter().any(|name| name == host)
            || ip.is_ok_and(|ip| ip.to_canonical().is_loopback() || !self.is_loopback)
    }
}

fn without_port(host: &str) -> String {
    let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name).to_lowercase()
}

fn secret(authorization: &str) -> Option<String> {
    let (scheme, value) = authorization.split_once(' ')?;
    match &*scheme.to_lowercase() {
        "bearer" => Some(value.to_owned()),
        "basic" => {
            let login = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(login.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// Here, and not through the binary, so that a broken guard opens no port.
#[test]
fn any_address_but_loopback_needs_a_token() {
    use crate::args::{Cli, Command};

    let guard = |listen: &str, token: &str| {
        let words = ["tickwheel", "ui", "--listen", listen, "--token", token];
        let Command::Ui(ui) = <Cli as clap::Parser>::parse_from(words).command else { panic!() };
        Guard::new(&ui).map_err(super::words::cause)
    };
    for listen in ["0.0.0.0:7070", "[::]:7070", "192.0.2.1:7070"] {
        assert!(guard(listen, " ").is_err_and(|error| error.contains("needs a token")));
        assert!(guard(listen, "short").is_err_and(|error| error.contains("at least 16")));
        let guard = guard(listen, "0123456789abcdef").unwrap();
        assert!(guard.is_own("192.0.2.1") && !guard.is_own("other.example"));
    }
    assert!(guard("[::1]:7070", "").is_ok_and(|guard| !guard.is_own("192.0.2.1")));
}
