//! One step's way through the caller's driver.

use super::{AsyncTransaction, Transaction};
use crate::queue::hub::Hub;
use crate::queue::store::dispatch::{Answered, answer_if_hopeless};
use crate::queue::store::lodging::{self, Database, Lodging, Statement, Transcript};
use crate::queue::store::{Answer, Step};
use crate::queue::types::QueueError;

struct Visit<'a> {
    lodging: &'a dyn Lodging,
    step: Step,
    transcript: Transcript,
}

enum Halt {
    Ask(Statement),
    Done(Answered),
}

impl<'a> Visit<'a> {
    fn new<T>(hub: &'a Hub<T>, database: Database, step: Step) -> Result<Self, QueueError> {
        let problem =
            "`within` needs a queue in PostgreSQL, or in a SQLite store with `sqlite_in_app_file`";
        match hub.store.lodging() {
            None => Err(QueueError::InvalidArgument(problem.to_owned())),
            Some(lodging) if lodging.database() != database => Err(lodging::another_database()),
            Some(lodging) => Ok(Self { lodging, step, transcript: Transcript::default() }),
        }
    }

    fn turn(&mut self) -> Halt {
        loop {
            let take = || self.lodging.take(&self.step, &self.transcript);
            let answer = answer_if_hopeless(&self.step, true).map_or_else(take, Ok);
            match (self.transcript.rewind(), answer) {
                (Some(statement), _) => return Halt::Ask(statement),
                (None, Ok(Answer::Behind)) => self.transcript = Transcript::default(),
                (None, answer) => return Halt::Done(answer),
            }
        }
    }
}

pub(super) fn blocking<T, D, X: Transaction<D>>(
    hub: &Hub<T>,
    driver: &mut X,
    step: Step,
) -> Answered {
    let mut visit = Visit::new(hub, driver.database(), step)?;
    loop {
        match visit.turn() {
            Halt::Ask(Statement { sql, values }) => {
                visit.transcript.add(driver.query(&sql, &values).map_err(QueueError::of_driver));
            }
            Halt::Done(answer) => return answer,
        }
    }
}

pub(super) async fn awaiting<T, D, X: AsyncTransaction<D>>(
    hub: &Hub<T>,
    driver: &mut X,
    step: Step,
) -> Answered {
    let mut visit = Visit::new(hub, driver.database(), step)?;
    loop {
        match visit.turn() {
            Halt::Ask(Statement { sql, values }) => {
                let rows = driver.query(&sql, &values).await;
                visit.transcript.add(rows.map_err(QueueError::of_driver));
            }
            Halt::Done(answer) => return answer,
        }
    }
}
