//! The pages in Chromium, through `chromedriver`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use testkit::{HOUR, wait_until};

use crate::dashboard::{Dashboard, HOSTILE, ORDERS};
use crate::http::request;
use crate::safety::hostile_queue;
use crate::site::{Site, message};

const ENTER: &str = "\u{e007}";

struct Browser {
    driver: Child,
    port: u16,
    session: String,
    _home: tempfile::TempDir,
}

impl Browser {
    fn start() -> Self {
        let (mut command, home) = (Command::new("chromedriver"), tempfile::tempdir().unwrap());
        command
            .arg("--port=0")
            .env("HOME", home.path())
            .env("TMPDIR", home.path())
            .stdout(Stdio::piped());
        let mut driver = command.spawn().expect("chromedriver is on the PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok()
        });
        let mut flags = Vec::from_iter(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,600"
                .split(' '),
        );
        // Its sandbox refuses to run as root.
        flags.extend((home.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let mut browser =
            Self { driver, port: port.unwrap(), session: "/session".into(), _home: home };
        let wishes = json!({ "goog:chromeOptions": { "args": flags } });
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response =
            request(self.port, "POST", &format!("{}{path}", self.session), &[], &body.to_string());
        let value = serde_json::from_str::<Value>(&response.body).unwrap()["value"].take();
        if response.status == 200 { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.try_call(path, body).unwrap()
    }

    #[track_caller]
    fn run(&self, script: &str) -> Value {
        self.call("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Types on the element that has the focus.
    fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.call("/actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }));
    }

    /// Waits for the element.
    #[track_caller]
    fn click(&self, selector: &str) {
        self.wait_for(selector, "");
        let found = self.call("/element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/click"), json!({}));
    }

    /// Waits for a page that has run its script, and has `text` in this element.
    #[track_caller]
    fn wait_for(&self, selector: &str, text: &str) {
        let script = "return document.readyState == 'complete' && \
            document.querySelector(arguments[0])?.innerText.includes(arguments[1])";
        let body = json!({ "script": script, "args": [selector, text] });
        // A script fails if its page is left while it runs.
        wait_until(|| self.try_call("/execute/sync", body.clone()) == Ok(true.into()));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(self.port, "DELETE", &self.session, &[], "");
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn updates_keep_the_reader_s_place_an_action_asks_and_text_stays_text() {
    let site = Site::sqlite();
    let ids = Vec::from_iter((0..20).map(|n| site.send(message(n).after(2 * HOUR))));
    let _queue = hostile_queue(&site);
    let (ui, browser) = (Dashboard::start(&site.tool, "--allow-changes"), Browser::start());
    browser.call("/url", json!({ "url": format!("http://127.0.0.1:{}{ORDERS}", ui.port) }));
    browser.wait_for(".tabs", "20");

    // A message arrives at the top of the list that the reader is in.
    browser.press("/half");
    browser.run(&format!(
        "window.chosen = document.querySelector('#m{} a.danger'); chosen.focus()",
        ids[15]
    ));
    let place = || {
        let facts = "return [document.activeElement === chosen, scrollY > 0, search.value]";
        assert_eq!(browser.run(facts), json!([true, true, "half"]));
        browser.run("return chosen.getBoundingClientRect().top").as_f64().unwrap()
    };
    let before = place();
    site.send(message(HOSTILE).after(HOUR));
    browser.wait_for(".tabs", "21");
    // The browser makes up for each change above the list by scrolling, which it rounds.
    let row = browser.run("return chosen.closest('tr').offsetHeight").as_f64().unwrap();
    assert!((place() - before).abs() < row / 2.0, "{before} became {}", place());
    assert_eq!(browser.run("return document.querySelectorAll('#list tbody tr').length"), 20);
    browser.run("chosen.blur()");
    browser.wait_for("#list tbody tr", HOSTILE);

    browser.run("chosen.focus()");
    browser.press(ENTER);
    browser.wait_for("h1", &format!("Cancel message {}?", ids[15]));
    assert_eq!(site.counts(), [0, 21, 0, 0]);
    browser.click("button.danger");
    browser.wait_for("#notice", &format!("Cancelled message {}.", ids[15]));
    assert!(site.service.get(ids[15]).unwrap().is_none());

    browser.press(&format!("/{HOSTILE}{ENTER}"));
    browser.click("#hits tbody tr:last-child a");
    for part in ["h1", ".crumbs", ".timeline", "#payload", ".facts"] {
        browser.wait_for(part, HOSTILE);
    }
    assert_eq!(browser.run("return document.querySelectorAll('main img, main script').length"), 0);
    let log = browser.call("/se/log", json!({ "type": "browser" }));
    let has_error = log.as_array().unwrap().iter().any(|entry| entry["level"] == "SEVERE");
    assert!(!has_error, "a script has failed, or has gone against the content policy: {log}");

    drop(ui);
    wait_until(|| browser.run("return document.getElementById('lost').hidden") == false);
}
