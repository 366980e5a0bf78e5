//! Keeps a panic in user code from costing a thread.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, mem};

pub(super) type PanicHook = Arc<dyn Fn(&CaughtPanic) + Send + Sync>;

/// A panic that the wheel caught, as given to the [`on_panic`](crate::WheelBuilder::on_panic) hook.
pub struct CaughtPanic(Box<dyn Any + Send>);

impl CaughtPanic {
    /// The panic's message, unless it was raised with a value that is not text.
    #[must_use]
    pub fn message(&self) -> Option<&str> {
        let literal = self.0.downcast_ref::<&str>().copied();
        literal.or_else(|| self.0.downcast_ref::<String>().map(String::as_str))
    }

    /// The value that the panic was raised with.
    #[must_use]
    pub fn payload(&self) -> &(dyn Any + Send) {
        &*self.0
    }
}

impl fmt::Display for CaughtPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.message().unwrap_or("a panic with no message"))
    }
}

impl fmt::Debug for CaughtPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CaughtPanic").field(&self.message()).finish()
    }
}

/// How a call into user code ended.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Returned,
    Panicked,
}

pub(super) struct PanicGuard(pub(super) Option<PanicHook>);

impl PanicGuard {
    /// Runs user code, and reports a panic. The caller holds no lock.
    #[inline]
    pub(super) fn run(&self, code: impl FnOnce()) -> Ending {
        match panic::catch_unwind(AssertUnwindSafe(code)) {
            Ok(()) => Ending::Returned,
            Err(payload) => {
                self.report(CaughtPanic(payload));
                Ending::Panicked
            }
        }
    }

    /// A destructor is user code too.
    #[inline]
    pub(super) fn dispose<T>(&self, value: T) {
        self.run(|| drop(value));
    }

    #[cold]
    fn report(&self, caught: CaughtPanic) {
        if let Some(hook) = &self.0 {
            contain(|| hook(&caught));
        }
        contain(|| drop(caught));
    }
}

/// Runs user code whose panic has nowhere to go. The payload is leaked, for its destructor might panic too.
pub(crate) fn contain(code: impl FnOnce()) {
    panic::catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(mem::forget);
}
