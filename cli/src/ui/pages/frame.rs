//! What is around every page: the header, an outage, and what the last action did.

use maud::{DOCTYPE, Markup, html};

use super::Page;
use super::parts::{moment, sentence};
use crate::escape;
use crate::ui::link::Link;
use crate::ui::notices::Notice;
use crate::ui::server::Site;

pub fn frame(site: &Site, link: &Link, page: &Page, notice: Option<&Notice>) -> Markup {
    let outage = site.monitor.outage();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (page.title) " · tickwheel" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/live.js" defer {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header.top { div.width {
                    a.brand href="/" { img src="/icon.svg" alt="" width="24" height="24"; "tickwheel" }
                    span.store title="The store" { (site.store_name) }
                    form role="search" action="/search" {
                        input #search type="search" name="q" value=[link.get("q")] required
                            placeholder="Find a key or an id" aria-label="Find a key or an id in any queue"
                            aria-keyshortcuts="/" autocomplete="off" autocapitalize="none" spellcheck="false";
                        kbd aria-hidden="true" { "/" }
                    }
                    button #live type="button" title="Stop or start the updates" hidden { "Live" }
                } }
                div.width {
                    div #lost .banner role="alert" hidden {
                        strong { "The dashboard does not answer." }
                        " This page is as it last was, and keeps trying."
                    }
                }
                main #main .width.stale[outage.is_some()] data-live[page.is_live] {
                    @if let Some(outage) = &outage {
                        div #outage .banner {
                            strong role="alert" { "The store is away." }
                            " It first failed " (moment(outage.since)) ". The dashboard keeps trying, "
                            "and shows the last counts that it has."
                            code { (outage.cause) }
                        }
                    }
                    div #page { (page.body) }
                    @if let Some(notice) = notice {
                        div #notice .notice.bad[matches!(notice.get(), Some(Err(_)))] role="status" {
                            span { @match notice.get() {
                                Some(Ok(done)) => (escape::text(done)),
                                Some(Err(cause)) => (sentence(cause)),
                                None => "Still at work. The result will show here.",
                            } }
                            a #dismiss href=(link.without(&["notice"])) { "Dismiss" }
                        }
                    }
                }
                footer.width {
                    span { "tickwheel " (env!("CARGO_PKG_VERSION")) }
                    a href="/metrics" { "Metrics" }
                    @if !site.allows_changes {
                        span { "Read-only. " code { "--allow-changes" } " adds the actions." }
                    }
                }
            }
        }
    }
}
