//! The relay's settings, by the names of their variables.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};

use super::Result;
use super::tls::{Files, Tls};

pub const NEGATE_DELAY: &str = "RELAY_NEGATE_DELAY";

/// All that the relay needs to know but its store.
pub struct Settings {
    pub(super) broker: AMQPUri,
    /// Present for `amqps://`.
    pub(super) tls: Option<Tls>,
    /// The exchange that producers publish to, the queue behind it, and the queue in the store.
    pub(super) intake: ShortString,
    /// The exchange that gets each message when it is due.
    pub(super) target: ShortString,
    /// The exchange and the queue for what cannot be relayed.
    pub(super) dead: ShortString,
    /// Whether `x-delay` is negated once it has been served.
    pub(super) negate_delay: bool,
}

impl Settings {
    /// Asks `lookup` for each `RELAY_*` variable, as in `Settings::read(|name| env::var_os(name))`.
    ///
    /// # Errors
    ///
    /// If a value is missing or cannot be used. The error names the variable, and shows no password.
    pub fn read(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let variable = |name| match lookup(name).map(OsString::into_string) {
            Some(Ok(value)) => Ok(Some(value.trim().to_owned())),
            Some(Err(_)) => Err(format!("{name} is not UTF-8")),
            None => Ok(None),
        };
        let url = variable("RELAY_URL")?.unwrap_or_else(|| "amqp://127.0.0.1:5672/%2f".into());
        // The parser's own error may quote the password.
        let broker: AMQPUri = (url.parse())
            .map_err(|_| "RELAY_URL is not of the form amqp://user:password@host:port/vhost")?;
        let names = ["RELAY_CA_FILE", "RELAY_CERT_FILE", "RELAY_KEY_FILE"];
        let file = |name| lookup(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        // Errors quote a path, and must not quote a private key.
        let is_pem =
            |name| file(name).is_some_and(|it| it.to_string_lossy().contains("-----BEGIN"));
        if let Some(name) = names.into_iter().find(|&name| is_pem(name)) {
            return Err(format!("{name} takes a file's path, not its contents").into());
        }
        let tls = match (&broker.scheme, names.into_iter().find(|name| file(name).is_some())) {
            (AMQPScheme::AMQPS, _) => {
                let [authorities, certificate, key] = names.map(file);
                Some(Tls::new(Files { authorities, certificate, key })?)
            }
            (_, Some(name)) => Err(format!("{name} is set, but RELAY_URL is not amqps://"))?,
            (_, None) => None,
        };

        let target = variable("RELAY_TARGET")?
            .ok_or("set RELAY_TARGET to the exchange that gets the messages when they are due")?;
        let intake = variable("RELAY_INTAKE")?.unwrap_or_else(|| "delayed".into());
        let dead = format!("{intake}.dead");
        if target == intake || target == dead {
            return Err(
                format!("RELAY_TARGET is {target}, one of the relay's own exchanges").into()
            );
        }
        let negate_delay = match variable(NEGATE_DELAY)?.map(|it| it.to_lowercase()).as_deref() {
            None | Some("true" | "yes" | "on" | "1") => true,
            Some("false" | "no" | "off" | "0") => false,
            Some(other) => Err(format!("{NEGATE_DELAY} is {other:?}, not true or false"))?,
        };
        let name = |text, variable| {
            ShortString::try_new(text).map_err(|_| format!("{variable} is too long for AMQP"))
        };
        Ok(Self {
            broker,
            tls,
            intake: name(intake, "RELAY_INTAKE")?,
            target: name(target, "RELAY_TARGET")?,
            dead: name(dead, "RELAY_INTAKE")?,
            negate_delay,
        })
    }
}

/// Leaves out the broker's URL, which holds the password.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Settings").field("intake", &self.intake).field("target", &self.target))
            .finish_non_exhaustive()
    }
}

#[test]
fn a_key_in_place_of_its_path_is_not_quoted() {
    for variable in ["RELAY_CA_FILE", "RELAY_CERT_FILE", "RELAY_KEY_FILE"] {
        let error = Settings::read(|name| match name {
            "RELAY_URL" => Some("amqps://broker.invalid".into()),
            _ => (name == variable).then(|| "-----BEGIN PRIVATE KEY-----\ns3cret".into()),
        });
        let error = error.unwrap_err().to_string();
        assert_eq!(error, format!("{variable} takes a file's path, not its contents"));
    }
}
