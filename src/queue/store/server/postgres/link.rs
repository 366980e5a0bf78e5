//! The connection on which steps run: making it, making it again, and repeating a trip.
//!
//! It keeps nothing in the server's session, not even a prepared statement, so that a pooler may give
//! each transaction to a different session.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, IsolationLevel, Row};

use super::address::Address;
use super::fault::Fault;
use super::request::{Trip, Try};
use super::schema::{self, Schema};
use crate::queue::store::server::trips;
use crate::queue::types::{QueueError, StoreErrorKind};

/// The time that a try gets, however little is left of `store_timeout`.
const SHORTEST_TRY: Duration = Duration::from_millis(250);
/// After this, a first try gives way to one on a new connection. Each later one gets longer.
const FIRST_TRY: Duration = Duration::from_secs(5);
/// For migrating the schema, or waiting while another process does.
const SETUP_LIMIT: Duration = Duration::from_secs(30);
/// How long a bookmark is trusted. A row that was edited by hand is found after this at the latest.
const BOOKMARK_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Link {
    address: Address,
    session: Option<Session>,
}

struct Session {
    client: Client,
    /// The task that drives the connection. Dropping it closes that.
    wire: JoinSet<Result<(), tokio_postgres::Error>>,
    /// Whether the default isolation is `READ COMMITTED`, so that a trip needs no `BEGIN` to ask for it.
    reads_committed: bool,
    /// See `private.bookmark`. It is dropped with the connection, because the next one may lead to a
    /// server that has lost commits.
    bookmark: Option<String>,
    bookmark_began: Instant,
}

impl Link {
    pub(super) fn new(address: Address) -> Self {
        Self { address, session: None }
    }

    /// Connects, in one try so that a wrong address fails at once. Returns the schema's state at the end.
    pub(super) async fn open(
        &mut self,
        migrates: bool,
        limit: Duration,
    ) -> Result<Schema, QueueError> {
        let open = async {
            let session = timeout(limit.max(SHORTEST_TRY), self.session()).await??;
            let prepare = async {
                let found = schema::look(&session.client).await?;
                if migrates && found != Schema::Ready {
                    return schema::migrate(&mut session.client).await.map(|()| Schema::Ready);
                }
                Ok(found)
            };
            timeout(SETUP_LIMIT, prepare).await?
        };
        open.await.map_err(|fault: Fault| fault.explain(&self.address))
    }

    pub(super) async fn queue_names(&mut self, limit: Duration) -> Result<Vec<String>, QueueError> {
        let ask = async {
            let query = "SELECT tickwheel.queue_names()";
            let rows = self.session().await?.client.query_typed(query, &[]).await?;
            let name = |row: &Row| Ok(String::from_utf8_lossy(row.try_get(0)?).into_owned());
            rows.iter().map(name).collect()
        };
        let names = within(limit.max(SHORTEST_TRY), ask).await;
        names.map_err(|fault| fault.explain(&self.address))
    }

    /// Sends the trip, and repeats it until the deadline. `run.sql` says why that is safe.
    pub(super) async fn run(
        &mut self,
        run: &Trip,
        deadline: Instant,
    ) -> Result<Vec<Row>, QueueError> {
        let (mut careful, mut failures, mut longest) = (false, 0, FIRST_TRY);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let this_try = Try { careful, limit: left.clamp(SHORTEST_TRY, longest) };
            let work = async { self.session().await?.run(run, this_try).await };
            let fault = match within(this_try.limit, work).await {
                Ok(rows) => return Ok(rows),
                Err(fault) => fault,
            };
            if fault.is_contention() && !careful {
                careful = true;
                continue;
            } else if !fault.may_pass() {
                return Err(self.diagnose(fault).await.explain(&self.address));
            } else if matches!(fault, Fault::Timeout) {
                longest *= 2;
                self.address.try_others_first();
            }
            self.session = None;
            failures += 1;
            let pause = trips::pause(failures);
            if Instant::now() + pause >= deadline {
                return Err(fault.explain(&self.address));
            }
            sleep(pause).await;
        }
    }

    /// If a trip failed because it does not fit the schema, asks whether the version is the cause.
    async fn diagnose(&mut self, fault: Fault) -> Fault {
        match &self.session {
            Some(session) if fault.kind() == StoreErrorKind::NotAQueue => {
                match within(FIRST_TRY, schema::look(&session.client)).await {
                    Err(newer @ Fault::Newer(_)) => newer,
                    Ok(Schema::Outdated) => Fault::Outdated,
                    _ => fault,
                }
            }
            _ => fault,
        }
    }

    async fn session(&mut self) -> Result<&mut Session, Fault> {
        let session = match self.session.take().filter(|session| !session.client.is_closed()) {
            Some(session) => session,
            None => Session::start(&self.address).await?,
        };
        Ok(self.session.insert(session))
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub(super) async fn close(self) {
        if let Some(Session { client, mut wire, .. }) = self.session {
            drop(client);
            let _ = timeout(SHORTEST_TRY, wire.join_next()).await;
        }
    }
}

async fn within<R>(
    limit: Duration,
    work: impl Future<Output = Result<R, Fault>>,
) -> Result<R, Fault> {
    timeout(limit, work).await?
}

impl Session {
    async fn start(address: &Address) -> Result<Self, Fault> {
        let (client, wire) = address.connect().await?;
        let mut task = JoinSet::new();
        task.spawn(wire);
        let ask = client.query_typed_one("SELECT current_setting('transaction_isolation')", &[]);
        let reads_committed = ask.await?.try_get::<_, &str>(0)? == "read committed";
        Ok(Self {
            client,
            wire: task,
            reads_committed,
            bookmark: None,
            bookmark_began: Instant::now(),
        })
    }

    async fn run(&mut self, run: &Trip, this_try: Try) -> Result<Vec<Row>, Fault> {
        if self.bookmark_began.elapsed() > BOOKMARK_LIFE {
            (self.bookmark, self.bookmark_began) = (None, Instant::now());
        }
        let (client, drafts) = (run.client(this_try), &run.drafts);
        let arguments: [(&(dyn ToSql + Sync), _); 9] = [
            (&client, Type::TEXT),
            (&run.steps, Type::TEXT),
            (&self.bookmark, Type::TEXT),
            (&drafts.times, Type::INT8_ARRAY),
            (&drafts.delays, Type::INT8_ARRAY),
            (&drafts.times_to_live, Type::INT8_ARRAY),
            (&drafts.keys, Type::BYTEA_ARRAY),
            (&drafts.extras, Type::BYTEA_ARRAY),
            (&drafts.payloads, Type::BYTEA_ARRAY),
        ];
        let rows = if self.reads_committed {
            self.client.query_typed(schema::RUN, &arguments).await?
        } else {
            let builder = self.client.build_transaction();
            let transaction =
                builder.isolation_level(IsolationLevel::ReadCommitted).start().await?;
            let rows = transaction.query_typed(schema::RUN, &arguments).await?;
            transaction.commit().await?;
            rows
        };
        self.bookmark = rows.last().and_then(|last| last.try_get("bookmark").ok());
        Ok(rows)
    }
}
