//! One connection for calls.
//!
//! It keeps nothing in the server's session, not even a prepared statement, so that a pooler may give
//! each transaction to a different session.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::yield_now;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};

use super::address::{Address, Wire};
use super::fault::Fault;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

pub(super) type Argument<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Session {
    client: Client,
    wire: Wire,
    /// Whether the default isolation is `READ COMMITTED`, so that a trip needs no `BEGIN` to ask for it.
    pub(super) reads_committed: bool,
}

impl Session {
    pub(super) async fn start(address: &Address) -> Result<Self, Fault> {
        let (client, wire) = address.connect().await?;
        let mut session = Self { client, wire, reads_committed: false };
        let ask = async |client: &Client| {
            let query = "SELECT current_setting('transaction_isolation') = 'read committed'";
            Ok(client.query_typed_one(query, &[]).await?.try_get(0)?)
        };
        session.reads_committed = session.ask(ask).await?;
        Ok(session)
    }

    /// Whether the server has hung up while it was idle.
    pub(super) async fn has_ended(&mut self) -> bool {
        // This lets the runtime learn which sockets can be read.
        yield_now().await;
        let polled = self.wire.poll_message(&mut Context::from_waker(Waker::noop()));
        matches!(polled, Poll::Ready(None | Some(Err(_))))
    }

    pub(super) async fn ask<R>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let hear = |message| match message {
            AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN") => {
                Err(Fault::Unconfirmed)
            }
            _ => Ok(()),
        };
        drive(&mut self.wire, hear, work(&self.client)).await
    }

    /// Runs one statement as a transaction under `READ COMMITTED`.
    pub(super) async fn commit(
        &mut self,
        statement: &str,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>, Fault> {
        let reads_committed = self.reads_committed;
        self.ask(async |client| {
            let query = async { Ok(client.query_typed(statement, arguments).await?) };
            if reads_committed { query.await } else { in_transaction(client, query).await }
        })
        .await
    }

    /// Runs each statement as a transaction of its own, all in one round trip. The server gives up on one
    /// that takes longer than `limit`. `None` stands for each that it has refused or given up on.
    pub(super) async fn pipeline(
        &mut self,
        statement: &str,
        arguments: &[&[Argument<'_>]],
        limit: Duration,
    ) -> Result<Vec<Option<Vec<Row>>>, Fault> {
        let begin = format!("{BEGIN}; SET LOCAL statement_timeout = {}", limit.as_millis());
        self.ask(async |client| {
            let transactions = Vec::from_iter(arguments.iter().map(|arguments| {
                let begun = under_way(client.batch_execute(&begin));
                let rows = under_way(client.query_typed(statement, arguments));
                // After an error this is a rollback.
                (begun, rows, under_way(client.batch_execute("COMMIT")))
            }));
            let mut results = Vec::new();
            for (begun, rows, committed) in transactions {
                let (rows, committed) = (begun.await.and(rows.await), committed.await);
                match rows.and_then(|rows| committed.map(|()| rows)).map_err(Fault::from) {
                    Err(fault) if fault.spoils_the_session() && !fault.is_overrun() => {
                        return Err(fault);
                    }
                    result => results.push(result.ok()),
                }
            }
            Ok(results)
        })
        .await
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub(super) async fn close(self) {
        drop(self.client);
        let _ = self.wire.await;
    }
}

/// The driver queues a request when it is first polled, so those that pass through here keep their order.
fn under_way<F: Future>(request: F) -> impl Future<Output = F::Output> {
    let mut request = Box::pin(request);
    let first = request.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    async move {
        match first {
            Poll::Ready(result) => result,
            Poll::Pending => request.await,
        }
    }
}

/// Under `READ COMMITTED`, whatever the default is.
pub(super) async fn in_transaction<R>(
    client: &Client,
    work: impl Future<Output = Result<R, Fault>>,
) -> Result<R, Fault> {
    client.batch_execute(BEGIN).await?;
    let result = work.await;
    let end = client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
    result.and_then(|value| Ok(end.map(|()| value)?))
}

/// Polls a connection for as long as `work` needs it, and passes on what the server says unasked.
pub(super) async fn drive<R>(
    wire: &mut Wire,
    mut hear: impl FnMut(AsyncMessage) -> Result<(), Fault>,
    work: impl Future<Output = Result<R, Fault>>,
) -> Result<R, Fault> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if let Poll::Ready(result) = work.as_mut().poll(cx) {
            return Poll::Ready(result);
        }
        let end = loop {
            match wire.poll_message(cx) {
                Poll::Ready(Some(Ok(message))) => hear(message)?,
                Poll::Ready(Some(Err(error))) => break Poll::Ready(Err(error.into())),
                Poll::Ready(None) => break Poll::Ready(Err(Fault::Closed)),
                Poll::Pending => break Poll::Pending,
            }
        };
        // The server's last words say more than that it has hung up.
        match work.as_mut().poll(cx) {
            Poll::Pending => end,
            result => result,
        }
    })
    .await
}
