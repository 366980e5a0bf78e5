//! The Redis store. All state is on the server, and is changed only by the script in `lua/`, which
//! runs the steps of a trip on the server's clock.
//!
//! | Modules | Job |
//! |---|---|
//! | `client` | One open queue: numbers its trips, and answers its steps |
//! | `bundle`, `request`, `script`, `answer`, `value` | Translate steps to and from the script |
//! | `details`, `limit` | The stored forms that both sides read |
//! | `link`, `pipeline` | Repeat a trip until it is answered, or try those of several queues at once |
//! | `replicas`, `retry` | Wait for replicas to have a write, and between tries |
//! | `pool`, `session`, `subscriber` | The connections to a primary, for trips and for notifications |
//! | `route`, `sentinel`, `cluster`, `survey`, `takeovers` | Find out which server is the primary |
//! | `connection`, `socket`, `tls` | Talk to one server, within a deadline |
//! | `options`, `node`, `address` | What the builder and a URL say of a server |
//! | `checkup`, `listing` | Ask a server whether it will do, and for its queues |
//! | `fault`, `background` | What can go wrong, and the threads that keep a connection up |

mod address;
mod answer;
mod background;
mod bundle;
mod checkup;
mod client;
mod cluster;
mod connection;
mod details;
mod fault;
mod limit;
mod link;
mod listing;
mod node;
mod options;
mod pipeline;
mod pool;
mod replicas;
mod request;
mod retry;
mod route;
mod script;
mod sentinel;
mod session;
mod socket;
mod subscriber;
mod survey;
mod takeovers;
#[cfg_attr(not(feature = "redis-tls"), path = "no_tls.rs")]
mod tls;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::address::Address;
use self::background::Background;
use self::client::Client;
use self::fault::Fault;
use self::link::Link;
pub(crate) use self::options::{Login, Options};
use self::route::Bearing;
pub(crate) use self::route::Route;
use self::subscriber::Subscriber;
use super::trips;
use crate::queue::store::dispatch::{Backend, Opening, Part};
use crate::queue::types::QueueError;

pub(crate) struct Redis {
    link: Link,
    subscriber: Subscriber,
    options: Options,
    timeout: Duration,
    /// The servers that have passed the checkup.
    checked: Mutex<BTreeSet<Address>>,
    sentinel_listener: Mutex<Option<Background>>,
    /// Held by a listing, so that listings never take more than one connection from the queues.
    listing: Mutex<()>,
}

impl Redis {
    /// It connects when it is first used.
    pub(crate) fn new(route: Route, options: Options, timeout: Duration) -> Self {
        let route = Arc::new(route);
        Self {
            link: Link::new(route.clone(), options.replicas),
            subscriber: Subscriber::new(route),
            options,
            timeout,
            checked: Mutex::default(),
            sentinel_listener: Mutex::default(),
            listing: Mutex::default(),
        }
    }

    /// Repeats `attempt`. Until a server has been reached, an address where nobody listens is taken for a
    /// typo, and fails at once.
    fn contact<R>(
        &self,
        deadline: Instant,
        mut attempt: impl FnMut() -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let is_first = self.checked.lock().is_empty();
        let may_pass = |fault: &Fault| fault.may_pass() && !(is_first && fault.is_nobody_there());
        retry::until(deadline, &self.link.route.takeovers, may_pass, |_| attempt())
    }

    /// Gives the server that has this slot its checkup, unless it has had one.
    fn check(&self, slot: u16, deadline: Instant) -> Result<(), QueueError> {
        let (route, mut bearing) = (&self.link.route, Bearing::new(slot));
        let (address, warning) = self.contact(deadline, || {
            let primary = route.locate(&bearing, deadline)?;
            let address = primary.node.address.clone();
            if self.checked.lock().contains(&address) {
                return Ok((address, None));
            }
            let checked = self.link.pool.with(&primary, slot, deadline, |loan| {
                checkup::run(&mut loan.session.connection, &self.options, deadline)
            });
            checked.map(|warning| (address, warning)).inspect_err(|_| bearing.doubt())
        })?;
        let is_first = self.checked.lock().insert(address.clone());
        warning.filter(|_| is_first).inspect(|warning| self.options.warn(warning));
        if let none @ None = &mut *self.sentinel_listener.lock() {
            *none = route.listen_to_sentinels(address).map_err(QueueError::no_thread)?;
        }
        Ok(())
    }
}

impl Backend for Redis {
    type Queue = Client;

    const LANES: usize = pool::SIZE;
    const HAS_OWN_CLOCK: bool = true;

    fn reach(&self) -> Result<(), QueueError> {
        let (route, deadline) = (&self.link.route, Instant::now() + self.timeout);
        if !route.is_cluster() {
            return self.check(0, deadline);
        }
        // A shard that is down must not keep the others' queues from opening.
        self.contact(deadline, || route.primaries(deadline))?;
        Ok(())
    }

    fn names(&self) -> Result<Vec<String>, QueueError> {
        let (_turn, deadline) = (self.listing.lock(), Instant::now() + self.timeout);
        Ok(self.contact(deadline, || listing::queue_names(&self.link, deadline, self.timeout))?)
    }

    fn open(&self, opening: Opening<'_>) -> Result<Client, QueueError> {
        let deadline = Instant::now() + self.timeout;
        let mut client = Client::new(&opening, self.link.route.is_cluster(), self.timeout);
        self.check(client.bearing.slot, deadline)?;
        client.open(&self.link, &opening, deadline)?;
        Ok(client)
    }

    fn apply(&self, parts: &mut [Part<'_, Client>], deadline: Instant) {
        if let [Part { queue, steps, is_repeat, answers, .. }] = parts {
            *answers = Some(queue.apply(&self.link, steps, *is_repeat, deadline));
        } else {
            pipeline::try_once(&self.link, parts, deadline);
        }
        for Part { queue, steps, answers, notices, .. } in parts {
            notices.append(&mut queue.notices);
            let may_wait = || steps.iter().zip(answers.iter().flatten()).any(trips::may_wait);
            if queue.subscription.is_none() && may_wait() {
                // If the thread cannot start, the receivers' re-check finds the messages and comes here again.
                queue.subscription = self.subscriber.add(&queue.channel, &queue.audience).ok();
            }
        }
    }
}
