//! `show`.

use std::cmp::Reverse;
use std::io::{self, IsTerminal};

use serde::Serialize;
use tickwheel::queue::{DeadLetter, Finished, MessageInfo};

use crate::args::{Show, Target};
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{Queue, Store};
use crate::terminal::note;
use crate::view::{Entry, Listed};
use crate::{dead, history, look};

/// The most earlier messages that are shown with one. A series has one for each slot.
const MAX_EARLIER: usize = 10;

/// A message in any state.
pub enum Found {
    Live(MessageInfo<Vec<u8>>),
    Dead(DeadLetter<Vec<u8>>),
    Finished(Finished<Vec<u8>>),
}

impl Found {
    fn entry(&self) -> Entry<'_> {
        match self {
            Self::Live(message) => message.entry(),
            Self::Dead(letter) => letter.entry(),
            Self::Finished(message) => message.entry(),
        }
    }

    /// Puts a live message first, and then the one that ended last.
    fn order(&self) -> impl Ord + use<> {
        match self {
            Self::Live(_) => None,
            Self::Dead(letter) => Some(Reverse((letter.died_at(), letter.id()))),
            Self::Finished(message) => Some(Reverse((message.ended_at(), message.id()))),
        }
    }
}

/// The message, then those before it: that had its key, or that it was sent again from. One more than is
/// shown tells that there are more.
fn story(queue: &Queue, target: Target<'_>) -> Result<Vec<Found>> {
    let mut story = Vec::from_iter(look::live(queue, target)?.map(Found::Live));
    match target {
        Target::Key(key) => {
            let finished = queue.list_history_of_key(key, None, MAX_EARLIER + 2)?.items;
            story.extend(finished.into_iter().map(Found::Finished));
            story.extend(dead::find(queue, target, MAX_EARLIER + 2)?.into_iter().map(Found::Dead));
            story.sort_by_key(Found::order);
        }
        Target::Id(id) => {
            if story.is_empty() {
                story.extend(queue.history_of(id)?.map(Found::Finished));
            }
            if story.is_empty() {
                story.extend(dead::find(queue, target, 1)?.into_iter().map(Found::Dead));
            }
            for at in 0..=MAX_EARLIER {
                let Some(letter) = story.get(at).and_then(|it| it.entry().resent_from) else {
                    break;
                };
                story.extend(queue.history_of(letter.0)?.map(Found::Finished));
            }
        }
    }
    Ok(story)
}

#[derive(Serialize)]
struct Json<'a> {
    queue: &'a str,
    #[serde(flatten)]
    latest: Entry<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Entry<'a>>,
}

fn print(name: &str, story: &[Found], show: &Show, out: &Output) -> Result<()> {
    let mut entries = story.iter().map(Found::entry);
    let Some(latest) = entries.next() else { return Ok(()) };
    let earlier = Vec::from_iter(entries.by_ref().take(MAX_EARLIER));
    if show.raw {
        let is_terminal = io::stdout().is_terminal();
        return if is_terminal { out.line(latest.payload) } else { out.bytes(latest.payload) };
    } else if out.is_json {
        out.json(&Json { queue: name, latest, earlier })?;
    } else {
        latest.details(show.queue.is_none().then_some(name)).print(out)?;
        for entry in earlier {
            out.bytes(b"\nBefore it:\n")?;
            entry.details(None).print(out)?;
        }
    }
    if entries.next().is_some() {
        note("`history` and `dead` list those that came before");
    }
    Ok(())
}

pub fn run(store: &Store<'_>, show: &Show, out: &Output) -> Result<()> {
    let target = show.message.target();
    let missing = format!("there is no message or dead letter {target}");
    let Some(name) = &show.queue else {
        let names = store.names()?;
        return match search(store, &names, show, out)? {
            0 => Err(Error::NotFound(format!(
                "{missing} in any queue, nor in its history if it keeps one"
            ))),
            _ => Ok(()),
        };
    };
    let queue = store.open(name)?;
    match &*story(&queue, target)? {
        [] => Err(Error::NotFound(match queue.stats()?.history {
            Some(span) => {
                format!("{missing}, nor has one ended in the last {}", crate::time::exact(span))
            }
            None => format!("{missing}, and {}", history::advice(name)),
        })),
        story => print(name, story, show, out),
    }
}

/// Returns how many queues have the key.
fn search(store: &Store<'_>, names: &[String], show: &Show, out: &Output) -> Result<usize> {
    if show.raw {
        return Err(Error::Invalid(
            "--raw needs a queue's name, for several may have the key".into(),
        ));
    }
    let (mut found, mut failure) = (0, None);
    for name in names {
        match store.open(name).and_then(|queue| story(&queue, show.message.target())) {
            Ok(story) if story.is_empty() => {}
            Ok(story) => {
                if found > 0 && !out.is_json {
                    out.line("")?;
                }
                found += 1;
                print(name, &story, show, out)?;
            }
            // One damaged queue does not hide the others.
            Err(error) => _ = failure.replace(error.context(name)).map(Error::report),
        }
    }
    failure.map_or(Ok(found), Err)
}
