//! A move that is cut off, or disturbed, at each of its steps in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::{Heard, MoveReport, Queue};
use crate::queue::rules::admit::Terms;
use crate::queue::runs::Runs;
use crate::queue::store::{Act, Acted, Answer, Checked, Lobbies, Reply, Sent, Step, Storage};
use crate::queue::{DelayQueue, Limit, Message, Outcome, QueueError, Recurrence, Store};
use crate::{ManualClock, Wheel};

const HOUR: Duration = Duration::from_secs(3600);

/// Runs before each step, with that step's number. If it gives an answer, the step is not taken.
type Hook = Arc<dyn Fn(usize) -> Option<Result<Heard, QueueError>> + Send + Sync>;

struct Watched(Queue, Arc<AtomicUsize>, Hook);

impl Storage<Vec<u8>> for Watched {
    fn submit(&self, step: Step) -> Reply<Result<Heard, QueueError>> {
        let answer = self.2(self.1.fetch_add(1, SeqCst));
        Reply::Ready(answer.unwrap_or_else(|| self.0.hub().store.submit(step).wait()))
    }

    fn insert(&self, _: Message<Vec<u8>>, _: Terms) -> Reply<Sent<Vec<u8>>> {
        unreachable!("a move sends nothing")
    }

    fn insert_some(
        &self,
        _: &mut dyn Iterator<Item = Checked<Vec<u8>>>,
    ) -> Reply<Vec<Sent<Vec<u8>>>> {
        unreachable!("a move sends nothing")
    }

    fn act(&self, _: Act) -> Reply<Result<Acted, QueueError>> {
        unreachable!("a move takes no shortcut")
    }

    fn shut(&self) {}
}

#[derive(Clone)]
struct Pair {
    clock: ManualClock,
    wheel: Wheel,
    source: Queue,
    target: Queue,
}

fn open(wheel: &Wheel, history: Duration) -> Queue {
    Queue::builder(wheel).lease(24 * HOUR).history(history).open(&Store::memory(), "q").unwrap()
}

impl Pair {
    /// The source has the dead letter `x`, the ready `a`, and the delayed `b` with a key and `c` without.
    fn new(history: Duration) -> Self {
        let clock = ManualClock::new();
        let wheel = Wheel::builder().clock(&clock).workers(1).build().unwrap();
        let (source, target) = (open(&wheel, history), open(&wheel, Duration::ZERO));
        source.send(Message::new("x".into())).unwrap();
        source.recv().unwrap().reject().unwrap();
        source.send(Message::new("a".into()).time_to_live(HOUR / 2)).unwrap();
        source.send(Message::new("b".into()).key("b").after(HOUR)).unwrap();
        source.send(Message::new("c".into()).after(HOUR)).unwrap();
        source.limit_group("g", Limit::new().at_once(3)).unwrap();
        Self { clock, wheel, source, target }
    }

    fn run(&self) -> Result<MoveReport, QueueError> {
        self.source.move_to(&self.target, Duration::ZERO, |_| {})
    }

    /// `None` if the move was over before step `at`.
    fn run_with(&self, at: usize, hook: Hook) -> Option<Result<MoveReport, QueueError>> {
        let steps = Arc::new(AtomicUsize::new(0));
        let [source, target] = [&self.source, &self.target].map(|queue| {
            let (wheel, store) = (&self.wheel, Watched(queue.clone(), steps.clone(), hook.clone()));
            let runs = Runs::new(wheel, Arc::default());
            DelayQueue::new(Queue::builder(wheel), "q", Lobbies::new(wheel), Box::new(store), runs)
                .unwrap()
        });
        let result = source.move_to(&target, Duration::ZERO, |_| {});
        (steps.load(SeqCst) > at).then_some(result)
    }

    fn kill_at(&self, at: usize) -> bool {
        self.run_with(at, Arc::new(move |step| (step >= at).then_some(Err(QueueError::Closed))))
            .is_some()
    }

    /// Does the `deed` before step `at`, and gives what that returns.
    fn disturb_at<R: Send + 'static>(&self, at: usize, deed: fn(&Self) -> R) -> Option<R> {
        let (pair, (sender, done)) = (self.clone(), std::sync::mpsc::channel());
        let hook = move |step| (step == at).then(|| sender.send(deed(&pair))).and(None);
        self.run_with(at, Arc::new(hook))?.unwrap();
        done.recv().ok()
    }

    #[track_caller]
    fn assert_moved(&self, contents: &str, at: usize) {
        assert_eq!([holds(&self.source), holds(&self.target)], ["|", contents], "at step {at}");
        assert_eq!(self.target.list_groups(None, 9).unwrap().items[0].limit.max_at_once(), Some(3));
        assert!(!self.source.abandon_move().unwrap() && !self.target.abandon_move().unwrap());
    }

    fn pauses(&self) -> [bool; 2] {
        [&self.source, &self.target].map(|queue| queue.stats().unwrap().paused)
    }
}

