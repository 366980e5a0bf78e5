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

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn a_count_goes_on_where_it_stopped_unless_the_clock_was_set_back() {
        let (mut count, slice) = (DueCount::default(), DueCount::SLICE as u64);
        let mut later = (0..slice + 5).map(|serial| (10, serial));
        assert_eq!(count.count(10, &mut later), None);
        assert_eq!(count.count(10, &mut later), Some(slice + 5));

        count.note((10, slice + 4), -1);
        count.note((10, slice + 5), 1);
        assert_eq!(count.count(10, iter::empty()), Some(slice + 4));

        assert_eq!(count.count(9, iter::empty()), None);
        assert_eq!(count.count(9, iter::empty()), Some(0));
    }
}
