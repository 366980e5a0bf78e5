//! The question before a command destroys or moves many messages.

use std::io::{self, IsTerminal};

use crate::error::{Error, Result};
use crate::escape;
use crate::terminal::write;

/// Asks before a `deed` such as "remove 3 messages". A script has nobody to ask, and its standard
/// input is not an answer.
pub fn confirm(deed: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::Refused(format!("this would {deed}; add --yes to go ahead")));
    }
    write(&format!("This will {}. Go ahead? [y/N] ", escape::text(deed)));
    let mut answer = String::new();
    match io::stdin().read_line(&mut answer) {
        Ok(_) if matches!(&*answer.trim().to_lowercase(), "y" | "yes") => Ok(()),
        _ => Err(Error::Refused("nothing was changed".into())),
    }
}