/// The payloads of the waiting messages, a bar, and those of the dead letters. Each part is sorted.
fn holds(queue: &Queue) -> String {
    let waiting =
        queue.list(None, 99).unwrap().items.into_iter().map(|it| it.payload().unwrap()[0]);
    let dead =
        queue.list_dead(None, 99).unwrap().items.into_iter().map(|it| it.payload().unwrap()[0]);
    let parts = [Vec::from_iter(waiting), Vec::from_iter(dead)].map(|mut part| {
        part.sort_unstable();
        String::from_utf8(part).unwrap()
    });
    parts.join("|")
}

/// Runs `case` for each step, until it returns `None`.
fn at_each_step(case: impl Fn(usize) -> Option<()>) {
    let steps = (0..).map_while(case).count();
    assert!(steps > 20, "only {steps} steps");
}

#[test]
fn two_kills_at_any_steps_lose_and_double_nothing_and_keep_each_pause() {
    at_each_step(|first| {
        for second in 0.. {
            let (pair, [source, target]) =
                (Pair::new(Duration::ZERO), [second % 3 == 1, second % 3 == 2]);
            source.then(|| pair.source.pause().unwrap());
            target.then(|| pair.target.pause().unwrap());
            pair.kill_at(first).then_some(())?;
            let was_killed = pair.kill_at(second);
            pair.run().unwrap();
            pair.assert_moved("abc|x", first);
            assert_eq!(pair.pauses(), [source, source || target], "at steps {first} and {second}");
            if !was_killed {
                break;
            }
        }
        Some(())
    });
}

#[test]
fn a_step_that_the_store_puts_off_loses_nothing() {
    at_each_step(|at| {
        let pair = Pair::new(Duration::ZERO);
        let hook = move |step| (step == at).then_some(Ok(Answer::Behind));
        let report = pair.run_with(at, Arc::new(hook))?.unwrap();
        pair.assert_moved("abc|x", at);
        assert_eq!((report.messages, report.dead_letters), (3, 1), "at step {at}");
        Some(())
    });
}

fn cancel_c(pair: &Pair) -> bool {
    let found = pair
        .source
        .list(None, 9)
        .unwrap()
        .items
        .into_iter()
        .find(|it| it.payload().unwrap() == b"c");
    found.is_some_and(|it| pair.source.cancel(it.id()).unwrap() == Outcome::Done)
}

#[test]
fn a_cancel_that_succeeds_holds() {
    at_each_step(|at| {
        let pair = Pair::new(Duration::ZERO);
        let is_cancelled = pair.disturb_at(at, cancel_c)?;
        pair.assert_moved(if is_cancelled { "ab|x" } else { "abc|x" }, at);

        let pair = Pair::new(HOUR);
        pair.kill_at(at);
        let is_cancelled = cancel_c(&pair);
        (0..).take_while(|&at| pair.kill_at(at)).count();
        pair.assert_moved(if is_cancelled { "ab|x" } else { "abc|x" }, at);
        Some(())
    });
}

#[test]
fn a_copy_follows_a_reschedule_after_a_kill() {
    at_each_step(|at| {
        let pair = Pair::new(Duration::ZERO);
        pair.kill_at(at).then_some(())?;
        let is_moved = pair.source.reschedule_key("b", 9 * HOUR).unwrap() == Outcome::Done;
        pair.run().unwrap();
        pair.assert_moved("abc|x", at);
        let due = pair.target.get_key("b").unwrap().unwrap().due();
        assert_eq!(
            due,
            pair.clock.system_time() + if is_moved { 9 * HOUR } else { HOUR },
            "at step {at}"
        );
        Some(())
    });
}

#[test]
fn what_is_sent_replaced_resent_or_expires_meanwhile_exists_once() {
    at_each_step(|at| {
        let pair = Pair::new(Duration::ZERO);
        let [is_replaced, is_resent] = pair.disturb_at(at, |Pair { source, clock, .. }| {
            clock.advance(HOUR / 2);
            source.send(Message::new("d".into()).at(std::time::UNIX_EPOCH)).unwrap();
            let has_b = source.get_key("b").unwrap().is_some();
            has_b.then(|| source.replace(Message::new("B".into()).key("b")).unwrap());
            let letters = source.list_dead(None, 9).unwrap().items;
            let x = letters.iter().find(|it| it.payload().unwrap() == b"x");
            [has_b, x.is_some_and(|x| source.resend_dead(x.id()).unwrap().is_some())]
        })?;
        pair.run().unwrap();
        let (b, rest) =
            (if is_replaced { "B" } else { "b" }, if is_resent { "x|a" } else { "|ax" });
        pair.assert_moved(&format!("{b}cd{rest}"), at);
        Some(())
    });
}

