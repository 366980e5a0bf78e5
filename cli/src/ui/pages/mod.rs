//! The pages. `maud` escapes all that is spliced in, and nothing here opts out of that.

mod ask;
mod charts;
mod dead;
mod frame;
mod lists;
mod message;
mod overview;
mod parts;
mod payload;
mod queue;
mod search;

use axum::http::StatusCode;
use maud::{Markup, html};

pub use self::ask::{back, page as ask};
pub use self::frame::frame;
use super::link::Link;
use super::server::Site;
use super::words;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Page {
    pub status: StatusCode,
    title: String,
    body: Markup,
    /// Whether it updates by itself.
    is_live: bool,
}

pub fn make(site: &Site, link: &Link) -> Result<Page> {
    match link.path() {
        "/" => Ok(overview::page(site)),
        "/queue" => queue::page(site, link),
        "/message" => message::page(site, link),
        "/search" => Ok(search::page(site, link)),
        "/act" => ask(site, link, None),
        _ => Err(Error::NotFound("there is no page at this address".into())),
    }
}

impl Page {
    fn live(title: impl Into<String>, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), body, is_live: true }
    }

    pub fn of_error(error: Error) -> Self {
        let (status, title, is_live) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "That cannot be read", false),
            Error::Refused(_) => (StatusCode::FORBIDDEN, "Not allowed", false),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "Not found", true),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "Waiting for the store", true),
        };
        let body = html! {
            section.card.empty {
                h1 { (title) }
                p { (parts::sentence(&words::cause(error))) }
                p { a.button href="/" { "See all queues" } }
            }
        };
        Self { status, title: title.into(), body, is_live }
    }
}
