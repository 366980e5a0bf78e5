//! A running `tickwheel ui`, on a free port of loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use testkit::{HOUR, LIMIT};
use tickwheel::Wheel;
use tickwheel::queue::Store;

use crate::http::{Response, request};
use crate::site::{BINARY, Site, Tool};

pub type Queue = tickwheel::queue::DelayQueue<Vec<u8>>;

pub const ORDERS: &str = "/queue?name=orders";

/// It would set the page's title if it ran, and it has all that ends a tag, a value or a field of a query.
pub const HOSTILE: &str =
    "\"'><img src=x onerror=document.title='ran'><script>document.title='ran'</script>&a=%41#/..";

pub struct Dashboard {
    process: Child,
    pub port: u16,
}

impl Dashboard {
    /// Returns once each queue has been counted. The options are parted by spaces.
    pub fn start(tool: &Tool, options: &str) -> Self {
        let mut command = tool.command(BINARY);
        command.args(["ui", "--listen", "127.0.0.1:0", "--json"]).args(options.split_whitespace());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let mut dashboard = Self { process, port: 0 };
        let line = line.expect("it starts").unwrap();
        dashboard.port =
            line.rsplit(':').next().unwrap().trim_end_matches(['/', '"', '}']).parse().unwrap();
        dashboard.wait("/", |page| {
            let has = |words| page.body.contains(words);
            has("The store is away") || !has("Waiting for the store") && !has("Counting")
        });
        dashboard
    }

    pub fn get(&self, path: &str) -> Response {
        request(self.port, "GET", path, &[], "")
    }

    /// Sends a form as a browser does, and follows the redirect.
    pub fn post(&self, path: &str, form: &str) -> Response {
        let origin = format!("http://127.0.0.1:{}", self.port);
        let response = request(self.port, "POST", path, &[("Origin", &origin)], form);
        if response.status != 303 {
            return response;
        }
        self.wait(response.header("location"), |page| !page.body.contains("Still at work"))
    }

    /// Follows a page's link to a question, which must have `words`, and answers it with the `form`.
    #[track_caller]
    pub fn confirm(&self, page: &Response, label: &str, words: &[&str], form: &str) -> Response {
        let target = page.target(label);
        self.get(&target).says(words);
        self.post(&target, &format!("confirmed=yes&{form}"))
    }

    /// Asks until the page has `text`.
    #[track_caller]
    pub fn until(&self, path: &str, text: &str) -> Response {
        self.wait(path, |page| page.text().contains(text))
    }

    #[track_caller]
    pub fn wait(&self, path: &str, is_there: impl Fn(&Response) -> bool) -> Response {
        let start = Instant::now();
        loop {
            let page = self.get(path);
            if is_there(&page) {
                return page;
            }
            assert!(start.elapsed() < LIMIT, "waited in vain: {}", page.text());
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// A further queue in the site's store, with a history and one retry, which is due at once.
pub fn another(site: &Site, name: &str) -> Queue {
    let path = site.tool.folder.path().join(&site.tool.place);
    let store = Store::open(if path.exists() { path.to_str().unwrap() } else { &site.tool.place });
    let builder =
        Queue::builder(Wheel::global()).lease(HOUR).history(HOUR).retry("0s".parse().unwrap());
    builder.open(&store.unwrap(), name).unwrap()
}

#[track_caller]
pub fn take(queue: &Queue) -> tickwheel::queue::Delivery<Vec<u8>> {
    queue.recv_timeout(LIMIT).unwrap().expect("a message comes")
}

pub fn an_hour_ago() -> std::time::SystemTime {
    std::time::SystemTime::now() - HOUR
}
