//! What one open queue remembers between its trips.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::Row;

use super::answer::{self, PartialCount, Reader, TripReply};
use super::bunch::Bunch;
use super::foresight::Foresight;
use super::listener::{Hearing, Subscription};
use super::lodger::Lodger;
use super::request::{Preamble, Serials, Trip};
use super::shortcut::{LoneSend, Sent, Shortcut};
use super::vigil::Vigil;
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::rules;
use crate::queue::store::{Answer, Audience, News, Notice, Step};
use crate::queue::types::{MessageId, QueueError, Receipt, Replaced};

/// `stats` counts a large queue in several steps. If the next takes this long to come, its caller has
/// gone, and the next caller starts afresh.
const PARTIAL_COUNT_LIFE: Duration = Duration::from_secs(5);

/// How long a bookmark is trusted. A row that was edited by hand is found after this at the latest.
const BOOKMARK_LIFE: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    id: u128,
    preamble: Preamble,
    shortcut: Option<Shortcut>,
    /// The number of the next trip, and of the latest that is known to have left a memo.
    serial: u64,
    last_memo: u64,
    bookmark: Bookmark,
    pub(super) foresight: Foresight,
    counted: Option<(PartialCount, Instant)>,
    pub(super) channel: String,
    vigil: Arc<Vigil>,
    pub(super) lodger: Option<Lodger>,
    pub(super) audience: Audience,
    /// Taken out when someone may first have to wait, so a producer has none.
    pub(super) subscription: Option<Subscription>,
}

/// See `private.bookmark`.
struct Bookmark {
    text: Option<String>,
    began: Instant,
    /// The pool's count of broken connections at that time.
    breaks: u64,
}

/// A trip, and what its reply must be read with.
pub(super) struct Outing<'a> {
    pub(super) trip: Trip<'a>,
    bunches: Vec<Bunch<'a>>,
    receipt: Receipt,
    probe: bool,
    counted: PartialCount,
}

impl Client {
    pub(super) fn new(
        name: &str,
        settings: &Settings,
        audience: Audience,
        vigil: Arc<Vigil>,
        timeout: Duration,
    ) -> Self {
        let id = rules::client_id();
        Self {
            id,
            preamble: Preamble::new(short(id), name, settings, timeout),
            shortcut: settings.max_len.is_none().then(|| Shortcut::new(name, timeout)),
            serial: 1,
            last_memo: 0,
            bookmark: Bookmark { text: None, began: Instant::now(), breaks: 0 },
            foresight: Foresight::default(),
            counted: None,
            channel: String::new(),
            vigil,
            lodger: None,
            audience,
            subscription: None,
        }
    }

    pub(super) fn id(&self) -> i64 {
        short(self.id)
    }

    fn hearing(&self) -> Hearing {
        self.subscription.as_ref().map_or(Hearing::Deaf, |it| it.listener.hearing())
    }

    /// Until [`Self::read`] or [`Self::move_on`], the server takes each outing for a repeat of the first.
    pub(super) fn prepare<'a>(&mut self, bunches: Vec<Bunch<'a>>, breaks: u64) -> Outing<'a> {
        if self.bookmark.breaks != breaks || self.bookmark.began.elapsed() > BOOKMARK_LIFE {
            self.bookmark = Bookmark { text: None, began: Instant::now(), breaks };
        }
        let counts = bunches.iter().any(|bunch| matches!(bunch, Bunch::Step(Step::Stats)));
        let counted = match self.counted.take_if(|_| counts) {
            Some((counted, since)) if since.elapsed() < PARTIAL_COUNT_LIFE => counted,
            _ => PartialCount::default(),
        };
        // It stays the same until a trip that leases is answered, so unheard leases can be found.
        let receipt = rules::receipt(self.id, self.last_memo);
        let probe = self.hearing() == Hearing::WantsProbe;
        let serials = Serials { serial: self.serial, last_memo: self.last_memo, receipt, probe };
        let trip = self.preamble.trip(serials, &bunches, counted.place, self.bookmark.text.clone());
        Outing { trip, bunches, receipt, probe, counted }
    }

    pub(super) fn shortcut<'a>(&'a self, steps: &'a [Step]) -> Option<LoneSend<'a>> {
        let numbers = [self.id(), self.serial as i64, self.last_memo as i64];
        self.shortcut.as_ref()?.call(steps, numbers)
    }

    /// The answer to a step that has taken the shortcut.
    pub(super) fn sent(&mut self, sent: Sent, news: &mut News) -> Answered {
        self.last_memo = self.serial;
        self.move_on();
        answer::add_news(news, sent.news);
        Ok(Answer::Inserted(vec![Ok(Replaced { id: MessageId::stored(sent.id), previous: None })]))
    }

    pub(super) fn move_on(&mut self) {
        self.serial += 1;
    }

    /// Takes the rows that answer `outing`.
    pub(super) fn read(
        &mut self,
        outing: &Outing<'_>,
        rows: &mut impl Iterator<Item = Row>,
    ) -> Result<TripReply, QueueError> {
        let serial = self.serial;
        self.serial += 1;
        let mut reply = TripReply::read(rows, outing.bunches.len())?;
        if reply.has_memo {
            self.last_memo = serial;
        }
        if let Some(shortcut) = &mut self.shortcut {
            shortcut.note(reply.calm_since, reply.now.millis());
        }
        self.bookmark.text = reply.bookmark.take();
        if let (Some(subscription), true) = (&self.subscription, outing.probe) {
            subscription.listener.probe_was_sent();
        }
        Ok(reply)
    }

    /// The same, as an answer to each step.
    pub(super) fn answers(
        &mut self,
        outing: &Outing<'_>,
        rows: &mut impl Iterator<Item = Row>,
        news: &mut News,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Answered>, QueueError> {
        let mut reply = self.read(outing, rows)?;
        notices.append(&mut reply.notices);
        // The listener ignores this client's own notifications, so its news comes with the reply.
        let wakes_all = outing.bunches.iter().any(|bunch| match bunch {
            Bunch::Step(Step::Pause(paused)) => !paused,
            #[cfg(feature = "test-util")]
            Bunch::Step(Step::Advance { .. }) => true,
            _ => false,
        });
        answer::add_news(news, if wakes_all { [Some(0); 2] } else { reply.news });
        let mut reader = Reader {
            now: reply.now,
            receipt: outing.receipt,
            recheck: self.vigil.recheck(self.hearing()),
            counted: outing.counted,
            unfinished: None,
        };
        let replies = outing.bunches.iter().zip(reply.bunches);
        let answers = Vec::from_iter(replies.flat_map(|(bunch, reply)| reader.read(bunch, reply)));
        self.foresight.note(&answers);
        self.counted = reader.unfinished.map(|counted| (counted, Instant::now())).or(self.counted);
        Ok(answers)
    }
}

/// A client's id as a `bigint`. It takes the upper half, because receipts come from the lower.
fn short(id: u128) -> i64 {
    (id >> 64) as i64
}
