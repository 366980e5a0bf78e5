//! The parts of the `tickwheel` tool. They are not an API: use the crate `tickwheel` for that.

pub mod relay;
