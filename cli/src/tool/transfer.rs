//! `move`.

use std::time::Duration;

use serde_json::json;
use tickwheel::queue::{MoveReport, QueueError, StoreErrorKind};
use tickwheel::{Backoff, Wheel};

use crate::args::{Move, StoreOptions};
use crate::confirm::confirm;
use crate::error::{Error, Result};
use crate::output::{Output, counted};
use crate::store::{self, Address, Queue, Store, given};
use crate::terminal::{Progress, note};
use crate::time;

pub fn run(options: &StoreOptions, args: &Move, yes: bool, out: &Output) -> Result<()> {
    let (name, from) = (&args.queue.name, Store::new(options)?);
    if args.abandon {
        return abandon(&from.open(name)?, name, yes, out);
    }
    let to = given(&args.to).ok_or(Error::Invalid("name the other store with --to".into()))?;
    let stats = from.open(name)?.stats()?;
    if !yes {
        let live = counted(stats.ready + stats.delayed + stats.held + stats.leased, "message");
        let dead = counted(stats.dead, "dead letter");
        // It may come from a variable that was set long ago.
        let to = store::name(to);
        confirm(&format!("pause \"{name}\", and move its {live} and {dead} to \"{to}\""))?;
    }
    let source = open_source(&from, name)?;
    let to = Store::at(Address::from(to), options)?;
    let target = to.open_or_create(name).map_err(|error| error.context("the target"))?;

    let (mut progress, mut has_waited) = (Progress::new("moved", None), false);
    let transfer = source.move_to(&target, args.wait, |transfer| {
        let moved = transfer.messages + transfer.dead_letters;
        if transfer.leased > 0 && !args.wait.is_zero() && !std::mem::replace(&mut has_waited, true)
        {
            let (leased, wait) = (counted(transfer.leased, "message"), time::exact(args.wait));
            note(format_args!("waiting up to {wait} for consumers to settle {leased}"));
        }
        progress.set_total(moved + transfer.left);
        progress.update(moved);
    });
    drop(progress);
    report(&source, &target, &transfer.map_err(explain)?, out)
}

/// A lease of release 0.1 lapses only for one who has a backoff. With this one, its message waits again.
fn open_source(store: &Store<'_>, name: &str) -> Result<Queue> {
    let soon = Duration::from_millis(1);
    let endless =
        Backoff::exponential(soon, soon, u32::MAX).map_err(|it| Error::Failed(it.to_string()))?;
    Ok(store.connect(Queue::builder(Wheel::global()).guest().retry(endless), name)?)
}

fn explain(error: QueueError) -> Error {
    match &error {
        QueueError::Store(cause) if cause.kind() == StoreErrorKind::InUse => {
            Error::Refused(format!(
                "{error}; let that one finish, or give it up with `move --abandon` on its stores"
            ))
        }
        QueueError::InvalidArgument(_) => error.into(),
        _ => Error::Failed(format!(
            "{error}; the move is unfinished, and both queues may be paused until it is run again"
        )),
    }
}

fn report(source: &Queue, target: &Queue, transfer: &MoveReport, out: &Output) -> Result<()> {
    let &MoveReport { messages, dead_letters, left, leased, ref taken_keys, .. } = transfer;
    let (paused, consumers) = (target.stats()?.paused, source.consumers()?);
    out.done(
        format!(
            "moved {} and {}",
            counted(messages, "message"),
            counted(dead_letters, "dead letter")
        ),
        json!({
            "messages": messages, "dead_letters": dead_letters, "left": left, "leased": leased,
            "taken_keys": taken_keys, "paused": paused,
        }),
    )?;
    for key in taken_keys {
        note(format_args!(
            "the message with the key \"{key}\" stays: the target has one with that key"
        ));
    }
    if leased > 0 {
        return Err(Error::Refused(format!(
            "consumers still hold {}, so both queues stay paused; run this again once they are done, or \
            their leases have lapsed",
            counted(leased, "message")
        )));
    }
    if paused {
        note("the queue is paused in the new store, as it was before; `resume` ends that");
    }
    if let Some(first) = consumers.first() {
        note(format_args!(
            "the old store has {}, as in {}; what is sent there from now on stays there",
            counted(consumers.len() as u64, "running consumer"),
            first.process
        ));
    }
    let cure = match taken_keys.is_empty() {
        true => "a service is still sending there. Point it at the new store",
        false => "cancel one of each pair with the same key",
    };
    match left {
        0 => Ok(()),
        _ => Err(Error::Refused(format!(
            "the old store still has {}: {cure}, and run this again",
            counted(left, "message")
        ))),
    }
}

fn abandon(queue: &Queue, name: &str, yes: bool, out: &Output) -> Result<()> {
    if !yes {
        confirm(&format!(
            "give up the move of \"{name}\", and may leave 1,000 messages in both stores"
        ))?;
    }
    match queue.abandon_move()? {
        true => out.done(format!("gave up the move of \"{name}\""), json!({ "abandoned": true })),
        false => Err(Error::NotFound(format!("\"{name}\" has no unfinished move"))),
    }
}
