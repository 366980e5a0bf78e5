//! Whose file the queues are in.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Home {
    /// The file is theirs alone, and its `user_version` is their format.
    #[default]
    Own,
    /// It is an application's. Their tables have a prefix, and one of those holds their format.
    App,
}

/// An index is named after its table, with `_by_`.
const TABLES: [&str; 9] = [
    "queues",
    "messages",
    "dead_letters",
    "series",
    "gates",
    "lines",
    "finished",
    "consumers",
    "mementos",
];

impl Home {
    /// All SQL is written for a file of our own. This makes it fit.
    pub(super) fn sql<'a>(self, sql: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
        let sql = sql.into();
        if self == Self::Own {
            return sql;
        }
        let is_gap = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let prefixed = |word: &'_ str| {
            let name = word.trim_end_matches(is_gap);
            TABLES.contains(&name.split_once("_by_").map_or(name, |(table, _)| table))
        };
        let words = sql.split_inclusive(is_gap);
        words
            .flat_map(|word| [if prefixed(word) { "tickwheel_" } else { "" }, word])
            .collect::<String>()
            .into()
    }
}
