//! A round: the batches that a backend is handed at once. It runs under no lock.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Instant;

use super::backend::{Answered, Backend, Part};
use super::batch::Batch;
use crate::Wheel;
use crate::queue::store::{Audience, News, Notice, Witness};
use crate::queue::types::QueueError;

/// What an open queue takes with it into a round.
pub(super) struct Seat<B: Backend> {
    /// The last of these closes the file or the connections. The store's threads hold none.
    pub(super) backend: Arc<B>,
    pub(super) queue: B::Queue,
    pub(super) wheel: Wheel,
    pub(super) audience: Audience,
    pub(super) witness: Witness,
}

pub(super) struct Member<B: Backend> {
    pub(super) line: u64,
    pub(super) seat: Seat<B>,
    pub(super) batch: Batch,
}

pub(super) struct Round<B: Backend> {
    pub(super) members: Vec<Member<B>>,
    pub(super) is_heavy: bool,
    /// Why it is not worth a try any more.
    pub(super) too_late: Option<QueueError>,
    pub(super) start: Instant,
}

/// A member's answers, unless it must come again alone, and its news.
pub(super) type Share = (Option<Vec<Answered>>, News, Vec<Notice>);

impl<B: Backend> Round<B> {
    pub(super) fn run(&mut self) -> Vec<Share> {
        let deadline = self.members.iter().map(|member| member.batch.deadline).max();
        let backend = self.members.first().map(|member| member.seat.backend.clone());
        let (Some(deadline), Some(backend)) = (deadline, backend) else { return Vec::new() };
        let mut parts = Vec::from_iter(self.members.iter_mut().map(Member::part));
        if let Some(outage) = &self.too_late {
            for part in &mut parts {
                part.answers = Some(part.steps.iter().map(|_| Err(outage.clone())).collect());
            }
        } else {
            _ = panic::catch_unwind(AssertUnwindSafe(|| backend.apply(&mut parts, deadline)));
        }
        if let [alone] = &mut parts[..] {
            alone.answers.get_or_insert_default();
        }
        parts.into_iter().map(|part| (part.answers, part.news, part.notices)).collect()
    }
}

impl<B: Backend> Member<B> {
    fn part(&mut self) -> Part<'_, B::Queue> {
        let Self { seat: Seat { queue, wheel, .. }, batch, .. } = self;
        if batch.claims() {
            batch.asked.get_or_insert_with(|| wheel.now());
        }
        Part { is_repeat: batch.is_repeat, ..Part::new(queue, &batch.steps) }
    }
}
