//! One look at a queue, and what is wrong with it. The pages, the metrics and `check` all go by this.

use std::fmt;
use std::time::{Duration, SystemTime};

use tickwheel::queue::{ConsumerInfo, QueueError, QueueStats};

use super::args::Rules;
use super::words::{ago, counted};
use crate::store::Queue;
use crate::time::rough;

/// A program that calls `recv` itself is not listed as a consumer. It has this long to take a message.
const TIME_TO_TAKE: Duration = Duration::from_secs(1);

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NoConsumer,
    Late,
    Dying,
    Paused,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::NoConsumer, Self::Late, Self::Dying, Self::Paused];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoConsumer => "no-consumer",
            Self::Late => "late",
            Self::Dying => "dying",
            Self::Paused => "paused",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().replace('-', " "))
    }
}

pub struct Problem {
    pub kind: Kind,
    pub reason: String,
}

#[derive(Clone)]
pub struct Reading {
    pub time: SystemTime,
    pub stats: QueueStats,
    pub consumers: Vec<ConsumerInfo>,
    /// When the newest of its dead letters died.
    last_death: Option<SystemTime>,
}

impl Reading {
    /// The reading `before` spares most searches for the newest dead letter.
    pub fn take(queue: &Queue, before: Option<&Self>) -> Result<Self, QueueError> {
        let (stats, time) = (queue.stats()?, SystemTime::now());
        let letters = |stats: &QueueStats| (stats.dead, stats.dead_dropped, stats.total_dead);
        // It stays the same while letters only die, and none is removed or moved here.
        let balance =
            |stats: &QueueStats| stats.total_dead.wrapping_sub(stats.dead + stats.dead_dropped);
        let last_death = match before {
            _ if stats.dead == 0 => None,
            Some(before) if letters(&before.stats) == letters(&stats) => before.last_death,
            Some(before)
                if stats.total_dead > before.stats.total_dead
                    && balance(&stats) == balance(&before.stats)
                    && ago(before.time).as_secs() < 10 =>
            {
                Some(time)
            }
            _ => queue.newest_dead()?.map(|letter| letter.died_at()),
        };
        Ok(Self { time, stats, consumers: queue.consumers()?, last_death })
    }

    pub fn lateness(&self) -> Duration {
        self.stats.oldest_unfinished.max(self.stats.oldest_ready).unwrap_or_default()
    }

    /// How long messages have been ready with no sign of anyone to take them.
    fn unattended(&self) -> Option<Duration> {
        let QueueStats { ready, leased, paused, oldest_ready, .. } = self.stats;
        oldest_ready.filter(|_| ready > 0 && leased == 0 && !paused && self.consumers.is_empty())
    }

    /// How long to wait before a second look can tell whether the queue has a consumer.
    pub fn doubt(&self) -> Option<Duration> {
        TIME_TO_TAKE.checked_sub(self.unattended()?)
    }

    pub fn problems(&self, rules: &Rules) -> Vec<Problem> {
        let kinds = Kind::ALL.into_iter().filter(|kind| !rules.ignore.contains(kind));
        kinds.filter_map(|kind| Some(Problem { kind, reason: self.reason(kind, rules)? })).collect()
    }

    fn reason(&self, kind: Kind, rules: &Rules) -> Option<String> {
        let (stats, late) = (&self.stats, self.lateness());
        match kind {
            Kind::NoConsumer => self.unattended().filter(|&it| it >= TIME_TO_TAKE).map(|_| {
                format!("{}, and nobody to take any", counted(stats.ready, "ready message"))
            }),
            Kind::Late if late <= rules.max_late => None,
            Kind::Late if stats.oldest_ready >= Some(late) => {
                Some(format!("a message has been ready for {}", rough(late)))
            }
            Kind::Late => {
                let why = [(stats.retrying, "retrying"), (stats.held, "held")].into_iter();
                let why = why.filter(|(count, _)| *count > 0);
                let why = String::from_iter(why.map(|(count, how)| format!("; {count} {how}")));
                Some(format!("a message that fell due {} ago is unfinished{why}", rough(late)))
            }
            Kind::Dying => {
                self.last_death.map(ago).filter(|&age| age < rules.dead_within).map(|age| {
                    let age = rough(Duration::from_secs(age.as_secs().max(1)));
                    format!("{}, the newest from {age} ago", counted(stats.dead, "dead letter"))
                })
            }
            Kind::Paused => stats.paused.then(|| {
                format!(
                    "nothing is handed out; {} due",
                    counted(stats.ready + stats.held, "message")
                )
            }),
        }
    }
}

#[test]
fn a_dead_letter_that_is_moved_in_has_not_just_died() {
    use tickwheel::Wheel;
    use tickwheel::queue::{Message, Store};

    let open = |()| Queue::builder(Wheel::global()).open(&Store::memory(), "orders").unwrap();
    let [old, new] = [(); 2].map(open);
    old.send(Message::new(vec![])).unwrap();
    old.recv().unwrap().reject().unwrap();
    let died = old.newest_dead().unwrap().unwrap().died_at();

    let before = Reading::take(&new, None).unwrap();
    old.move_to(&new, Duration::ZERO, |_| {}).unwrap();
    assert_eq!(Reading::take(&new, Some(&before)).unwrap().last_death, Some(died));
}
