use crate::queue::store::redis::{Redis, Server};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

impl<T: Payload> QueueBuilder<T> {
    /// Connects to the queue called `name` on a Redis server, which any number of processes can share.
    /// Needs the feature `redis`.
    ///
    /// `url` is `redis://[user][:password@]host[:port][/database]` or
    /// `redis+unix:///path[?user=...&pass=...]`. The name is
    /// any text of 1 to 255 bytes. Time is the server's, so the wheel must run on the real clock.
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
    /// [`QueueError::InvalidArgument`] for the URL or the name. [`QueueError::Store`] if the server
    /// cannot be reached, refuses the password, or holds something else under that name, such as a
    /// queue of a later release. No error shows the password.
    pub fn connect_redis(
        self,
        url: impl AsRef<str>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.stored(name, |builder, lobbies| {
            let server = Server::parse(url.as_ref())?;
            Redis::connect(server, name, &builder.settings, builder.store.timeout, lobbies)
        })
    }

    /// The names of the queues on a Redis server, in order. It changes nothing, and scans the keys.
    ///
    /// # Errors
    ///
    /// As for [`connect_redis`](Self::connect_redis).
    pub fn redis_queues(&self, url: impl AsRef<str>) -> Result<Vec<String>, QueueError> {
        Redis::names(&Server::parse(url.as_ref())?)
    }
}
