//! Setting limits, and looking at groups.

use pollster::block_on;

use super::hub::Caller;
use super::store::{Answer, Scope, Step};
use super::types::{MAX_BATCH, check_tie};
use super::{DelayQueue, GroupInfo, Limit, Page, QueueError};

/// A limit is stored, and holds at once for all processes. Lowering one takes no lease away.
///
/// # Errors
///
/// [`QueueError::InvalidArgument`] for a rate over no time, or a name that no group can have.
#[allow(clippy::missing_errors_doc)]
impl<T> DelayQueue<T> {
    /// Sets the limit for each [group](super::Message::group) that has none of its own. Each has that much
    /// to itself.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Limit, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.limit_groups(Limit::new().at_once(1))?;
    /// for merchant in ["slow", "slow", "healthy"] {
    ///     queue.send(Message::new("your order is paid").group(merchant))?;
    /// }
    /// let (first, second) = (queue.recv()?, queue.recv()?);
    /// assert_eq!((first.group(), second.group()), (Some("slow"), Some("healthy")));
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn limit_groups(&self, limit: Limit) -> Result<(), QueueError> {
        self.set_limit(Scope::Groups, limit)
    }

    /// Gives one group a limit of its own, in place of the one for all. `at_once(0)` holds the group, and
    /// `Limit::new()` puts it back under the limit for all.
    pub fn limit_group(&self, group: &str, limit: Limit) -> Result<(), QueueError> {
        check_tie("group", group)?;
        self.set_limit(Scope::Group(group.into()), limit)
    }

    /// Sets the limit for the whole queue, which holds beside those of its groups. `Limit::new()` is none.
    pub fn limit(&self, limit: Limit) -> Result<(), QueueError> {
        self.set_limit(Scope::Queue, limit)
    }

    /// Lists the groups that have live messages or a limit of their own, by name, from the start or `after`
    /// a page. `limit` is brought into the range 1 to 1,000.
    pub fn list_groups(
        &self,
        after: Option<String>,
        limit: usize,
    ) -> Result<Page<GroupInfo, String>, QueueError> {
        let step = Step::Groups { after: after.map(Into::into), limit: limit.clamp(1, MAX_BATCH) };
        match block_on(self.hub().ask(step, Caller::Thread))? {
            Answer::Groups(mut items, more) => {
                let next = items.last().filter(|_| more).map(|last| last.name.clone());
                // A store may remember such a group for a moment, to keep to its rate.
                items.retain(|group| group.has_own_limit || group.waiting + group.leased > 0);
                Ok(Page { items, next })
            }
            other => Err(other.unexpected()),
        }
    }

    fn set_limit(&self, scope: Scope, limit: Limit) -> Result<(), QueueError> {
        if matches!(limit.rate, Some((_, 0))) {
            return Err(QueueError::InvalidArgument("a rate needs a span above zero".to_owned()));
        }
        block_on(self.hub().ask(Step::Limit(scope, limit), Caller::Thread)).map(drop)
    }
}
