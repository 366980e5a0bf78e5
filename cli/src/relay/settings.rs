//! The settings come from the environment, which keeps the password off the command line.

use std::env::{self, VarError};
use std::path::PathBuf;

use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};

use super::Result;

pub struct Settings {
    pub broker: AMQPUri,
    /// The exchange that producers publish to, the queue behind it, and the queue in the file.
    pub intake: ShortString,
    /// The exchange that gets each message when it is due.
    pub target: ShortString,
    /// The exchange and the queue for what cannot be relayed.
    pub dead: ShortString,
    pub file: PathBuf,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let url = variable("RELAY_URL")?.unwrap_or_else(|| "amqp://127.0.0.1:5672/%2f".into());
        // The parser's own error may quote the password.
        let broker: AMQPUri = (url.parse())
            .map_err(|_| "RELAY_URL is not of the form amqp://user:password@host:port/vhost")?;
        if broker.scheme == AMQPScheme::AMQPS {
            return Err("RELAY_URL asks for TLS, which is not built in".into());
        }
        let target = variable("RELAY_TARGET")?
            .ok_or("set RELAY_TARGET to the exchange that gets the messages when they are due")?;
        let intake = variable("RELAY_INTAKE")?.unwrap_or_else(|| "delayed".into());
        let dead = format!("{intake}.dead");
        if target == intake || target == dead {
            return Err(
                format!("RELAY_TARGET is {target}, one of the relay's own exchanges").into()
            );
        }
        let name = |text, variable| {
            ShortString::try_new(text).map_err(|_| format!("{variable} is too long for AMQP"))
        };
        Ok(Self {
            broker,
            intake: name(intake, "RELAY_INTAKE")?,
            target: name(target, "RELAY_TARGET")?,
            dead: name(dead, "RELAY_INTAKE")?,
            file: env::var_os("RELAY_FILE").unwrap_or_else(|| "relay.db".into()).into(),
        })
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(format!("{name} is not UTF-8").into()),
    }
}
