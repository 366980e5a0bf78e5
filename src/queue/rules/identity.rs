//! How the processes that share a queue tell themselves apart.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

/// What this process is called in leases, failures and the list of consumers.
pub(crate) fn process() -> &'static Arc<str> {
    static NAME: LazyLock<Arc<str>> = LazyLock::new(|| {
        format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()).into()
    });
    &NAME
}

/// From the system's randomness, by way of std's hash keys. `fastrand` seeds from the uptime and the
/// thread's number, which two processes can share.
pub(crate) fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
