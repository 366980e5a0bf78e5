//! `dead`, `resend` and `purge --dead`.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use serde_json::json;
use tickwheel::queue::{DeadLetter, MessageId, QueueError};

use crate::args::{Dead, Letters, Purge, Target};
use crate::confirm::confirm;
use crate::error::{Error, Result};
use crate::output::{Output, counted};
use crate::pages::{self, PAGE};
use crate::store::Queue;
use crate::terminal::{Progress, note};
use crate::{act, view};

type Letter = DeadLetter<Vec<u8>>;

impl Letters {
    fn has_filter(&self) -> bool {
        let has_age = self.ages.newer_than.or(self.ages.older_than).is_some();
        has_age || self.key.is_some() || self.error.is_some() || !self.reason.is_empty()
    }

    fn matches(&self, letter: &Letter) -> bool {
        let error = letter.last_error().unwrap_or_default();
        (self.ids.is_empty() || self.ids.contains(&letter.id()))
            && (self.reason.is_empty() || self.reason.contains(&letter.reason()))
            && self.key.as_deref().is_none_or(|key| letter.key() == Some(key))
            && self.error.as_deref().is_none_or(|text| error.contains(text))
            && self.ages.contains(letter.died_at())
    }
}

/// Visits the oldest `count` dead letters. The bound ends the walk even if letters keep coming.
fn walk(
    queue: &Queue,
    count: u64,
    verb: &'static str,
    mut visit: impl FnMut(Letter) -> Result<()>,
) -> Result<()> {
    let (mut progress, mut seen, mut cursor) = (Progress::new(verb, Some(count)), 0, None);
    while seen < count {
        let page = queue.list_dead(cursor, PAGE.min((count - seen).try_into().unwrap_or(PAGE)))?;
        for letter in page.items {
            visit(letter)?;
            seen += 1;
            progress.update(seen);
        }
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    Ok(())
}

/// The latest dead letters with this id or key, up to the `most`. The stores have no lookup for one.
pub fn find(queue: &Queue, target: Target<'_>, most: usize) -> Result<VecDeque<Letter>> {
    let mut found = VecDeque::new();
    walk(queue, queue.stats()?.dead, "searched", |letter| {
        let is_it = match target {
            Target::Id(id) => letter.id() == id,
            Target::Key(key) => letter.key() == Some(key),
        };
        if is_it {
            found.push_front(letter);
            found.truncate(most);
        }
        Ok(())
    })?;
    Ok(found)
}

pub fn list(queue: &Queue, dead: &Dead, out: &Output) -> Result<()> {
    let read = |after, limit| queue.list_dead(after, limit);
    pages::print(read, |letter| dead.letters.matches(letter), view::DEAD, &dead.paging, out)
}

/// The dead letters that a command acts on: those that matched when it began.
struct Choice<'a> {
    letters: &'a Letters,
    count: u64,
    /// How many letters must be read to reach the last that matched.
    depth: u64,
    /// The greatest id that matched. It keeps out a letter that is resent and dies again meanwhile.
    greatest: Option<MessageId>,
}

impl<'a> Choice<'a> {
    fn new(queue: &Queue, letters: &'a Letters) -> Result<Self> {
        let mut choice = Self { letters, count: 0, depth: 0, greatest: None };
        if choice.is_by_id() {
            return Ok(Self { count: BTreeSet::from_iter(&letters.ids).len() as u64, ..choice });
        }
        let mut seen = 0;
        walk(queue, queue.stats()?.dead, "searched", |letter| {
            seen += 1;
            if letters.matches(&letter) {
                (choice.count, choice.depth) = (choice.count + 1, seen);
                choice.greatest = choice.greatest.max(Some(letter.id()));
            }
            Ok(())
        })?;
        Ok(choice)
    }

    fn is_by_id(&self) -> bool {
        !self.letters.ids.is_empty() && !self.letters.has_filter()
    }

