//! Moving a queue to another store.
//!
//! Both queues are paused. Then each *parcel*, a page of messages or of dead letters, is copied to the target
//! and removed from the source. No change spans two stores, so each queue has a [`Memento`] of the move:
//!
//! | Step | A run that finds this as the last one |
//! |---|---|
//! | The target's memento names the move, and whether that queue was paused | Starts anew, but for that pause |
//! | The source's does the same | Goes on, if the target is the one that names the move |
//! | A parcel is copied, and in the same change named in the target's memento | Removes it from the source |
//! | The copies to take back are named there | Takes them back |
//! | The settings are copied, and each pause is as it was | Pauses both again, and goes on |
//! | The source's memento is removed, and then the target's | Starts anew |
//!
//! A memento is replaced only by one who knows it, and each run begins by putting its own number in
//! both. So an earlier run, which may still be alive or have a request on its way, can copy no more.

mod memento;
mod parcel;
#[cfg(all(test, not(tickwheel_loom)))]
mod tests;

use std::thread;
use std::time::{Duration, Instant};

use pollster::block_on;

use self::memento::{End, Memento, Side, Task};
use super::hub::Caller;
use super::rules::random_id;
use super::store::{Answer, Pile, Scope, Step};
use super::types::{Contents, MAX_BATCH, time};
use super::{DelayQueue, QueueError, QueueStats, StoreErrorKind};

type Queue = DelayQueue<Vec<u8>>;

/// A later pass takes what was sent during the one before. A service that goes on sending would never let them end.
const MAX_PASSES: usize = 3;

/// The time between two looks at the leases that a move waits for.
const GLANCE: Duration = Duration::from_millis(100);

/// How far a call of [`move_to`](DelayQueue::move_to) has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MoveReport {
    /// The waiting messages that this call has moved.
    pub messages: u64,
    /// The dead letters that it has moved.
    pub dead_letters: u64,
    /// The waiting messages and dead letters that are still in the source.
    pub left: u64,
    /// The source's messages that a consumer holds. If there are any at the end, the move is unfinished.
    pub leased: u64,
    /// The keys of messages that stay in the source, because one in the target has the same: the first 100.
    pub taken_keys: Vec<String>,
}

impl DelayQueue<Vec<u8>> {
    /// Moves this queue's waiting messages, series and dead letters to `target`, which may be in any
    /// [`Store`](super::Store). They get new ids, and keep all else. The target also gets the limits, the
    /// pause and the history's setting, where this queue has them. The history itself stays here.
    ///
    /// Both queues are paused until the move is finished. It first waits up to `patience` for consumers to
    /// settle what they hold. If a message is still leased then, the rest is moved and both queues stay
    /// paused. `progress` is called while it waits, and after each 1,000 messages or 16 MiB.
    ///
    /// After such a lease, an error or a kill, call it again with the same two queues: nothing is lost or doubled.
    ///
    /// A message whose key is taken in the target stays here. If it is a series that the target already has,
    /// and is not yet due, it is dropped instead.
    ///
    /// Stop this queue's producers first, or point them at the target. What they send meanwhile is moved or
    /// stays here, but a cancel cannot reach a message that has left.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError, Store}};
    /// # let (old, new) = (Store::memory(), Store::memory());
    /// let builder = DelayQueue::<Vec<u8>>::builder(&Wheel::new());
    /// let (source, target) = (builder.clone().open(&old, "orders")?, builder.open(&new, "orders")?);
    /// source.send(Message::new("close it".into()).key("order-42"))?;
    ///
    /// let report = source.move_to(&target, Duration::from_secs(30), |_| {})?;
    /// assert_eq!((report.messages, report.left, report.leased), (1, 0, 0));
    /// assert!(target.get_key("order-42")?.is_some());
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] if the two are one queue, or either is in no `Store`.
    /// [`InUse`](StoreErrorKind::InUse) if either has an unfinished move with a third queue, or if a later
    /// call has taken this move over.
    pub fn move_to(
        &self,
        target: &Self,
        patience: Duration,
        mut progress: impl FnMut(&MoveReport),
    ) -> Result<MoveReport, QueueError> {
        let mut run = Run::begin(self, target)?;
        run.finish_last_task()?;
        run.wait_for_leases(patience, &mut progress)?;
        for _ in 0..MAX_PASSES {
            let before = run.report.messages + run.report.dead_letters;
            run.pass(&mut progress)?;
            if run.report.messages + run.report.dead_letters == before {
                break;
            }
        }
        // A lease that has ended since the last pass began may have left its message behind.
        let leased = run.report.leased;
        run.count()?;
        run.report.leased = run.report.leased.max(leased);
        if run.report.leased == 0 {
            run.finish()?;
        }
        Ok(run.report)
    }

    /// Gives up an unfinished [move](Self::move_to) from or to this queue, and ends the pause that it set.
    /// Returns whether there was one. It is for when the other store is gone: up to 1,000 messages may be in both.
    ///
    /// # Errors
    ///
    /// As for `move_to`.
    pub fn abandon_move(&self) -> Result<bool, QueueError> {
        let mut end = End::read(self)?;
        let Some(was_paused) = end.memento.as_ref().map(|it| it.was_paused) else {
            return Ok(false);
        };
        end.ask(Step::Pause(was_paused))?;
        end.write(None).map(|()| true)
    }
}

