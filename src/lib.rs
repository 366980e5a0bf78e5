//! A hierarchical timing wheel that runs work after a delay.

#![forbid(unsafe_code)]
