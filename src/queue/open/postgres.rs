use super::{Store, StoreBuilder};
use crate::queue::store::server::postgres::{Address, Postgres};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

impl StoreBuilder {
    pub(super) fn postgres_at(self, url: &str) -> Result<Store, QueueError> {
        let postgres = Postgres::new(Address::parse(url)?, self.timeout);
        Ok(self.build(postgres))
    }
}

impl<T: Payload> QueueBuilder<T> {
    /// [Opens](Self::open) a queue in a [`Store`] of its own, on a PostgreSQL database. Needs the feature
    /// `postgres`, or for TLS `postgres-tls`.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`] and [`open`](Self::open).
    pub fn connect_postgres(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.open_alone(name, |store| store.postgres_at(url.as_ref()))
    }

    /// [`Store::queues`] of a PostgreSQL database.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`].
    pub fn postgres_queues(&self, url: impl AsRef<str>) -> Result<Vec<String>, QueueError> {
        self.own_store().postgres_at(url.as_ref())?.queues()
    }
}
