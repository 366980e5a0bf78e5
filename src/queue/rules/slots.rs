//! The slots of a series, in wall-clock time.

use std::time::SystemTime;

use super::admit::NewSeries;
use super::life::Event;
use crate::Missed;
use crate::queue::types::time::{self, Millis, NEVER};
use crate::queue::types::{Due, Notes, QueueError, Recurrence, Rhythm};

/// A count above this is more than a series can reach, and more than a server's numbers hold.
const MAX_TIMES: u64 = 1 << 52;

/// A series that starts `now`, and its first slot.
pub(crate) fn first(
    recurrence: &Recurrence,
    now: SystemTime,
    lead: Millis,
) -> Result<(NewSeries, Due), QueueError> {
    let invalid = |why: &str| Err(QueueError::InvalidArgument(why.to_owned()));
    let due = match &recurrence.rhythm {
        _ if recurrence.times == Some(0) => {
            return invalid("a series needs at least one occurrence");
        }
        Rhythm::Every(period) if period.is_zero() => return invalid("a series' period is zero"),
        Rhythm::Every(_) => Due::After(recurrence.first),
        Rhythm::Cron(cron) => {
            let from = time::floor(time::since_epoch(now).saturating_add(recurrence.first));
            match slot_after(cron, from, lead) {
                Some(Some(slot)) => Due::At(time::system_time(slot)),
                Some(None) => return invalid("the calendar has no slot to come"),
                None => return invalid("this process cannot read the calendar"),
            }
        }
    };
    let times = recurrence.times.map(|times| times.min(MAX_TIMES));
    Ok((NewSeries { schedule: recurrence.schedule().into(), times }, due))
}

/// Notes that an occurrence will run at `time`. If that is early, the next one is for the same slot.
pub(crate) fn moved(notes: &mut Notes, time: Millis) {
    let slot = notes.slot;
    // Any other start is that of a new schedule.
    if let Some(series) = notes.series.as_mut().filter(|it| it.start.is_none() || it.start == slot)
    {
        series.start = slot.filter(|&slot| time < slot);
    }
}

/// The [`Event::Plan`] for an unplanned occurrence. `None` if the message is none, or this process
/// cannot read its schedule and must leave it to another.
pub(crate) fn plan(notes: &Notes, now: Millis, lead: Millis) -> Option<Event> {
    let series = notes.series.as_ref()?;
    let (ended, recurrence) = (series.ended?, Recurrence::from_schedule(&series.schedule)?);
    if let Some(start) = series.start {
        return Some(Event::Plan(Some(start)));
    }
    // Slots that would have expired by now are not worth a dead letter each.
    let ended = ended.max(notes.time_to_live.map_or(0, |span| now.saturating_sub(span)));
    let last = notes.slot.unwrap_or(ended);
    let passed = if recurrence.missed == Missed::Burst { last } else { last.max(ended) };
    let slot = match &recurrence.rhythm {
        Rhythm::Cron(cron) => slot_after(cron, passed, lead)?,
        Rhythm::Every(period) => {
            let period = time::ceil(*period).max(1);
            let missed = (passed - last) / period;
            let restarts = missed > 0 && recurrence.missed == Missed::Delay;
            Some(time::add(if restarts { ended } else { last + missed * period }, period))
        }
    };
    Some(Event::Plan(slot.filter(|&slot| slot < NEVER)))
}

/// Calendars run `lead` ahead of the store's clock, once a test has let time pass.
fn slot_after(cron: &str, after: Millis, lead: Millis) -> Option<Option<Millis>> {
    Some(calendar_after(cron, time::add(after, lead))?.map(|slot| slot.saturating_sub(lead)))
}

/// `None` if the calendar cannot be read here, and `Some(None)` if it has no slot after `after`.
#[cfg(feature = "cron")]
fn calendar_after(cron: &str, after: Millis) -> Option<Option<Millis>> {
    let slot = crate::Cron::from_stored_text(cron).ok()?.next_after(time::system_time(after));
    Some(slot.map(|slot| time::ceil(time::since_epoch(slot))))
}

#[cfg(not(feature = "cron"))]
fn calendar_after(_: &str, _: Millis) -> Option<Option<Millis>> {
    None
}
