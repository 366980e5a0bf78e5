//! `send`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use serde_json::json;
use tickwheel::queue::{Due, MAX_PAYLOAD_LEN, Message, QueueError};

use crate::args::Send;
use crate::error::{Error, Result};
use crate::lines::Line;
use crate::output::{Output, counted};
use crate::pages::PAGE;
use crate::series;
use crate::store::{Queue, Store};
use crate::terminal::{Progress, note};

/// Room for the largest payload, even if JSON spends six bytes on each of its own.
const MAX_LINE_LEN: usize = 100 << 20;

/// How much input is read at a time. A batch holds no more than this and one line.
const BUFFER_LEN: usize = 1 << 20;

pub fn run(store: &Store<'_>, send: &Send, out: &Output) -> Result<()> {
    let payload = match (&send.payload, &send.file) {
        (Some(text), _) if text != "-" => Some(text.as_encoded_bytes().to_vec()),
        (_, Some(path)) => Some(read_payload(path)?),
        (None, _) if io::stdin().is_terminal() => {
            return Err(Error::Invalid("give a payload, or JSON lines on standard input".into()));
        }
        _ if send.key.is_some() => {
            return Err(Error::Invalid("--key is for one message; give each line its own".into()));
        }
        _ => None,
    };
    let name = &send.queue.name;
    let opened = if send.create { store.open_or_create(name) } else { store.open(name) };
    let queue = opened.inspect_err(|error| {
        if matches!(error, Error::NotFound(_)) && !send.create {
            note("`send` creates a queue only with --create");
        }
    })?;
    match payload {
        Some(payload) => send_one(&queue, send, payload, out),
        None => send_lines(&queue, send, out),
    }
}

fn read_payload(path: &Path) -> Result<Vec<u8>> {
    let (mut payload, limit) = (Vec::new(), MAX_PAYLOAD_LEN as u64 + 1);
    let read = if path == Path::new("-") {
        io::stdin().take(limit).read_to_end(&mut payload)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut payload))
    };
    let cause = match read {
        Ok(..=MAX_PAYLOAD_LEN) => return Ok(payload),
        Ok(_) => format!("a payload has at most {MAX_PAYLOAD_LEN} bytes"),
        Err(error) => error.to_string(),
    };
    Err(Error::Invalid(cause).context(path.display()))
}

/// The options fill in what the line leaves out.
fn message(line: Line, send: &Send) -> Message<Vec<u8>> {
    let mut message = match line.due.unwrap_or(send.when.due()) {
        Due::After(delay) => Message::new(line.payload).after(delay),
        Due::At(time) => Message::new(line.payload).at(time),
        _ => Message::new(line.payload),
    };
    if let Some(key) = line.key {
        message = message.key(key);
    }
    if let Some(name) = line.group.as_ref().or(send.group.as_ref()) {
        message = message.group(name);
    }
    if let Some(name) = line.chain.as_ref().or(send.chain.as_ref()) {
        message = message.chain(name);
    }
    if let Some(time_to_live) = line.time_to_live.or(send.time_to_live) {
        message = message.time_to_live(time_to_live);
    }
    let headers = send.headers.iter().chain(&line.headers);
    headers.fold(message, |message, (name, value)| message.header(name, value))
}

fn send_one(queue: &Queue, send: &Send, payload: Vec<u8>, out: &Output) -> Result<()> {
    let message = message(Line { payload, key: send.key.clone(), ..Line::default() }, send);
    let holder = send.key.as_deref().filter(|_| send.replace).map(|key| queue.get_key(key));
    let holder = holder.transpose()?.flatten();
    let sent = match send.replace {
        true => queue.replace(message).map(|replaced| replaced.id),
        false => queue.send(message),
    };
    let id = sent.map_err(QueueError::from)?.to_string();
    let ended = Vec::from_iter(holder.as_ref().and_then(series::key));
    if out.is_json {
        return series::report(out, String::new(), json!({ "id": id }), &ended);
    }
    // Scripts take the whole output for the id.
    ended.iter().for_each(|key| note(series::ended(key)));
    out.done(&id, json!({ "id": id }))
}