/// One call's share of a move.
struct Run<'a> {
    source: End<'a>,
    target: End<'a>,
    report: MoveReport,
}

const TAKEN_OVER: &str = "another process has taken this move over";

fn in_use(cause: &str) -> QueueError {
    QueueError::store(StoreErrorKind::InUse, cause)
}

impl<'a> Run<'a> {
    fn begin(source: &'a Queue, target: &'a Queue) -> Result<Self, QueueError> {
        let (mut source, mut target) = (End::read(source)?, End::read(target)?);
        let before = target.memento.clone();
        let (source_id, target_id, task) = match (&source.memento, &before) {
            (Some(out), Some(into)) if out.is_source_of(into) => {
                (out.source, into.target, into.task.clone())
            }
            (Some(out), _) if !out.is_idle_target() => {
                return Err(in_use("the source has an unfinished move with another queue"));
            }
            (_, Some(into)) if !into.is_idle_target() => {
                return Err(in_use("the target has an unfinished move with another queue"));
            }
            (_, into) => {
                (random_id(), into.as_ref().map_or_else(random_id, |it| it.target), Task::NONE)
            }
        };
        let run = random_id();
        let memento = |side, was_paused, task| {
            Some(Memento { side, source: source_id, target: target_id, run, was_paused, task })
        };
        target.write(memento(Side::Target, target.was_paused()?, task))?;
        // No comparison of addresses could tell this.
        if End::read(source.queue)?.memento == target.memento {
            target.write(before)?;
            return Err(QueueError::InvalidArgument(
                "the source and the target are one queue".into(),
            ));
        }
        source.write(memento(Side::Source, source.was_paused()?, Task::NONE))?;
        target.queue.pause()?;
        source.queue.pause()?;

        let mut run = Self { source, target, report: MoveReport::default() };
        // Another run may have finished meanwhile, and then nobody else would end these pauses.
        if End::read(run.source.queue)?.memento.is_none()
            || End::read(run.target.queue)?.memento.is_none()
        {
            return run.release().and(Err(in_use(TAKEN_OVER)));
        }
        Ok(run)
    }

    fn count(&mut self) -> Result<(), QueueError> {
        let QueueStats { ready, delayed, held, leased, dead, .. } = self.source.queue.stats()?;
        (self.report.left, self.report.leased) = (ready + delayed + held + dead, leased);
        Ok(())
    }

    /// They come first, so that a message which is handed back keeps its place in its chain.
    fn wait_for_leases(
        &mut self,
        patience: Duration,
        progress: &mut impl FnMut(&MoveReport),
    ) -> Result<(), QueueError> {
        let start = Instant::now();
        while start.elapsed() < patience
            && !self.source.queue.list_leased(None, 1)?.items.is_empty()
        {
            self.count()?;
            progress(&self.report);
            thread::sleep(GLANCE);
        }
        Ok(())
    }

    /// The dead letters come last, for a waiting message may become one.
    fn pass(&mut self, progress: &mut impl FnMut(&MoveReport)) -> Result<(), QueueError> {
        self.count()?;
        self.report.taken_keys.clear();
        for pile in [Pile::Waiting, Pile::Dead] {
            let mut after = None;
            loop {
                after = self.carry(pile, after)?;
                progress(&self.report);
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), QueueError> {
        self.copy_settings()?;
        self.target.set_task(Task::NONE)?;
        self.release()
    }

    fn release(&mut self) -> Result<(), QueueError> {
        let was_paused = self.source.was_paused()?;
        self.target.ask(Step::Pause(was_paused || self.target.was_paused()?))?;
        self.source.ask(Step::Pause(was_paused))?;
        self.source.write(None)?;
        self.target.write(None)
    }

    fn copy_settings(&self) -> Result<(), QueueError> {
        let stats = self.source.queue.stats()?;
        let limits = [(Scope::Queue, stats.limit), (Scope::Groups, stats.group_limit)];
        let limits = limits.into_iter().filter(|(_, limit)| !limit.is_none());
        let history = stats.history.map(|span| Step::KeepHistory {
            span: Some(time::ceil(span)),
            most: Some(stats.max_history),
        });
        self.target
            .ask_all(limits.map(|(scope, limit)| Step::Limit(scope, limit)).chain(history))?;
        let mut after = None;
        loop {
            let page = self.source.queue.list_groups(after, MAX_BATCH)?;
            let limited = page.items.into_iter().filter(|group| group.has_own_limit);
            self.target
                .ask_all(limited.map(|it| Step::Limit(Scope::Group(it.name.into()), it.limit)))?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

type Heard = Answer<Contents<Vec<u8>>>;

impl End<'_> {
    fn ask(&self, step: Step) -> Result<Heard, QueueError> {
        block_on(self.queue.hub().ask(step, Caller::Thread))
    }

    /// The steps share a commit or a round trip. One that the store puts off comes after the others.
    fn ask_all(&self, steps: impl IntoIterator<Item = Step>) -> Result<Vec<Heard>, QueueError> {
        let store = &self.queue.hub().store;
        let asked =
            Vec::from_iter(steps.into_iter().map(|step| (store.submit(step.clone()), step)));
        let answers = asked.into_iter().map(|(reply, step)| match reply.wait()? {
            Answer::Behind => self.ask(step),
            answer => Ok(answer),
        });
        answers.collect()
    }
}
