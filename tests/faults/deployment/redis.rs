//! A primary and a replica behind one address, as a managed service has them.

use testkit::redis::Server;
use testkit::{SECOND, wait_until};

use super::*;

/// The last two only make a restart and a resynchronisation quick.
const SETTINGS: &str = "appendonly yes\nappendfsync always\nauto-aof-rewrite-min-size 2mb\nhz 100";

pub struct Redis {
    primary: Server,
    replica: Server,
    is_attached: bool,
}

impl Deployment for Redis {
    const NAME: &str = "Redis";
    const TIMEOUT: Duration = SECOND;

    fn start() -> Self {
        let [primary, replica] = [(); 2].map(|()| Server::start(SETTINGS));
        let mut redis = Self { primary, replica, is_attached: false };
        redis.attach();
        redis
    }

    fn address(&self, ports: &[u16]) -> String {
        format!("redis://127.0.0.1:{}", ports[0])
    }

    fn open(builder: Builder, address: &str) -> Result<Queue, QueueError> {
        builder.redis_replicas(1).store_timeout(Self::TIMEOUT).connect_redis(address, "q")
    }

    fn servers(&mut self) -> Option<&mut dyn Servers> {
        Some(self)
    }
}

impl Servers for Redis {
    fn sockets(&self) -> Vec<PathBuf> {
        vec![self.primary.socket()]
    }

    fn primary_host(&self) -> usize {
        0
    }

    fn delivers_unconfirmed(&self) -> bool {
        true
    }

    fn restart(&mut self) {
        self.primary.restart();
        if self.is_attached {
            // The primary has a new port.
            self.attach();
        }
    }

    fn detach(&mut self) {
        self.replica.run_line::<()>("REPLICAOF NO ONE");
        self.is_attached = false;
    }

    fn attach(&mut self) {
        self.replica.run_line::<()>(&format!("REPLICAOF 127.0.0.1 {}", self.primary.port));
        wait_until(|| self.replica.follows(&self.primary));
        // Until it has rewritten its log, its disk holds what it had before.
        let rewrites = ["aof_rewrite_scheduled", "aof_rewrite_in_progress"];
        wait_until(|| rewrites.iter().all(|field| self.replica.info(field) == "0"));
        self.is_attached = true;
    }

    fn fail_over(&mut self) {
        self.primary.kill();
        self.detach();
        self.primary = std::mem::replace(&mut self.replica, Server::start(SETTINGS));
        self.attach();
    }
}
