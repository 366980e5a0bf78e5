//! What the latest actions did. A URL has only a notice's number, so no link can put words on a page.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

const MAX_NOTICES: usize = 100;

/// What was done, or why it was not. It is empty while the action runs.
pub type Notice = OnceLock<Result<String, String>>;

#[derive(Default)]
pub struct Notices(Mutex<VecDeque<(u32, Arc<Notice>)>>);

impl Notices {
    pub fn add(&self) -> (u32, Arc<Notice>) {
        // Random, so that a tab from before a restart does not show another's.
        let (mut notices, new) = (self.0.lock(), (fastrand::u32(..), Arc::<Notice>::default()));
        notices.truncate(MAX_NOTICES - 1);
        notices.push_front(new.clone());
        new
    }

    /// The notice as it is now.
    pub fn get(&self, number: u32) -> Option<Notice> {
        self.0.lock().iter().find(|(known, _)| *known == number).map(|(_, it)| Notice::clone(it))
    }
}
