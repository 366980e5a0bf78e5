//! A step in the application's own transaction, by way of `sql/within.sql`.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_postgres::Client;

use super::address::Address;
use super::answer;
use super::fault::Fault;
use super::json::{self, bytea, merged};
use super::request::{bound, time_or_delay};
use super::row::unreadable;
use super::schema::{IDENTITY, VERSION, WITHIN};
use super::vigil::{DEAF_RECHECK, Vigil};
use crate::queue::rules::Settings;
use crate::queue::rules::admit::Draft;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::lodging::{self, Database, Lodging, Statement, Transcript};
use crate::queue::store::{Answer, Step};
use crate::queue::types::{Due, Notes};

#[derive(Clone)]
pub(super) struct Lodger {
    /// The fields of `private.client` that matter here.
    client: Value,
    identity: Vec<String>,
    address: Address,
    vigil: Arc<Vigil>,
}

/// What tells this database from others.
pub(super) async fn identity(client: &Client) -> Result<Vec<String>, Fault> {
    let rows = client.query_typed(IDENTITY, &[]).await?;
    rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
}

impl Lodger {
    pub(super) fn new(
        queue: &str,
        settings: &Settings,
        identity: Vec<String>,
        address: Address,
        vigil: Arc<Vigil>,
    ) -> Self {
        let client = json!({
            "version": VERSION,
            "queue": bytea(queue),
            "max_len": settings.max_len.map(bound),
            "evicts": settings.evicts(),
        });
        Self { client, identity, address, vigil }
    }

    fn statement(&self, step: &Step) -> Statement {
        let (request, payload) = match (step, step.drafts()) {
            (Step::Act(act), _) => (json!({ "step": json::act(act) }), Vec::new()),
            (_, [draft]) => (insert(draft), draft.payload.clone()),
            _ => unreachable!("`within` takes an act, or an insert of one message"),
        };
        let request = merged([json!({ "client": self.client }), request]).to_string();
        Statement { sql: WITHIN.to_owned(), values: vec![request.into_bytes(), payload] }
    }
}

fn insert(Draft { notes, terms, .. }: &Draft) -> Value {
    let (notes, (at, delay)) = (Notes::or_none(notes), time_or_delay(terms.due.into()));
    json!({
        "step": merged([json!({ "kind": "insert", "at": at, "delay": delay }), json::intent(&terms.intent)]),
        "draft": {
            "time_to_live": terms.time_to_live.map(bound),
            "key": notes.key.as_deref().map(bytea),
            "extras": notes.extras.encode().as_deref().map(bytea),
            "group_name": notes.ties().group.as_deref().map(bytea),
            "chain": notes.ties().chain.as_deref().map(bytea),
        },
    })
}

impl Lodging for Lodger {
    fn database(&self) -> Database {
        Database::Postgres
    }

    fn take(&self, step: &Step, transcript: &Transcript) -> Answered {
        let identity =
            transcript.ask(|| Statement { sql: IDENTITY.to_owned(), values: Vec::new() })?;
        if identity != self.identity {
            return Err(lodging::another_database());
        }
        let rows = transcript.ask(|| self.statement(step))?;
        let words = rows.first().and_then(|row| serde_json::from_str(row).ok());
        let words: Option<Vec<_>> = words.ok_or_else(unreadable)?;
        let words = words.ok_or_else(|| Fault::Unserved.explain(&self.address))?;
        let is_later =
            |draft: &Draft| matches!(draft.terms.due, Due::After(delay) if delay > DEAF_RECHECK);
        if !step.drafts().iter().any(is_later) {
            self.vigil.await_commit();
        }
        match step {
            Step::Act(_) => answer::acted(&words),
            _ => Ok(Answer::Inserted(vec![answer::inserted(&words)])),
        }
    }
}
