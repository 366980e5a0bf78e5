//! What a queue decides. Nothing here has state, does I/O or reads a clock.
//!
//! [`life`] is a message's life. [`admit`] lets messages in, and [`slots`] times a series.

pub(crate) mod admit;
pub(crate) mod gate;
pub(crate) mod life;
mod settings;
pub(crate) mod slots;
pub(crate) mod story;

pub(crate) use self::settings::Settings;
pub use self::settings::{Overflow, Undecodable};
