//! A store with a service's queue in it, and the binary pointed at that.

use std::any::Any;
use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use testkit::{HOUR, LIMIT, postgres, redis};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message, MessageId, QueueBuilder, Store};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tickwheel");

/// Runs the binary in an empty folder, with nothing in its environment but the store.
pub struct Tool {
    pub folder: TempDir,
    pub place: String,
}

impl Tool {
    pub fn at(place: &str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), place: place.to_owned() }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().env("TICKWHEEL_STORE", &self.place);
        command
    }

    /// The arguments are parted by spaces.
    pub fn run(&self, arguments: &str) -> Run {
        self.command(BINARY).args(arguments.split(' ')).output().unwrap().into()
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, input).unwrap();
        let mut command = self.command(BINARY);
        command.args(arguments.split(' ')).stdin(file.reopen().unwrap()).output().unwrap().into()
    }

    /// Each line of a success with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Vec<Value> {
        let text = self.run(&format!("{arguments} --json")).ok();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each line.
    #[track_caller]
    pub fn column(&self, arguments: &str, field: &str) -> Vec<Value> {
        self.json(arguments).iter().map(|line| line[field].clone()).collect()
    }
}

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self { code: status.code(), stdout, stderr: String::from_utf8(stderr).unwrap() }
    }
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    /// Returns what it printed all the same.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(
            self.code == Some(code) && self.stderr.contains(cause),
            "{:?}",
            (self.code, &self.stderr)
        );
        assert!(!self.stderr.contains("s3cret"), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }
}

pub struct Site {
    /// The queue `orders`, which stays open while the tool runs.
    pub service: DelayQueue<Vec<u8>>,
    pub tool: Tool,
    /// What must outlive the queue.
    _server: Box<dyn Any + Sync>,
}

pub fn message(text: impl ToString) -> Message<Vec<u8>> {
    Message::new(text.to_string().into_bytes())
}

impl Site {
    pub fn builder() -> QueueBuilder<Vec<u8>> {
        DelayQueue::builder(Wheel::global()).lease(HOUR).retry("none".parse().unwrap())
    }

    pub fn sqlite() -> Self {
        let tool = Tool::at("shop.db");
        let service = Self::builder().open_sqlite(tool.folder.path().join("shop.db"), "orders");
        Self { service: service.unwrap(), tool, _server: Box::new(()) }
    }

    pub fn redis() -> Self {
        let server = redis::Server::start("");
        let builder = Self::builder().store_timeout(LIMIT);
        let service = builder.connect_redis(server.tcp_url(""), "orders").unwrap();
        Self { service, tool: Tool::at(&server.tcp_url("")), _server: Box::new(server) }
    }

    pub fn postgres() -> Self {
        let database = postgres::Database::create();
        let builder = Self::builder().store_timeout(LIMIT);
        let service = builder.connect_postgres(&database.url, "orders").unwrap();
        Self { service, tool: Tool::at(&database.url), _server: Box::new(database) }
    }

    /// The store's address, from any folder.
    pub fn address(&self) -> String {
        let Tool { folder, place } = &self.tool;
        if place.contains("://") {
            place.clone()
        } else {
            folder.path().join(place).display().to_string()
        }
    }

    /// The same queue, with other settings.
    pub fn open(&self, builder: QueueBuilder<Vec<u8>>) -> DelayQueue<Vec<u8>> {
        builder.guest().open(&Store::open(self.address()).unwrap(), "orders").unwrap()
    }

    pub fn send(&self, message: Message<Vec<u8>>) -> MessageId {
        self.service.send(message).unwrap()
    }

    /// Sends the numbers below `count`.
    pub fn fill(&self, count: u32, delay: std::time::Duration) {
        let results = self.service.send_batch((0..count).map(|n| message(n).after(delay)));
        assert!(results.iter().all(Result::is_ok));
    }

    #[track_caller]
    pub fn receive(&self) -> tickwheel::queue::Delivery<Vec<u8>> {
        self.service.recv_timeout(LIMIT).unwrap().expect("a message comes")
    }

    /// Makes a dead letter: rejected if the error is "bad", and otherwise out of attempts.
    pub fn bury(&self, message: Message<Vec<u8>>, error: &str) -> MessageId {
        let (id, delivery) = (self.send(message), self.receive().with_error(error));
        if error == "bad" { delivery.reject() } else { delivery.retry() }.unwrap();
        id
    }

    /// Ready, delayed, leased and dead.
    pub fn counts(&self) -> [u64; 4] {
        let stats = self.service.stats().unwrap();
        [stats.ready, stats.delayed, stats.leased, stats.dead]
    }
}

/// Makes tests of scenarios, each a `fn(&Site)`.
macro_rules! on_each_store {
    ($($scenario:ident)*) => {$(
        mod $scenario {
            use crate::site::Site;

            #[test]
            fn sqlite() {
                super::$scenario(&Site::sqlite());
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis() {
                super::$scenario(&Site::redis());
            }

            #[test]
            #[ignore = "needs postgresql"]
            fn postgres() {
                super::$scenario(&Site::postgres());
            }
        }
    )*};
}

pub(crate) use on_each_store;
