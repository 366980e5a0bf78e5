use crate::queue::store::server::postgres::{Address, Postgres};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

impl<T: Payload> QueueBuilder<T> {
    /// Connects to the queue called `name` in a PostgreSQL database, which any number of processes can
    /// share. Needs the feature `postgres`, or for TLS `postgres-tls`.
    ///
    /// `url` is `postgres://[user[:password]@]host[:port][/database][?sslmode=...]`. The name is any
    /// text of 1 to 255 bytes. Time is the server's, so the wheel must run on the real clock. The
    /// schema `tickwheel` is created or migrated if need be, though never by a guest; see
    /// [`POSTGRES_SCHEMA`](crate::queue::POSTGRES_SCHEMA).
    ///
    /// The SQL functions `tickwheel.send` and `tickwheel.cancel_key` do what [`DelayQueue::send`] and
    /// [`DelayQueue::cancel_key`] do, as a part of the caller's own transaction. While that is open, a
    /// call here that would change the same message or take its key fails with
    /// [`InUse`](crate::queue::StoreErrorKind::InUse).
    ///
    /// ```no_run
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::{DelayQueue, Message};
    ///
    /// let url = "postgres://shop@localhost/shop";
    /// let queue = DelayQueue::builder(&Wheel::new()).connect_postgres(url, "orders")?;
    /// queue.send(Message::new("close order 42".to_owned()))?;
    /// # Ok::<(), tickwheel::queue::QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the URL or the name. [`QueueError::Store`] if the server
    /// cannot be reached or trusted, refuses the password, has no such database, or has the schema of a
    /// later release. No error shows the password.
    pub fn connect_postgres(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.stored(name, |builder, lobbies| {
            let address = Address::parse(url.as_ref())?;
            Postgres::connect(address, name, &builder.settings, builder.store.timeout, lobbies)
        })
    }

    /// Creates the schema `tickwheel` or brings it up to date, and opens no queue. It is for a deploy
    /// whose application has a role that may not.
    ///
    /// # Errors
    ///
    /// As for [`connect_postgres`](Self::connect_postgres).
    pub fn migrate_postgres(&self, url: impl AsRef<str>) -> Result<(), QueueError> {
        Postgres::migrate(&Address::parse(url.as_ref())?, self.store.timeout)
    }

    /// The names of the queues in a PostgreSQL database, in order. It changes nothing.
    ///
    /// # Errors
    ///
    /// As for [`connect_postgres`](Self::connect_postgres).
    pub fn postgres_queues(&self, url: impl AsRef<str>) -> Result<Vec<String>, QueueError> {
        Postgres::names(&Address::parse(url.as_ref())?, self.store.timeout)
    }
}
