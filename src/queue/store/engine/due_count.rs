use crate::queue::types::time::Millis;

/// How many messages of an ordered index lie up to a place in it, so that `stats` has to count only
/// those that fell due since it last did, and can do that in slices.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DueCount {
    /// A due time and an id's serial.
    pub(crate) through: (Millis, u64),
    pub(crate) messages: u64,
}

impl DueCount {
    #[cfg(feature = "sqlite")]
    pub(crate) const NONE: Self = Self { through: (0, 0), messages: 0 };

    /// The most messages that are counted at a time.
    pub(crate) const SLICE: usize = 2048;

    /// Notes that the message at `place` joins the index, with 1, or leaves it, with -1.
    pub(crate) fn note(&mut self, place: (Millis, u64), change: i64) {
        if place <= self.through {
            self.messages = self.messages.saturating_add_signed(change);
        }
    }

    /// Counts a slice of `later`: the places after `through` that are due at `now`, in order. Gives
    /// the total if that was all.
    pub(crate) fn count(
        &mut self,
        now: Millis,
        later: impl Iterator<Item = (Millis, u64)>,
    ) -> Option<u64> {
        if self.through.0 > now {
            // The clock has been set back.
            *self = Self::default();
            return None;
        }
        let before = self.messages;
        for place in later.take(Self::SLICE) {
            (self.through, self.messages) = (place, self.messages + 1);
        }
        (self.messages - before < Self::SLICE as u64).then_some(self.messages)
    }
}
