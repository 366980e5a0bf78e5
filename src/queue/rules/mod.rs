//! What a queue decides. No rule has state, does I/O or reads a clock.
//!
//! [`life`] is a message's life. [`admit`] lets messages in, [`gate`] lets them out within a limit, [`slots`]
//! times a series, and [`story`] says what is remembered.

pub(crate) mod admit;
pub(crate) mod gate;
mod identity;
pub(crate) mod life;
mod settings;
pub(crate) mod slots;
pub(crate) mod story;

pub(crate) use self::identity::{process, random_id};
pub(crate) use self::settings::Settings;
pub use self::settings::{Overflow, Undecodable};
