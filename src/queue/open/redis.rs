use percent_encoding::percent_decode_str;

use super::address::RedisServers;
use super::{Store, StoreBuilder};
use crate::queue::store::server::redis::{Login, Redis, Route};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

impl StoreBuilder {
    /// Makes a write to Redis return only once this many replicas have it. The default is none. Needs the
    /// feature `redis`.
    ///
    /// If they do not confirm within the [`timeout`](Self::timeout), the call fails as
    /// [`Unreachable`](crate::queue::StoreErrorKind::Unreachable), and its outcome is unknown: the
    /// primary has the write, and a failover may lose it. A receive waits for a quarter of its lease at
    /// most, and then returns its messages all the same.
    pub fn redis_replicas(mut self, replicas: u32) -> Self {
        self.redis.replicas = replicas;
        self
    }

    /// The login for the Redis servers that hold data, in place of the address's. It needs no escaping.
    /// Sentinels keep their own.
    ///
    /// An empty `user` is the default user. With both empty, the store does not log in.
    pub fn redis_login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.redis.login = Some(Login { user: user.into(), password: password.into() });
        self
    }

    /// The certificates to trust for `rediss://`, in place of the system's: the contents of a PEM file.
    /// Needs the feature `redis-tls`.
    ///
    /// ```no_run
    /// use std::fs;
    /// use tickwheel::queue::Store;
    ///
    /// let store = Store::builder()
    ///     .redis_tls_ca(fs::read("ca.crt")?)
    ///     .redis_tls_identity(fs::read("client.crt")?, fs::read("client.key")?)
    ///     .open("rediss://localhost:6380")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "redis-tls")]
    pub fn redis_tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.redis.roots = Some(pem.into());
        self
    }

    /// The client's certificate chain and private key for `rediss://`: the contents of PEM files.
    /// Needs the feature `redis-tls`.
    #[cfg(feature = "redis-tls")]
    pub fn redis_tls_identity(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.redis.identity = Some((chain.into(), key.into()));
        self
    }

    pub(super) fn redis_at(mut self, servers: RedisServers) -> Result<Store, QueueError> {
        let decode = |text: String| percent_decode_str(&text).decode_utf8_lossy().into_owned();
        match servers {
            RedisServers::Single(url) => self.redis_single(&url),
            RedisServers::Cluster(nodes) => self.redis_cluster(&nodes),
            RedisServers::Sentinel { sentinels, service, login } => {
                let [user, password] = login.map(decode);
                self.redis.login.get_or_insert(Login { user, password });
                self.redis_sentinel(&sentinels, &decode(service))
            }
        }
    }

    fn redis_single(self, url: &str) -> Result<Store, QueueError> {
        Route::single(url, &self.redis).map(|route| self.redis_by(route))
    }

    fn redis_sentinel(self, urls: &[impl AsRef<str>], service: &str) -> Result<Store, QueueError> {
        Route::sentinel(urls, service, &self.redis).map(|route| self.redis_by(route))
    }

    fn redis_cluster(self, urls: &[impl AsRef<str>]) -> Result<Store, QueueError> {
        Route::cluster(urls, &self.redis).map(|route| self.redis_by(route))
    }

    fn redis_by(self, route: Route) -> Store {
        let redis = Redis::new(route, self.redis.clone(), self.timeout);
        self.build(redis)
    }
}

/// The calls that make a [`Store`] of their own. They fail as [`Store::open`] and [`open`](Self::open) do.
#[allow(clippy::missing_errors_doc)]
impl<T: Payload> QueueBuilder<T> {
    /// [`StoreBuilder::redis_replicas`], for the calls below.
    pub fn redis_replicas(self, replicas: u32) -> Self {
        self.with_store(|store| store.redis_replicas(replicas))
    }

    /// [`StoreBuilder::redis_login`], for the calls below.
    pub fn redis_login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.with_store(|store| store.redis_login(user, password))
    }

    /// [`StoreBuilder::redis_tls_ca`], for the calls below.
    #[cfg(feature = "redis-tls")]
    pub fn redis_tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with_store(|store| store.redis_tls_ca(pem))
    }

    /// [`StoreBuilder::redis_tls_identity`], for the calls below.
    #[cfg(feature = "redis-tls")]
    pub fn redis_tls_identity(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.with_store(|store| store.redis_tls_identity(chain, key))
    }

    /// [`StoreBuilder::on_warning`], for the calls below.
    pub fn redis_on_warning(self, on_warning: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.with_store(|store| store.on_warning(on_warning))
    }

    /// [Opens](Self::open) a queue on one Redis server. Needs the feature `redis`.
    ///
    /// `url` is `redis://[user][:password@]host[:port][/database]` or
    /// `redis+unix:///path[?user=...&pass=...]`. With the feature `redis-tls`, `rediss://` asks for TLS.
    pub fn connect_redis(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.open_alone(name, |store| store.redis_single(url.as_ref()))
    }

    /// Opens a queue on the primary that Redis Sentinel knows as `service`.
    ///
    /// The `sentinels` have URLs as for [`connect_redis`](Self::connect_redis). The first one's scheme and
    /// database hold for the primary too, and so does its login unless
    /// [`redis_login`](Self::redis_login) gives another.
    pub fn connect_redis_sentinel(
        self,
        sentinels: &[impl AsRef<str>],
        service: &str,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.open_alone(name, |store| store.redis_sentinel(sentinels, service))
    }

    /// Opens a queue in a Redis Cluster. The `nodes` have URLs as for
    /// [`connect_redis`](Self::connect_redis), which should differ only in host and port.
    pub fn connect_redis_cluster(
        self,
        nodes: &[impl AsRef<str>],
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.open_alone(name, |store| store.redis_cluster(nodes))
    }

    /// [`Store::queues`] of one Redis server.
    pub fn redis_queues(&self, url: impl AsRef<str>) -> Result<Vec<String>, QueueError> {
        self.own_store().redis_single(url.as_ref())?.queues()
    }

    /// [`Store::queues`] of the primary that the sentinels know as `service`.
    pub fn redis_sentinel_queues(
        &self,
        sentinels: &[impl AsRef<str>],
        service: &str,
    ) -> Result<Vec<String>, QueueError> {
        self.own_store().redis_sentinel(sentinels, service)?.queues()
    }

    /// [`Store::queues`] of all shards of a cluster.
    pub fn redis_cluster_queues(
        &self,
        nodes: &[impl AsRef<str>],
    ) -> Result<Vec<String>, QueueError> {
        self.own_store().redis_cluster(nodes)?.queues()
    }
}
