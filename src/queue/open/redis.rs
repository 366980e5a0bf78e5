use std::sync::Arc;

use crate::queue::store::server::redis::{Login, Redis, Route, queue_names};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

impl<T: Payload> QueueBuilder<T> {
    /// Makes a write to Redis return only once this many replicas have it. The default is none.
    ///
    /// If they do not confirm within the [`store_timeout`](Self::store_timeout), the call fails as
    /// [`Unreachable`](crate::queue::StoreErrorKind::Unreachable), and its outcome is unknown: the
    /// primary has the write, and a failover may lose it. A receive waits for a quarter of its lease at
    /// most, and then returns its messages all the same.
    pub fn redis_replicas(mut self, replicas: u32) -> Self {
        self.store.redis.replicas = replicas;
        self
    }

    /// The login for the Redis servers that hold data, in place of the URL's. It needs no escaping.
    /// Sentinels keep the login of their URLs.
    ///
    /// An empty `user` is the default user. With both empty, the queue does not log in.
    pub fn redis_login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.store.redis.login = Some(Login { user: user.into(), password: password.into() });
        self
    }

    /// The certificates to trust for `rediss://`, in place of the system's: the contents of a PEM file.
    /// Needs the feature `redis-tls`.
    ///
    /// ```no_run
    /// use std::fs;
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::DelayQueue;
    ///
    /// let queue = DelayQueue::<String>::builder(&Wheel::new())
    ///     .redis_tls_ca(fs::read("ca.crt")?)
    ///     .redis_tls_identity(fs::read("client.crt")?, fs::read("client.key")?)
    ///     .connect_redis("rediss://localhost:6380", "orders")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "redis-tls")]
    pub fn redis_tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.store.redis.roots = Some(pem.into());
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
        self.store.redis.identity = Some((chain.into(), key.into()));
        self
    }

    /// Takes the warnings that connecting gives if the Redis server may evict keys, or if a setting in
    /// the URL's query is ignored. By default, each is a line on standard error. The closure runs on the
    /// thread that connects.
    pub fn redis_on_warning(mut self, on_warning: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.store.redis.on_warning = Some(Arc::new(on_warning));
        self
    }

    /// Connects to the queue called `name` on a Redis server, which any number of processes can share.
    /// Needs the feature `redis`.
    ///
    /// `url` is `redis://[user][:password@]host[:port][/database]` or
    /// `redis+unix:///path[?user=...&pass=...]`. With the feature `redis-tls`, `rediss://` asks for TLS.
    /// The name is any text of 1 to 255 bytes. Time is the server's, so the wheel must run on
    /// the real clock.
    ///
    /// ```no_run
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::{DelayQueue, Message};
    ///
    /// let queue = DelayQueue::builder(&Wheel::new()).connect_redis("redis://localhost", "orders")?;
    /// queue.send(Message::new("close order 42".to_owned()))?;
    /// # Ok::<(), tickwheel::queue::QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the URL, the name or a certificate that was given.
    /// [`QueueError::Store`] if the server cannot be reached, is not trusted, refuses the password, or
    /// holds something else under that name, such as a queue of a later release. No error shows the
    /// password.
    pub fn connect_redis(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        let route = Route::single(url.as_ref(), &self.store.redis)?;
        self.connect_by(route, name)
    }

    /// Connects to the queue called `name` on the primary that Redis Sentinel knows as `service`, and
    /// follows it through failovers.
    ///
    /// One of the `sentinels` must answer; it names the others. Their URLs are as for
    /// [`connect_redis`](Self::connect_redis). The first one's scheme and database hold for the primary
    /// too, and so does its login unless [`redis_login`](Self::redis_login) gives another.
    ///
    /// ```no_run
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::DelayQueue;
    ///
    /// let queue = DelayQueue::<String>::builder(&Wheel::new())
    ///     .redis_replicas(1)
    ///     .connect_redis_sentinel(&["redis://localhost:26379"], "mymaster", "orders")?;
    /// # Ok::<(), tickwheel::queue::QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`connect_redis`](Self::connect_redis), and if no sentinel knows `service`.
    pub fn connect_redis_sentinel(
        self,
        sentinels: &[impl AsRef<str>],
        service: &str,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        let route = Route::sentinel(sentinels, service, &self.store.redis)?;
        self.connect_by(route, name)
    }

    /// Connects to the queue called `name` in a Redis Cluster, and follows it through failovers and
    /// moves of its slot. A queue lives on one shard, which its name decides.
    ///
    /// One of the `nodes` must answer; it names the others. Their URLs are as for
    /// [`connect_redis`](Self::connect_redis), and should differ only in host and port.
    ///
    /// ```no_run
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::DelayQueue;
    ///
    /// let queue = DelayQueue::<String>::builder(&Wheel::new())
    ///     .connect_redis_cluster(&["redis://localhost:7000"], "orders")?;
    /// # Ok::<(), tickwheel::queue::QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`connect_redis`](Self::connect_redis), and if the nodes are not those of a cluster.
    pub fn connect_redis_cluster(
        self,
        nodes: &[impl AsRef<str>],
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        let route = Route::cluster(nodes, &self.store.redis)?;
        self.connect_by(route, name)
    }

    fn connect_by(self, route: Route, name: &str) -> Result<DelayQueue<T>, QueueError> {
        self.stored(name, |builder, lobbies| {
            let store = &builder.store;
            Redis::connect(route, &store.redis, name, &builder.settings, store.timeout, lobbies)
        })
    }

    /// The names of the queues on a Redis server, in order. It changes nothing, and scans the keys.
    ///
    /// # Errors
    ///
    /// As for [`connect_redis`](Self::connect_redis), and if the server is part of a cluster.
    pub fn redis_queues(&self, url: impl AsRef<str>) -> Result<Vec<String>, QueueError> {
        queue_names(&Route::single(url.as_ref(), &self.store.redis)?, self.store.timeout)
    }

    /// As [`redis_queues`](Self::redis_queues), on the primary that the sentinels know as `service`.
    ///
    /// # Errors
    ///
    /// As for [`connect_redis_sentinel`](Self::connect_redis_sentinel).
    pub fn redis_sentinel_queues(
        &self,
        sentinels: &[impl AsRef<str>],
        service: &str,
    ) -> Result<Vec<String>, QueueError> {
        queue_names(&Route::sentinel(sentinels, service, &self.store.redis)?, self.store.timeout)
    }

    /// As [`redis_queues`](Self::redis_queues), on all shards of a cluster.
    ///
    /// # Errors
    ///
    /// As for [`connect_redis_cluster`](Self::connect_redis_cluster), and if a shard has no primary.
    pub fn redis_cluster_queues(
        &self,
        nodes: &[impl AsRef<str>],
    ) -> Result<Vec<String>, QueueError> {
        queue_names(&Route::cluster(nodes, &self.store.redis)?, self.store.timeout)
    }
}