    /// Calls `act` with a page of ids at a time. It returns those whose letters were there, and this
    /// the named ones that were not.
    fn each_page(
        &self,
        queue: &Queue,
        mut act: impl FnMut(&[MessageId]) -> Result<Vec<MessageId>>,
    ) -> Result<BTreeSet<MessageId>> {
        let mut missing = BTreeSet::from_iter(self.letters.ids.iter().copied());
        let mut page = Vec::from_iter(missing.iter().copied().filter(|_| self.is_by_id()));
        let mut flush = |page: &mut Vec<MessageId>| -> Result<()> {
            act(&mem::take(page))?.iter().for_each(|id| _ = missing.remove(id));
            Ok(())
        };
        walk(queue, self.depth, "went through", |letter| {
            if Some(letter.id()) <= self.greatest && self.letters.matches(&letter) {
                page.push(letter.id());
            }
            if page.len() == PAGE { flush(&mut page) } else { Ok(()) }
        })?;
        flush(&mut page)?;
        Ok(missing)
    }
}

fn check_found(missing: BTreeSet<MessageId>) -> Result<()> {
    let ids = Vec::from_iter(missing.iter().map(MessageId::to_string)).join(", ");
    if ids.is_empty() {
        Ok(())
    } else {
        Err(Error::NotFound(format!("no such dead letter: {ids}")))
    }
}

pub fn resend(queue: &Queue, letters: &Letters, out: &Output) -> Result<()> {
    let (mut resent, mut refused, mut newest) = (0, 0, None);
    let result = Choice::new(queue, letters)?.each_page(queue, |ids| {
        // The whole page is counted, for a letter after one that failed may have been resent.
        let (mut found, mut failure) = (Vec::new(), None);
        for (&id, result) in ids.iter().zip(queue.resend_batch(ids.iter().copied())) {
            match result {
                Ok(None) => continue,
                Ok(new) => (resent, newest) = (resent + 1, new),
                Err(error @ QueueError::Duplicate(_)) => {
                    note(format_args!("dead letter {id} stays: {error}"));
                    refused += 1;
                }
                Err(error) => _ = failure.get_or_insert((id, error)),
            }
            found.push(id);
        }
        match failure {
            Some((id, error)) => Err(Error::from(error).context(format_args!("dead letter {id}"))),
            None => Ok(found),
        }
    });
    let mut text = format!("resent {}", counted(resent, "dead letter"));
    let mut json = json!({ "resent": resent, "refused": refused });
    if let Some(id) = newest.filter(|_| resent == 1) {
        text += &format!(", as message {id}");
        json["id"] = id.to_string().into();
    }
    out.done(text, json)?;
    check_found(result?)?;
    match refused {
        0 => Ok(()),
        _ => Err(Error::Refused(format!("could not resend {}", counted(refused, "dead letter")))),
    }
}

pub fn purge(queue: &Queue, purge: &Purge, yes: bool, out: &Output) -> Result<()> {
    let (letters, name) = (&purge.letters, &purge.queue.name);
    let ask = |count| match yes || letters.ids.len() == 1 {
        true => Ok(()),
        false => confirm(&format!("remove {} from \"{name}\"", counted(count, "dead letter"))),
    };
    let mut purged = 0;
    let result = if letters.ids.is_empty() && !letters.has_filter() {
        let total = queue.stats()?.dead;
        ask(total)?;
        purged = act::purge_with_progress(queue, Queue::purge_dead, total, |stats| stats.dead)?;
        Ok(BTreeSet::new())
    } else {
        let choice = Choice::new(queue, letters)?;
        ask(choice.count)?;
        choice.each_page(queue, |ids| {
            let mut found = Vec::new();
            for &id in ids {
                if queue.remove_dead(id)? {
                    purged += 1;
                    found.push(id);
                }
            }
            Ok(found)
        })
    };
    out.done(format!("purged {}", counted(purged, "dead letter")), json!({ "purged": purged }))?;
    check_found(result?)
}
