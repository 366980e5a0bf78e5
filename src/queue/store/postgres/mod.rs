//! The PostgreSQL store. All state is on the server, in the schema of `sql/`. The steps of a batch are
//! one call of its function `run`: one round trip, and one commit.

mod address;
mod answer;
mod failure;
mod link;
mod listener;
mod request;
mod runtime;
mod schema;
mod tls;
#[cfg(feature = "postgres-tls")]
mod trust;

use std::time::{Duration, Instant};

pub(crate) use self::address::Address;
use self::answer::{Envelope, Reader, Tally};
use self::link::Link;
use self::listener::{Hearing, Listener};
use self::request::{Part, Preamble, Turn};
use self::runtime::Remote;
pub use self::schema::POSTGRES_SCHEMA;
use super::stored::{Backend, Request, Response};
use super::{Lobbies, News, Step, runs, server};
use crate::queue::rules::Settings;
use crate::queue::types::{QueueError, StoreErrorKind};

/// The longest that anyone sleeps while notifications are not known to arrive.
const DEAF_RECHECK: Duration = Duration::from_secs(1);

/// A count that nobody has asked to go on with for this long has been given up.
const TALLY_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Postgres {
    link: Remote<Link>,
    address: Address,
    name: String,
    preamble: Preamble,
    client: u128,
    /// The number of the latest run, and of the latest that is known to have left a memo.
    serial: u64,
    last_memo: u64,
    tally: Option<(Tally, Instant)>,
    timeout: Duration,
    lobbies: Lobbies,
    /// Started when someone may first have to wait, so a producer has none.
    listener: Option<Listener>,
}

fn start_link(address: &Address) -> Result<Remote<Link>, QueueError> {
    Remote::start("tickwheel-postgres", Link::new(address.clone()), Link::close)
}

/// The half of a client's id that its receipts do not come from.
fn short_id(client: u128) -> i64 {
    (client >> 64) as i64
}

impl Postgres {
    pub(crate) fn connect(
        address: Address,
        name: &str,
        settings: &Settings,
        timeout: Duration,
        lobbies: Lobbies,
    ) -> Result<Self, QueueError> {
        let (client, creates) = (server::client_id(), !settings.guest);
        let mut postgres = Self {
            link: start_link(&address)?,
            address,
            name: name.to_owned(),
            preamble: Preamble::new(short_id(client), name, settings, timeout),
            client,
            serial: 0,
            last_memo: 0,
            tally: None,
            timeout,
            lobbies,
            listener: None,
        };
        if postgres.link.with(async move |link| link.open(creates, timeout).await)? {
            let deadline = Instant::now() + timeout;
            let mut reply = postgres.invoke(&[Part::Open(creates)], Tally::default(), deadline)?;
            if reply.results.pop().and_then(|open| open.numbers) != Some(vec![Some(0)]) {
                return Ok(postgres);
            }
        }
        Err(QueueError::store(StoreErrorKind::NotFound, format!("there is no queue {name:?}")))
    }

    pub(crate) fn names(address: &Address, timeout: Duration) -> Result<Vec<String>, QueueError> {
        start_link(address)?.with(async move |link| match link.open(false, timeout).await? {
            true => link.queue_names(timeout).await,
            false => Ok(Vec::new()),
        })
    }

    fn hearing(&self) -> Hearing {
        self.listener.as_ref().map_or(Hearing::Deaf, Listener::hearing)
    }

    fn invoke(
        &mut self,
        parts: &[Part<'_>],
        tally: Tally,
        deadline: Instant,
    ) -> Result<Envelope, QueueError> {
        self.serial += 1;
        let (serial, probe) = (self.serial, self.hearing() == Hearing::WantsProbe);
        let receipt = server::receipt(self.client, serial);
        let turn = Turn { serial, last_memo: self.last_memo, receipt, probe };
        let run = self.preamble.run(turn, parts, tally.place);
        let rows = self.link.with(async move |link| link.run(&run, deadline).await)?;
        let reply = answer::envelope(rows, parts.len())?;
        if reply.has_memo {
            self.last_memo = serial;
        }
        self.listener.iter().filter(|_| probe).for_each(Listener::probe_was_sent);
        Ok(reply)
    }

    fn run(
        &mut self,
        requests: &[Request],
        news: &mut News,
        deadline: Instant,
    ) -> Result<Vec<Response>, QueueError> {
        let asks = |wanted: fn(&Step) -> bool| {
            requests.iter().any(|request| matches!(request, Request::Step(step) if wanted(step)))
        };
        let tally = self.tally.take_if(|_| asks(|step| matches!(step, Step::Stats)));
        let tally =
            tally.filter(|(_, since)| since.elapsed() < TALLY_LIFE).unzip().0.unwrap_or_default();

        let parts = request::parts(requests);
        let reply = self.invoke(&parts, tally, deadline)?;
        let resumes = asks(|step| matches!(step, Step::Pause(false)));
        answer::add_news(news, if resumes { [Some(0); 2] } else { reply.news });
        let mut reader = Reader {
            now: reply.now,
            receipt: server::receipt(self.client, self.serial),
            recheck: if self.hearing() == Hearing::Proven { Duration::MAX } else { DEAF_RECHECK },
            tally,
            unfinished: None,
        };
        let results = parts.into_iter().zip(reply.results);
        let responses = results.flat_map(|(part, result)| reader.read(part, result)).collect();
        self.tally = reader.unfinished.map(|tally| (tally, Instant::now())).or(self.tally);
        Ok(responses)
    }
}

impl Backend for Postgres {
    fn apply(&mut self, requests: &[Request], news: &mut News, deadline: Instant) -> Vec<Response> {
        let responses = runs::each(requests, deadline, self.timeout, |run, deadline| {
            self.run(run, news, deadline)
        });
        if self.listener.is_none() && requests.iter().zip(&responses).any(runs::may_wait) {
            // Without one, the re-check finds the messages, and tries this again.
            let (address, name) = (self.address.clone(), self.name.clone());
            let lobbies = self.lobbies.clone();
            self.listener = Listener::start(address, name, short_id(self.client), lobbies).ok();
        }
        responses
    }
}
