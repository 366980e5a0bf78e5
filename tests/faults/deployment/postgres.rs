//! A primary and a synchronous standby, both named in the URL.

use testkit::postgres::{Replication, Server};

use super::*;

/// A promoted standby keeps the first, so it confirms nothing until it has a standby of its own.
const SETTINGS: &str = "-c synchronous_standby_names=sync -c listen_addresses=";

pub struct Postgres {
    hosts: [Server; 2],
    primary: usize,
    is_attached: bool,
}

impl Deployment for Postgres {
    const NAME: &str = "PostgreSQL";
    /// Above the sum of the hosts' `connect_timeout`, as the manual asks.
    const TIMEOUT: Duration = Duration::from_millis(2100);

    fn start() -> Self {
        let primary = Server::start(SETTINGS);
        let standby = primary.standby(Replication::Synchronous);
        Self { hosts: [primary, standby], primary: 0, is_attached: true }
    }

    fn address(&self, ports: &[u16]) -> String {
        let hosts = format!("127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
        format!(
            "postgres://postgres@{hosts}/postgres?target_session_attrs=read-write&connect_timeout=1"
        )
    }

    fn open(builder: Builder, address: &str) -> Result<Queue, QueueError> {
        builder.store_timeout(Self::TIMEOUT).connect_postgres(address, "q")
    }

    fn servers(&mut self) -> Option<&mut dyn Servers> {
        Some(self)
    }
}

impl Servers for Postgres {
    fn sockets(&self) -> Vec<PathBuf> {
        self.hosts.iter().map(Server::socket).collect()
    }

    fn primary_host(&self) -> usize {
        self.primary
    }

    fn delivers_unconfirmed(&self) -> bool {
        false
    }

    fn restart(&mut self) {
        self.hosts[self.primary].restart();
    }

    fn detach(&mut self) {
        self.hosts[1 - self.primary].kill();
        self.is_attached = false;
    }

    fn attach(&mut self) {
        self.hosts[1 - self.primary].restart();
        self.is_attached = true;
    }

    fn fail_over(&mut self) {
        let (old, new) = (self.primary, 1 - self.primary);
        self.hosts[old].kill();
        if !self.is_attached {
            self.attach();
        }
        self.hosts[new].promote();
        self.hosts[old] = self.hosts[new].standby(Replication::Synchronous);
        self.primary = new;
    }
}
