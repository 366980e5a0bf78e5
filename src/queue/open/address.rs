//! Reads a store's path or URL. No error quotes it, since it may hold a password.

const FORMS: &str = "the store is a SQLite file's path, or a URL that starts with redis://, \
    rediss://, redis+sentinel://, redis+cluster:// or postgres://; put ./ before a path with a colon \
    or an equals sign";

/// Besides a password's, the names by which a connection string is known.
const KEYWORDS: [&str; 6] = ["host", "hostaddr", "dbname", "service", "server", "pwd"];

const SENTINEL_FORM: &str =
    "a Sentinel URL is redis+sentinel://[user:password@]host[:port][,host...]/service[/database]";

#[cfg_attr(test, derive(Debug, PartialEq))]
#[allow(dead_code, reason = "a store's feature may be off")]
pub(super) enum Address<'a> {
    Sqlite(&'a str),
    Redis(RedisServers),
    Postgres(&'a str),
}

/// Each URL names one server.
#[cfg_attr(test, derive(Debug, PartialEq))]
#[allow(dead_code, reason = "the feature may be off")]
pub(super) enum RedisServers {
    Single(String),
    /// `login` is the user and password for the primary. The sentinels' own are in their URLs. It and
    /// `service` are still escaped.
    Sentinel {
        sentinels: Vec<String>,
        service: String,
        login: [String; 2],
    },
    Cluster(Vec<String>),
}

impl<'a> Address<'a> {
    pub(super) fn feature(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "sqlite",
            Self::Redis(_) => "redis",
            Self::Postgres(_) => "postgres",
        }
    }

    pub(super) fn parse(address: &'a str) -> Result<Self, &'static str> {
        let text = address.trim();
        // A colon as the second character is that of a Windows drive, as in `C:`.
        let has_colon = text.match_indices(':').any(|(at, _)| at != 1);
        let is_path = text.starts_with(['/', '.', '\\']) || !has_colon && !has_keywords(text);
        if is_path && !text.contains("://") {
            return Ok(Self::Sqlite(address));
        }
        let (scheme, rest) = text.split_once("://").ok_or(FORMS)?;
        let scheme = scheme.to_ascii_lowercase();
        match scheme.split_once(['+', '-']).unwrap_or((&scheme, "")) {
            ("postgres" | "postgresql", "") => Ok(Self::Postgres(text)),
            ("redis" | "rediss" | "valkey" | "valkeys" | "unix", "")
            | ("redis" | "valkey", "unix") => {
                Ok(Self::Redis(RedisServers::Single(text.to_owned())))
            }
            (scheme @ ("redis" | "rediss"), "sentinel") => {
                Servers::split(rest)?.sentinel(scheme).map(Self::Redis)
            }
            (scheme @ ("redis" | "rediss"), "cluster") => {
                Servers::split(rest)?.cluster(scheme).map(Self::Redis)
            }
            _ => Err(FORMS),
        }
    }
}

/// As in libpq's `host=db dbname=shop` and .NET's `Host=db;Password=x`. Taken for a path, such text would
/// name a new file, and errors would show it.
fn has_keywords(text: &str) -> bool {
    text.to_ascii_lowercase().rsplit('=').skip(1).any(|before| {
        let name = before.trim_end().rsplit(|c: char| c.is_whitespace() || c == ';').next();
        name.is_some_and(|name| name.ends_with("password") || KEYWORDS.contains(&name))
    })
}

/// The parts of a URL with several hosts, which a URL parser refuses.
struct Servers<'a> {
    login: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Servers<'a> {
    fn split(text: &'a str) -> Result<Self, &'static str> {
        let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
        if login.contains(['/', '?', '#']) {
            return Err(
                "write `/`, `?`, `#` and `@` in a password as `%2F`, `%3F`, `%23` and `%40`",
            );
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(Self { login, hosts, path: path.trim_end_matches('/'), query })
    }

    /// A URL for each host.
    fn urls(&self, scheme: &str, login: &str, usual_port: &str, database: &str) -> Vec<String> {
        let at = if login.is_empty() { "" } else { "@" };
        let url = |host: &str| {
            let has_port = host.contains(':') && !host.ends_with(']');
            let port = if has_port { "" } else { usual_port };
            format!("{scheme}://{login}{at}{host}{port}/{database}")
        };
        self.hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).map(url).collect()
    }

    fn cluster(&self, scheme: &str) -> Result<RedisServers, &'static str> {
        if !self.query.is_empty() {
            return Err("a Cluster URL takes no options; list its hosts with commas");
        }
        Ok(RedisServers::Cluster(self.urls(scheme, self.login, ":6379", self.path)))
    }

    fn sentinel(&self, scheme: &str) -> Result<RedisServers, &'static str> {
        let (service, database) = self.path.split_once('/').unwrap_or((self.path, ""));
        if service.is_empty() || service.contains('#') {
            return Err(SENTINEL_FORM);
        }
        let (mut user, mut password) = ("", "");
        for option in self.query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sentinel_username", value)) => user = value,
                Some(("sentinel_password", value)) => password = value,
                _ => return Err("Sentinel's options are sentinel_username and sentinel_password"),
            }
        }
        let own_login =
            if password.is_empty() { user.to_owned() } else { format!("{user}:{password}") };
        let sentinels = self.urls(scheme, &own_login, ":26379", database);
        let (user, password) = self.login.split_once(':').unwrap_or((self.login, ""));
        Ok(RedisServers::Sentinel {
            sentinels,
            service: service.to_owned(),
            login: [user, password].map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Address, RedisServers};

    fn parse(text: &str) -> Address<'_> {
        Address::parse(text).unwrap()
    }

    #[test]
    fn paths_are_files() {
        for path in ["shop.db", "./a:b.db", "/var/12:00/shop.db", r"C:\shop.db", "me@home/shop.db"]
        {
            assert_eq!(parse(path), Address::Sqlite(path));
        }
    }

    #[test]
    fn a_connection_string_is_no_file() {
        for text in [
            "host=db dbname=shop user=app",
            "user = app password = secret",
            "User ID=app;Password=secret",
            "Uid=app;Pwd=secret",
            "service=shop",
        ] {
            assert_eq!(Address::parse(text), Err(super::FORMS), "{text}");
        }
        for path in ["./host=db", "env=live/shop.db", "data/host=a/shop.db", "host"] {
            assert_eq!(parse(path), Address::Sqlite(path));
        }
    }

    #[test]
    fn a_sentinel_s_password_may_end_in_a_colon() {
        let address = parse("redis+sentinel://a/main?sentinel_password=pw:");
        let Address::Redis(RedisServers::Sentinel { sentinels, .. }) = address else { panic!() };
        assert_eq!(sentinels, ["redis://:pw:@a:26379/"]);
    }

    #[test]
    fn sentinels_get_a_url_each_and_their_own_login() {
        let url = " REDISS+Sentinel://app:p%40ss@a, b:1,[::1]/main/2?sentinel_password=x%2F\n";
        let sentinels =
            ["a:26379", "b:1", "[::1]:26379"].map(|at| format!("rediss://:x%2F@{at}/2"));
        let (service, login) = ("main".into(), ["app".into(), "p%40ss".into()]);
        assert_eq!(
            parse(url),
            Address::Redis(RedisServers::Sentinel { sentinels: sentinels.into(), service, login })
        );
    }

    #[test]
    fn a_cluster_s_nodes_share_the_login() {
        let nodes = ["redis://:pw@a:6379/".into(), "redis://:pw@b:7000/".into()];
        assert_eq!(
            parse("redis-cluster://:pw@a,b:7000/"),
            Address::Redis(RedisServers::Cluster(nodes.into()))
        );
    }
}