fn send_lines(queue: &Queue, send: &Send, out: &Output) -> Result<()> {
    let series = if send.replace { series::keys(queue)? } else { BTreeSet::new() };
    let (batch, ending, ended) = Default::default();
    let mut sender = Sender { queue, send, batch, series, ending, ended, sent: 0, refused: 0 };
    let result = sender.send_all(BufReader::with_capacity(BUFFER_LEN, io::stdin()));
    let Sender { sent, refused, ended, .. } = sender;
    let text = format!("sent {}", counted(sent, "message"));
    let ended = Vec::from_iter(ended.iter().map(String::as_str));
    series::report(out, text, json!({ "sent": sent, "refused": refused }), &ended)?;
    result?;
    match refused {
        0 => Ok(()),
        _ => Err(Error::Refused(format!("the queue refused {}", counted(refused, "line")))),
    }
}

struct Sender<'a> {
    queue: &'a Queue,
    send: &'a Send,
    /// The messages that are yet to be sent, each with its line number.
    batch: Vec<(u64, Message<Vec<u8>>)>,
    /// The keys of the series that a line could replace.
    series: BTreeSet<String>,
    /// The lines of the batch that have such a key, by number.
    ending: BTreeMap<u64, String>,
    ended: BTreeSet<String>,
    sent: u64,
    refused: u64,
}

impl Sender<'_> {
    /// Stops at a line that cannot be read, once all before it are sent.
    fn send_all(&mut self, mut input: BufReader<impl Read>) -> Result<()> {
        let mut progress = Progress::new("sent", None);
        for number in 1.. {
            // Sends before any read that may block, so that a slow producer's lines are not held back.
            if self.batch.len() == PAGE || !input.buffer().contains(&b'\n') {
                self.flush()?;
                progress.update(self.sent);
            }
            let mut bytes = Vec::new();
            let line = match (&mut input).take(MAX_LINE_LEN as u64).read_until(b'\n', &mut bytes) {
                Ok(0) => break,
                Ok(MAX_LINE_LEN) => Err("it is over the limit of 100 MiB".to_owned()),
                Ok(_) => Line::parse(&bytes),
                Err(error) => Err(error.to_string()),
            };
            match line {
                Ok(None) => {}
                Ok(Some(line)) => {
                    let series = line.key.as_ref().and_then(|key| self.series.get(key));
                    self.ending.extend(series.map(|key| (number, key.clone())));
                    self.batch.push((number, message(line, self.send)));
                }
                Err(cause) => {
                    self.flush()?;
                    return Err(
                        Error::Invalid(cause).context(format_args!("stopped at line {number}"))
                    );
                }
            }
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let (numbers, messages): (Vec<_>, Vec<_>) = self.batch.drain(..).unzip();
        let (queue, last) = (self.queue, numbers.last().copied().unwrap_or_default());
        // Replacements are made one by one, so that they stop with the first failure.
        let results: Box<dyn Iterator<Item = _>> = match self.send.replace {
            true => Box::new(messages.into_iter().map(|it| queue.replace(it).map(|new| new.id))),
            false => Box::new(queue.send_batch(messages).into_iter()),
        };
        for (number, result) in numbers.into_iter().zip(results) {
            let series = self.ending.remove(&number);
            match result.map_err(QueueError::from) {
                Ok(_) => {
                    self.sent += 1;
                    self.ended.extend(series);
                }
                Err(error @ QueueError::Store(_)) => {
                    let lines = format!("stopped; lines {number} to {last} may or may not be sent");
                    return Err(Error::from(error).context(lines));
                }
                Err(error) => {
                    note(format_args!("line {number}: {error}"));
                    self.refused += 1;
                }
            }
        }
        Ok(())
    }
}
