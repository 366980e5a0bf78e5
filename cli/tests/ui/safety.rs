//! Whom the dashboard refuses, and what it never shows or obeys.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use testkit::HOUR;
use tickwheel::queue::Recurrence;

use crate::dashboard::{Dashboard, HOSTILE, ORDERS, another, take};
use crate::http::request;
use crate::site::{Site, Tool, message};

const PAUSE: &str = "/act?do=pause&queue=orders";

#[test]
fn it_only_looks_unless_told_otherwise() {
    let site = Site::sqlite();
    site.fill(1, HOUR);
    let ui = Dashboard::start(&site.tool, "");
    assert!(!ui.get(ORDERS).says(&["Read-only"]).body.contains("/act"));
    for path in [PAUSE, "/act?do=purge&queue=orders"] {
        assert_eq!(ui.get(path).status, 403);
        assert_eq!(ui.post(path, "confirmed=yes").says(&["--allow-changes"]).status, 403);
    }
    assert!(!site.service.stats().unwrap().paused && site.counts() == [0, 1, 0, 0]);
}

#[test]
fn a_foreign_host_is_refused() {
    let site = Site::sqlite();
    let ui = Dashboard::start(&site.tool, "--host https://Queues.example/");
    let status = |host| {
        ["/", "/metrics", "/live.js"]
            .map(|path| request(ui.port, "GET", path, &[("Host", host)], "").status)
    };
    for host in ["localhost:1", "LOCALHOST", "[::1]:7070", "[::1]", "queues.example:443"] {
        assert_eq!(status(host), [200; 3], "{host}");
    }
    for host in
        ["other.example", "localhost.other.example", "127.0.0.1.other.example:1", "192.0.2.1", ""]
    {
        assert_eq!(status(host), [403; 3], "{host}");
    }
}

#[test]
fn another_site_can_link_to_a_page_and_do_nothing_else() {
    let site = Site::sqlite();
    let ui = Dashboard::start(&site.tool, "--allow-changes");
    let status = |method, path, headers: &[_]| request(ui.port, method, path, headers, "").status;
    for header in [
        ("Origin", "http://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ] {
        let page = [header, ("Sec-Fetch-Dest", "document")];
        assert_eq!(
            [status("POST", PAUSE, &page), status("GET", "/", &[header])],
            [403; 2],
            "{header:?}"
        );
        assert_eq!(status("GET", PAUSE, &page), 200);
    }
    assert!(!site.service.stats().unwrap().paused);

    for path in ["/", "/metrics", "/nothing"] {
        let policy = ui.get(path).header("content-security-policy").to_owned();
        assert!(
            policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'")
        );
        assert!(!policy.contains("unsafe") && !policy.contains('*'));
    }
}

#[test]
fn with_a_token_every_request_needs_it() {
    let (site, token) = (Site::sqlite(), "s3cret-0123456789");
    let ui = Dashboard::start(&site.tool, &format!("--allow-changes --token {token}"));
    let get = |path, secret: &str| request(ui.port, "GET", path, &[("Authorization", secret)], "");
    let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
    for path in ["/", "/metrics"] {
        assert!(ui.get(path).header("www-authenticate").starts_with("Basic"));
        for wrong in ["", "Bearer ", "Bearer s3cret", "Basic ?", &basic(&format!("{token}:"))] {
            assert_eq!(get(path, wrong).status, 401, "{wrong}");
        }
        for right in [format!("bearer {token}"), basic(&format!("me:{token}"))] {
            let page = get(path, &right);
            assert!(page.status == 200 && !page.body.contains("s3cret"));
        }
    }
    assert!(ui.post(PAUSE, "").status == 401 && !site.service.stats().unwrap().paused);
}

#[test]
fn a_bad_start_says_why() {
    let site = Site::sqlite();
    let ui = Dashboard::start(&site.tool, "");
    site.tool.run(&format!("ui --listen {}", ui.port)).fails(1, "--listen names another place");
    site.tool.run("ui --listen 70700").fails(2, "as in 127.0.0.1:7070");
    site.tool.run("ui --listen 0 --token s3cret").fails(2, "at least 16");
    Tool::at("nonsense://me:s3cret@localhost")
        .run("ui --listen 0")
        .fails(2, "a SQLite file's path");
}

/// A queue whose name, and all else that a page can show of it, is [`HOSTILE`].
pub fn hostile_queue(site: &Site) -> crate::dashboard::Queue {
    let queue = another(site, HOSTILE);
    let hostile = |payload| {
        message(payload).key(HOSTILE).group(HOSTILE).chain(HOSTILE).header(HOSTILE, HOSTILE)
    };
    queue.send(hostile(HOSTILE)).unwrap();
    take(&queue).with_error(HOSTILE).reject().unwrap();
    queue.send(hostile(HOSTILE)).unwrap();
    take(&queue).ack().unwrap();
    queue.send(hostile(&serde_json::json!({ HOSTILE: HOSTILE }).to_string()).after(HOUR)).unwrap();
    queue.recur(HOSTILE.repeat(2), HOSTILE.into(), Recurrence::every(HOUR)).unwrap();
    queue
}

#[test]
fn every_link_works_and_text_stays_text_on_every_page() {
    let site = Site::sqlite();
    let (_queue, _dots) = (hostile_queue(&site), another(&site, ".."));
    let ui = Dashboard::start(&site.tool, "--allow-changes");
    let (mut seen, mut left, mut hostile) = (BTreeSet::new(), vec!["/".to_owned()], 0);
    while let Some(path) = left.pop() {
        let page = ui.get(&path);
        assert_eq!(page.status, 200, "{path}");
        for tag in ["<img src=x", "<script>", "<style", " style=\"", "\"'>"] {
            assert!(path == "/metrics" || !page.body.contains(tag), "{tag} in {path}");
        }
        hostile += usize::from(page.text().contains(HOSTILE));
        let is_new =
            |it: &String| it.starts_with('/') && !it.contains("ahead=") && seen.insert(it.clone());
        left.extend(page.targets().into_iter().filter(is_new));
    }
    assert!(hostile > 25, "{hostile}");
}