#[test]
fn a_message_that_is_leased_meanwhile_stays_until_it_is_handed_back() {
    at_each_step(|at| {
        let pair = Pair::new(Duration::ZERO);
        let delivery = pair.disturb_at(at, |Pair { source, .. }| {
            source.resume().unwrap();
            source.try_recv().unwrap()
        })?;
        if let Some(delivery) = delivery {
            assert_eq!(
                (holds(&pair.target), pair.pauses()[1]),
                ("bc|x".into(), true),
                "at step {at}"
            );
            delivery.release().unwrap();
        }
        pair.run().unwrap();
        pair.assert_moved("abc|x", at);
        assert_eq!(pair.pauses(), [false; 2]);
        Some(())
    });
}

#[test]
fn a_run_that_goes_on_after_another_has_taken_over_harms_nothing() {
    at_each_step(|at| {
        for others_steps in 0.. {
            let pair = Pair::new(Duration::ZERO);
            let (other, (sender, was_killed)) = (pair.clone(), std::sync::mpsc::channel());
            let hook = move |step| {
                (step == at).then(|| sender.send(other.kill_at(others_steps))).and(None)
            };
            _ = pair.run_with(at, Arc::new(hook))?;
            pair.run().unwrap();
            pair.assert_moved("abc|x", at);
            assert_eq!(pair.pauses(), [false; 2], "at steps {at} and {others_steps}");
            if !was_killed.recv().unwrap() {
                break;
            }
        }
        Some(())
    });
}

#[test]
fn no_third_queue_gets_into_an_unfinished_move() {
    at_each_step(|at| {
        let (pair, other) = (Pair::new(Duration::ZERO), Pair::new(Duration::ZERO));
        pair.kill_at(at).then_some(())?;
        let is_under_way = holds(&pair.target) != "|" && holds(&pair.source) != "|";
        if is_under_way {
            let Pair { source, target, .. } = &pair;
            for (from, to) in [(source, &other.target), (&other.source, target), (target, source)] {
                let error = from.move_to(to, Duration::ZERO, |_| {}).unwrap_err().to_string();
                assert!(error.contains("has an unfinished move with another queue"), "{error}");
            }
            assert_eq!([holds(&other.source), holds(&other.target)], ["abc|x", "|"]);
            assert!(source.abandon_move().unwrap() && target.abandon_move().unwrap());
            assert_eq!(pair.pauses(), [false; 2]);
        }
        Some(())
    });
}

#[test]
fn a_queue_is_not_moved_to_itself() {
    for at in 0..8 {
        let pair = Pair::new(Duration::ZERO);
        let same = Pair { target: pair.source.clone(), ..pair.clone() };
        same.kill_at(at);
        assert_eq!(same.run().unwrap_err().to_string(), "the source and the target are one queue");
        assert_eq!((holds(&pair.source), pair.pauses()), ("abc|x".into(), [false; 2]));
        pair.run().unwrap();
        pair.assert_moved("abc|x", at);
    }
}

#[test]
fn a_taken_key_stays_but_for_a_series_that_the_target_has_started() {
    let pair = Pair::new(Duration::ZERO);
    pair.target.send(Message::new("B".into()).key("b")).unwrap();
    let hourly = Recurrence::every(HOUR);
    for (key, ours, theirs) in [
        ("s", hourly.clone(), hourly.clone()),
        ("t", hourly.clone(), Recurrence::every(2 * HOUR)),
        ("u", hourly.clone().first_after(Duration::ZERO), hourly.first_after(Duration::ZERO)),
    ] {
        pair.source.recur(key, key.into(), ours).unwrap();
        pair.target.recur(key, key.to_uppercase().into(), theirs).unwrap();
    }
    let MoveReport { messages, left, taken_keys, .. } = pair.run().unwrap();
    assert_eq!((messages, left, taken_keys.concat()), (3, 3, "ubt".into()));
    assert_eq!([holds(&pair.source), holds(&pair.target)], ["btu|", "BSTUac|x"]);
    assert_eq!(pair.pauses(), [false; 2]);
}

#[test]
fn a_queue_that_is_in_no_store_is_refused() {
    let pair = Pair::new(Duration::ZERO);
    let result =
        pair.source.move_to(&Queue::builder(&pair.wheel).in_memory(), Duration::ZERO, |_| {});
    assert!(matches!(result, Err(QueueError::InvalidArgument(_))), "{result:?}");
    assert_eq!(pair.pauses(), [false; 2]);
}
