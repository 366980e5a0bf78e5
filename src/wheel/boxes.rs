//! Boxes for large closures, kept when they empty so that the next of each type needs no allocation.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use crate::sync::Mutex;

/// About how many bytes of empty boxes are kept for each type.
const KEPT: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Boxes(Mutex<BTreeMap<TypeId, Vec<Box<dyn Any + Send>>>>);

impl Boxes {
    pub(super) fn take_empty<F: 'static>(&self) -> Box<Option<F>> {
        let kept = self.0.lock().get_mut(&TypeId::of::<F>()).and_then(Vec::pop);
        kept.and_then(|kept| kept.downcast().ok()).unwrap_or_default()
    }

    pub(super) fn give_back<F: Send + 'static>(&self, empty: Box<Option<F>>) {
        let mut by_type = self.0.lock();
        let kept = by_type.entry(TypeId::of::<F>()).or_default();
        if kept.len() * size_of::<F>() < KEPT {
            kept.push(empty);
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
