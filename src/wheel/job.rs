use std::fmt;
use std::sync::Arc;

use super::runs::Call;

pub(super) type Executor = Arc<dyn Fn(Job) + Send + Sync>;

/// The turn of one due task, handed to your [executor](crate::WheelBuilder::executor).
///
/// A job picks its task only when it is run: the first that is due. Until then, a cancel still wins.
/// If a job is dropped without being run, and that leaves more due tasks than jobs, the first of them
/// is discarded and [counted](crate::Stats::discarded). If it is a series, the series ends.
#[must_use = "dropping a job discards a task"]
pub struct Job(pub(super) Option<Call>);

impl Job {
    /// Runs the task on this thread. A panic in it is caught and reported by the wheel.
    pub fn run(mut self) {
        if let Some(call) = self.0.take() {
            call.0.run_one();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(call) = &self.0 {
            call.0.abandon_one();
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
