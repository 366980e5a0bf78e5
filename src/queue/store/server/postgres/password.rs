//! The password for a URL that has none, from where libpq takes it.

use std::path::PathBuf;
use std::{env, fs};

use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::url::Server;

pub(super) struct Passwords {
    variable: Option<String>,
    /// Read for each login, since the password may have been changed.
    file: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Passwords {
    pub(super) fn new(passfile: Option<String>) -> Self {
        let (home, name) = match cfg!(windows) {
            true => ("APPDATA", "postgresql/pgpass.conf"),
            false => ("HOME", ".pgpass"),
        };
        let usual = || Some(PathBuf::from(variable(home)?).join(name));
        let file = passfile.or_else(|| variable("PGPASSFILE")).map(PathBuf::from).or_else(usual);
        Self { variable: variable("PGPASSWORD"), file }
    }

    pub(super) fn find(&self, server: &Server, config: &Config) -> Option<String> {
        self.variable.clone().or_else(|| self.in_file(server, config))
    }

    fn in_file(&self, server: &Server, config: &Config) -> Option<String> {
        let file = self.file.as_ref()?;
        let metadata = fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
            return None;
        }
        let hosts = match &server.host {
            Host::Tcp(name) => vec![&**name],
            #[cfg(unix)]
            Host::Unix(folder) => vec![folder.to_str()?, "localhost"],
        };
        let user = config.get_user().map(str::to_owned).or_else(|| variable("USER"));
        let (user, port) = (user.unwrap_or_default(), server.port.to_string());
        let wanted = [&*hosts, &[&*port], &[config.get_dbname().unwrap_or(&user)], &[&*user]];
        let text = fs::read(file).ok()?;
        String::from_utf8_lossy(&text).lines().map(fields).find_map(|fields| {
            let fits = |(wanted, field): (&&[&str], &String)| {
                field == "*" || wanted.contains(&field.as_str())
            };
            fields.get(4).filter(|_| wanted.iter().zip(&fields).all(fits)).cloned()
        })
    }
}

/// Splits `host:port:database:user:password`, in which a backslash escapes. A comment fits no host.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or('\\')),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}
