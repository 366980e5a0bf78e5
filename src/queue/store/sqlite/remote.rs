//! Fits a statement to a caller's driver, which binds only bytes and reads only one column of text.

use std::fmt::Write;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Error, Result};

use super::row::Cells;
use crate::queue::QueueError;
use crate::queue::store::lodging::{Statement, Transcript};

pub(super) fn execute(transcript: &Transcript, sql: &str, values: &[ValueRef<'_>]) -> Result<u64> {
    let rows = transcript.ask(|| bind(&format!("{sql} RETURNING '' AS answer"), values));
    Ok(rows.map_err(wrap)?.len() as u64)
}

/// A row comes as its cells, each the first letter of its type and then its bytes in hexadecimal.
pub(super) fn select(
    transcript: &Transcript,
    sql: &str,
    values: &[ValueRef<'_>],
    limit: usize,
) -> Result<Vec<Vec<Value>>> {
    let statement = || {
        let names = Vec::from_iter((0..columns(sql)).map(|n| format!("c{n}")));
        let cells = names.iter().map(|name| format!("substr(typeof({name}), 1, 1) || hex({name})"));
        let (names, cells) = (names.join(", "), Vec::from_iter(cells).join(" || ' ' || "));
        let sql = format!(
            "WITH found({names}) AS ({sql} LIMIT {limit}) SELECT {cells} AS answer FROM found"
        );
        bind(&sql, values)
    };
    let row =
        |row: &String| row.split(' ').map(cell).collect::<Option<_>>().ok_or(Error::InvalidQuery);
    transcript.ask(statement).map_err(wrap)?.iter().map(row).collect()
}

/// How many a `SELECT` has.
fn columns(sql: &str) -> usize {
    let mut depth = 0;
    let is_separator = |&c: &char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && c == ','
    };
    1 + sql.split(" FROM ").next().unwrap_or(sql).chars().filter(is_separator).count()
}

fn cell(text: &str) -> Option<Value> {
    let (kind, digits) = text.split_at_checked(1)?;
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?;
    Some(match kind {
        "n" => Value::Null,
        "i" => Value::Integer(String::from_utf8(bytes).ok()?.parse().ok()?),
        "r" => Value::Real(String::from_utf8(bytes).ok()?.parse().ok()?),
        // Readers take text and bytes alike.
        _ => Value::Blob(bytes),
    })
}

/// Replaces each `?` or `?N` by a cast of the bytes that are bound in its place.
fn bind(sql: &str, values: &[ValueRef<'_>]) -> Statement {
    let mut parts = sql.split('?');
    let mut bound =
        Statement { sql: parts.next().unwrap_or_default().to_owned(), values: Vec::new() };
    for (place, part) in parts.enumerate() {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        let index =
            part[..part.len() - rest.len()].parse().map_or(place, |number: usize| number - 1);
        let (cast, bytes) = match values[index] {
            ValueRef::Integer(number) => {
                ("CAST(? AS INTEGER)", Some(number.to_string().into_bytes()))
            }
            ValueRef::Text(text) => ("CAST(? AS TEXT)", Some(text.to_vec())),
            // Some drivers bind no bytes as NULL.
            ValueRef::Blob(bytes) => ("coalesce(?, x'')", Some(bytes.to_vec())),
            ValueRef::Null | ValueRef::Real(_) => ("NULL", None),
        };
        _ = write!(bound.sql, "{cast}{rest}");
        bound.values.extend(bytes);
    }
    bound
}

impl Cells for Vec<Value> {
    fn cell(&self, column: usize) -> Result<ValueRef<'_>> {
        self.get(column).map(Into::into).ok_or(Error::InvalidColumnIndex(column))
    }
}

/// Carries the driver's error through code that knows only rusqlite's.
fn wrap(error: QueueError) -> Error {
    Error::ToSqlConversionFailure(Box::new(error))
}

pub(super) fn unwrap(error: Error) -> std::result::Result<QueueError, Error> {
    match error {
        Error::ToSqlConversionFailure(cause) => {
            cause.downcast().map(|error| *error).map_err(Error::ToSqlConversionFailure)
        }
        other => Err(other),
    }
}
