//! What a message carries that no store decides on. A store keeps it as one value, and never looks inside.
//!
//! The stored form is the headers, and then, if there are other fields, a semicolon and those. Each name
//! and each value is its length in bytes, a colon and its text. Release 0.2 reads as far as the semicolon.

use super::Headers;

/// Few messages have any, so it is behind one pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras(Option<Box<Fields>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Fields {
    headers: Headers,
    /// By name. One that a later release wrote stays with the message when it is copied.
    others: Vec<(Box<str>, Box<str>)>,
}

impl Extras {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn headers(&self) -> &Headers {
        static NONE: Headers = Headers::NONE;
        self.0.as_ref().map_or(&NONE, |fields| &fields.headers)
    }

    pub(crate) fn headers_mut(&mut self) -> &mut Headers {
        &mut self.0.get_or_insert_default().headers
    }
}

#[cfg(feature = "_stored")]
impl Extras {
    pub(crate) fn encode(&self) -> Option<String> {
        let Fields { headers, others } = self.0.as_deref()?;
        let write = |pairs: &[(Box<str>, Box<str>)]| {
            let texts = pairs.iter().flat_map(|(name, value)| [name, value]);
            String::from_iter(texts.map(|text| format!("{}:{text}", text.len())))
        };
        Some(write(&headers.0) + if others.is_empty() { "" } else { ";" } + &write(others))
    }

    /// Reads up to the first damage.
    pub(crate) fn decode(stored: &[u8]) -> Self {
        let mut rest = stored.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let headers = Headers(read_pairs(&mut rest));
        let others = rest.strip_prefix(';').map_or(Vec::new(), |mut rest| read_pairs(&mut rest));
        let fields = Fields { headers, others };
        Self((fields != Fields::default()).then(|| Box::new(fields)))
    }
}

#[cfg(feature = "_stored")]
fn read_pairs(rest: &mut &str) -> Vec<(Box<str>, Box<str>)> {
    let mut text = || {
        let (len, after) = rest.split_once(':')?;
        let (text, after) = after.split_at_checked(len.parse().ok()?)?;
        *rest = after;
        Some(text.into())
    };
    std::iter::from_fn(|| Some((text()?, text()?))).collect()
}

#[cfg(all(test, feature = "_stored"))]
mod tests {
    use super::*;

    #[test]
    fn a_field_of_a_later_release_is_kept_and_is_no_header() {
        for (stored, headers) in [("1:a3:;1:;7:sent_at2:42", 1), (";7:sent_at2:42", 0)] {
            let extras = Extras::decode(stored.as_bytes());
            assert_eq!(extras.headers().iter().count(), headers);
            assert_eq!(extras.encode().as_deref(), Some(stored));
        }
        assert_eq!(Extras::decode(b"9:damaged"), Extras::NONE);
    }
}
