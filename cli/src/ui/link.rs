//! The dashboard's URLs. Names go in the query, since a browser would tidy `..` out of a path.

use std::fmt::{self, Display};
use std::str::FromStr;

use maud::Render;
use tickwheel::queue::MessageId;

use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Link {
    path: String,
    fields: Vec<(String, String)>,
    /// The id of the element to scroll to.
    anchor: Option<&'static str>,
}

impl Link {
    pub fn to(path: &str) -> Self {
        Self { path: path.to_owned(), fields: Vec::new(), anchor: None }
    }

    /// `fields` is a query or a form.
    pub fn parse(path: &str, fields: &[u8]) -> Self {
        Self { fields: serde_urlencoded::from_bytes(fields).unwrap_or_default(), ..Self::to(path) }
    }

    pub fn queue(name: &str) -> Self {
        Self::to("/queue").with("name", name)
    }

    pub fn message(queue: &str, id: MessageId) -> Self {
        Self::to("/message").with("queue", queue).with("id", id)
    }

    pub fn action(verb: &str, queue: &str) -> Self {
        Self::to("/act").with("do", verb).with("queue", queue)
    }

    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut link = self.without(&[name]);
        link.fields.push((name.to_owned(), value.to_string()));
        link
    }

    pub fn without(&self, names: &[&str]) -> Self {
        let mut link = self.clone();
        link.fields.retain(|(name, _)| !names.contains(&&**name));
        link
    }

    pub fn at(&self, anchor: &'static str) -> Self {
        Self { anchor: Some(anchor), ..self.clone() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn read<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let bad = |error| Error::Invalid(format!("the address has a bad `{name}`: {error}"));
        self.get(name).map(str::parse).transpose().map_err(bad)
    }

    pub fn need<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.read(name)?.ok_or_else(|| Error::Invalid(format!("the address has no `{name}`")))
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = serde_urlencoded::to_string(&self.fields).map_err(|_| fmt::Error)?;
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })?;
        self.anchor.map_or(Ok(()), |anchor| write!(f, "#{anchor}"))
    }
}

impl Render for Link {
    fn render_to(&self, page: &mut String) {
        self.to_string().render_to(page);
    }
}
