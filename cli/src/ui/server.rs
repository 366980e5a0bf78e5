//! `ui`: the web server, and the way from a request to its page.

use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use serde_json::json;

use super::action::Action;
use super::args::{Rules, Ui};
use super::forecast::{Forecast, Horizon};
use super::guard::{self, Guard};
use super::link::Link;
use super::memo::Memo;
use super::monitor::Monitor;
use super::notices::{Notice, Notices};
use super::pages::{self, Page};
use super::{metrics, words};
use crate::args::StoreOptions;
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{self, Store};

/// How long a page waits for the first counts.
const PAGE_WARM_UP: Duration = Duration::from_millis(500);

/// A scrape waits longer, since it cannot say that it is still counting. Prometheus gives it 10 s.
const SCRAPE_WARM_UP: Duration = Duration::from_secs(8);

/// An action that takes longer goes on, and its page says so.
const TIME_TO_ACT: Duration = Duration::from_secs(3);

const MAX_FORM_LEN: usize = 16 << 10;

pub struct Site {
    pub monitor: Arc<Monitor>,
    pub rules: Rules,
    pub allows_changes: bool,
    pub store_name: String,
    pub notices: Notices,
    pub forecasts: Memo<(String, Option<Horizon>), std::result::Result<Forecast, String>>,
    pub searches: Memo<String, Page>,
    pages: Memo<Link, Page>,
    guard: Guard,
}

pub fn run(ui: Ui, options: StoreOptions, out: &Output) -> Result<()> {
    let guard = Guard::new(&ui)?;
    // The monitor's threads have it for as long as the process runs.
    let options = &*Box::leak(Box::new(options));
    let store = Store::new(options)?;
    // A store that is away may come back, but a bad address will not get better.
    if let Err(error @ Error::Invalid(_)) = store.names() {
        return Err(error);
    }
    let failed = |error| {
        Error::Failed(format!(
            "cannot serve on {}: {error}; --listen names another place",
            ui.listen
        ))
    };
    let listener = TcpListener::bind(ui.listen).map_err(failed)?;
    let url = format!("http://{}/", listener.local_addr().map_err(failed)?);
    let site = Arc::new(Site {
        monitor: Monitor::start(store, options).map_err(failed)?,
        rules: ui.rules,
        allows_changes: ui.allow_changes,
        store_name: store::name(options.store.as_deref().unwrap_or_default()),
        notices: Notices::default(),
        forecasts: Memo::default(),
        searches: Memo::default(),
        pages: Memo::default(),
        guard,
    });
    let mode = if site.allows_changes { "and can change queues" } else { "and only looks" };
    out.done(format!("The dashboard is at {url} {mode}"), json!({ "url": url }))?;

    let serve = async {
        listener.set_nonblocking(true)?;
        axum::serve(tokio::net::TcpListener::from_std(listener)?, router(site)).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.and_then(|runtime| runtime.block_on(serve)).map_err(failed)
}

fn router(site: Arc<Site>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/metrics", get(scrape))
        .route("/act", get(show).post(act))
        .fallback(get(show))
        .layer(DefaultBodyLimit::max(MAX_FORM_LEN))
        .layer(middleware::from_fn_with_state(site.clone(), admit))
        .with_state(site)
}

async fn admit(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match site.guard.admit(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal @ (StatusCode::UNAUTHORIZED, _)) => {
            ([(WWW_AUTHENTICATE, "Basic realm=\"tickwheel\"")], refusal).into_response()
        }
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in guard::HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The library's calls block.
async fn on_a_thread<R: IntoResponse>(work: impl FnOnce() -> R + Send + 'static) -> Response {
    let response = tokio::task::spawn_blocking(|| work().into_response()).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn scrape(State(site): State<Arc<Site>>) -> Response {
    on_a_thread(move || {
        site.monitor.warm_up(SCRAPE_WARM_UP);
        let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (kind, metrics::text(&site.monitor, &site.rules))
    })
    .await
}

fn link(uri: &Uri) -> Link {
    Link::parse(uri.path(), uri.query().unwrap_or_default().as_bytes())
}

async fn show(State(site): State<Arc<Site>>, uri: Uri) -> Response {
    on_a_thread(move || {
        let link = link(&uri);
        let view = link.without(&["notice"]);
        site.monitor.warm_up(PAGE_WARM_UP);
        // Before the page, so that an action's result never stands on a page from before it.
        let number = link.read("notice").ok().flatten();
        let notice = number.and_then(|number| site.notices.get(number));
        let make = || pages::make(&site, &view).unwrap_or_else(Page::of_error);
        let page = match view.path() {
            // The one reads nothing from the store, and the other has a memo of its own.
            "/" | "/search" => make(),
            _ => site.pages.get(view.clone(), make),
        };
        respond(&site, &link, &page, notice.as_ref())
    })
    .await
}

fn respond(site: &Site, link: &Link, page: &Page, notice: Option<&Notice>) -> Response {
    (page.status, Html(pages::frame(site, link, page, notice).into_string())).into_response()
}

async fn act(State(site): State<Arc<Site>>, uri: Uri, form: Bytes) -> Response {
    on_a_thread(move || {
        let (link, form) = (link(&uri), Link::parse("", &form));
        start(&site, &link, &form)
            .unwrap_or_else(|error| respond(&site, &link, &Page::of_error(error), None))
    })
    .await
}

fn start(site: &Arc<Site>, link: &Link, form: &Link) -> Result<Response> {
    site.may_change()?;
    let (action, watched) =
        (Action::read(link)?, site.monitor.queue(&link.need::<String>("queue")?)?);
    if action.asks_first() && form.get("confirmed").is_none() {
        return Ok(Redirect::to(&link.to_string()).into_response());
    }
    let job = match action.job(form) {
        Ok(job) => job,
        Err(error) => {
            return Ok(respond(site, link, &pages::ask(site, link, Some((form, error)))?, None));
        }
    };
    let ((number, notice), (sender, ended)) = (site.notices.add(), mpsc::channel::<()>());
    let (own, back) = (site.clone(), pages::back(link)?);
    let work = move || {
        let result = own.monitor.open(&watched).and_then(|queue| job(&watched, queue));
        own.monitor.count(&watched);
        own.forecasts.clear();
        own.searches.clear();
        own.pages.clear();
        _ = notice.set(result.map_err(words::cause));
        drop(sender);
    };
    thread::Builder::new().spawn(work).map_err(|error| Error::Failed(error.to_string()))?;
    _ = ended.recv_timeout(TIME_TO_ACT);
    Ok(Redirect::to(&back.with("notice", number).to_string()).into_response())
}

impl Site {
    pub fn may_change(&self) -> Result<()> {
        let refusal = "this dashboard only looks; start it with --allow-changes to act from it";
        self.allows_changes.then_some(()).ok_or_else(|| Error::Refused(refusal.into()))
    }
}
