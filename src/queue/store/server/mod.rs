//! The stores that decide on a server, which they must in order to be atomic.
//!
//! | Module | Job |
//! |---|---|
//! | `rules` | The rules as data, for the server's code to apply |
//! | `trips` | Cuts a round into round trips |
//! | `identity` | A client's certificate, for TLS |
//! | `redis`, `postgres` | The code on the server, and the way there |

#[cfg(any(feature = "postgres-tls", feature = "redis-tls"))]
mod identity;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod rules;
mod trips;
