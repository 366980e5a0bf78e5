use super::{MAX_HEADERS_LEN, QueueError};

const MAX_HEADERS: usize = 64;

/// The names and values of a message's headers, in the order of their setting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Headers(pub(super) Vec<(Box<str>, Box<str>)>);

impl Headers {
    pub(crate) const NONE: Self = Self(Vec::new());

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        // Past the limit the message will be refused, so a longer search would be wasted.
        let mut headers = self.0.iter_mut().take(MAX_HEADERS);
        match headers.find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name.into(), value.into())),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn check(&self) -> Result<(), QueueError> {
        let len: usize = self.iter().map(|(name, value)| name.len() + value.len()).sum();
        Err(QueueError::InvalidArgument(match self.0.len() {
            count if count > MAX_HEADERS => {
                format!("the message has {count} headers, over the limit of {MAX_HEADERS}")
            }
            _ if len > MAX_HEADERS_LEN => {
                format!("the headers have {len} bytes, over the limit of {MAX_HEADERS_LEN}")
            }
            _ if self.get("").is_some() => "a header's name is empty".to_owned(),
            _ => return Ok(()),
        }))
    }
}
