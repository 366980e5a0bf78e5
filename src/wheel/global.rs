//! The one wheel that a whole process can share.

use std::sync::{Arc, OnceLock};

use super::Wheel;

static GLOBAL: OnceLock<Wheel> = OnceLock::new();

impl Wheel {
    /// A wheel for the whole process, so that a library needs none passed in.
    ///
    /// It has the settings of [`new`](Self::new). Its ticker starts with the first call, and its
    /// workers with its first task, so a program that only sleeps pays for one thread.
    ///
    /// Others rely on it, so [`shutdown`](Self::shutdown) and
    /// [`shutdown_with_grace`](Self::shutdown_with_grace) do nothing on it or its clones. Its threads
    /// do not keep the process alive: tasks that are pending when `main` returns never run.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Wheel;
    ///
    /// let reminder = Wheel::global().schedule(Duration::from_secs(60), || println!("stand up"))?;
    /// Wheel::global().shutdown();
    /// assert!(reminder.is_pending());
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the system will not start the ticker's thread. The next call tries again.
    #[inline]
    #[must_use]
    pub fn global() -> &'static Self {
        GLOBAL.get_or_init(|| {
            let wheel = Self::builder().build_without_workers();
            wheel.expect("the default settings are valid, so threads ran out")
        })
    }

    pub(super) fn is_global(&self) -> bool {
        GLOBAL.get().is_some_and(|global| Arc::ptr_eq(&global.works, &self.works))
    }
}
