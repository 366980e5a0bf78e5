//! A `redis-server` in any role: on loopback and a Unix socket, with its data in a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use redis::{Connection, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

use crate::wait_until;

pub struct Server {
    pub port: u16,
    process: Option<Child>,
    folder: TempDir,
    settings: String,
    is_sentinel: bool,
}

impl Server {
    /// `settings` are lines of a configuration file, in which `PORT` stands for the port.
    pub fn start(settings: &str) -> Self {
        Self::launch(format!("save ''\nrepl-diskless-sync no\n{settings}"), false)
    }

    pub fn sentinel(settings: &str) -> Self {
        Self::launch(settings.to_owned(), true)
    }

    /// Returns once the replica has caught up.
    pub fn replica(&self, settings: &str) -> Self {
        let replica = Self::start(&format!("replicaof 127.0.0.1 {}\n{settings}", self.port));
        wait_until(|| replica.follows(self));
        replica
    }

    fn launch(settings: String, is_sentinel: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Self { port: 0, process: None, folder, settings, is_sentinel };
        server.restart();
        server
    }

    /// Kills the server if it runs, and starts it on the same folder and socket, with a new port.
    pub fn restart(&mut self) {
        self.kill();
        // Another program may have the port.
        assert!((0..10).any(|_| self.try_start()), "redis-server did not start");
    }

    fn try_start(&mut self) -> bool {
        // A cluster's node also takes the port 10,000 above. Outgoing connections use neither.
        self.port = fastrand::u16(10_000..20_000);
        let addresses = "bind 127.0.0.1\nport PORT\nunixsocket socket\nlogfile log";
        let text =
            format!("{addresses}\n{}\n", self.settings).replace("PORT", &self.port.to_string());
        fs::write(self.folder.path().join("conf"), text).unwrap();
        fs::write(self.folder.path().join("log"), "").unwrap();
        let mut command = Command::new("redis-server");
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.arg("./conf").args(self.is_sentinel.then_some("--sentinel"));
        self.process = Some(command.spawn().expect("redis-server is installed"));
        let mut has_ended = false;
        wait_until(|| {
            has_ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            has_ended || self.is_ready()
        });
        !has_ended
    }

    fn is_ready(&self) -> bool {
        // A server may want a password, and a sentinel does not log that it is ready.
        if self.is_sentinel {
            self.try_run_line::<()>("PING").is_ok()
        } else {
            self.log().contains("Ready to accept connections")
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            process.wait().unwrap();
        }
    }

    /// Silences it as a cut cable would: its connections stay open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// The URL of the socket, which lasts through a restart.
    pub fn url(&self) -> String {
        format!("redis+unix://{}", self.socket().display())
    }

    /// The URL of the port. `login` is empty, or ends in `@`.
    pub fn tcp_url(&self, login: &str) -> String {
        format!("redis://{login}127.0.0.1:{}", self.port)
    }

    /// An operator's connection, by the socket.
    pub fn connection(&self) -> RedisResult<Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    /// Runs one command, on a connection of its own.
    #[track_caller]
    pub fn run<R: FromRedisValue>(&self, words: &[&str]) -> R {
        self.try_run(words).unwrap()
    }

    fn try_run<R: FromRedisValue>(&self, words: &[&str]) -> RedisResult<R> {
        redis::Cmd::new().arg(words).query(&mut self.connection()?)
    }

    /// The same for words that are parted by spaces. It tries again if it is cut off.
    #[track_caller]
    pub fn run_line<R: FromRedisValue>(&self, line: &str) -> R {
        match self.try_run_line(line) {
            // A sentinel cuts off all clients of a server whose role it changes.
            Err(error) if error.is_io_error() => self.try_run_line(line).unwrap(),
            result => result.unwrap(),
        }
    }

    pub fn try_run_line<R: FromRedisValue>(&self, line: &str) -> RedisResult<R> {
        self.try_run(&Vec::from_iter(line.split_whitespace()))
    }

    pub fn info(&self, field: &str) -> String {
        self.run_line::<InfoDict>("INFO").get(field).unwrap_or_default()
    }

    /// The commands that it has run, those within scripts and this question included.
    pub fn commands(&self) -> u64 {
        self.info("total_commands_processed").parse().unwrap()
    }

    /// How often it has run a command, such as `wait` or `cluster|slots`.
    pub fn calls(&self, command: &str) -> u32 {
        let stats = self.run_line::<String>("INFO commandstats");
        let calls = stats.split_once(&format!("cmdstat_{command}:calls="));
        calls.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }

    /// Runs `start` while no script can run.
    pub fn holding_up<R>(&self, start: impl FnOnce() -> R) -> R {
        self.run_line::<()>("CLIENT PAUSE 60000 WRITE");
        let result = start();
        self.run_line::<()>("CLIENT UNPAUSE");
        result
    }

    pub fn is_primary(&self) -> bool {
        self.info("role") == "master"
    }

    pub fn follows(&self, primary: &Self) -> bool {
        self.info("master_port") == primary.port.to_string()
            && self.info("master_link_status") == "up"
    }

    /// The clients that listen for news of the queue `q`.
    pub fn subscribers(&self) -> u32 {
        self.run_line::<(String, u32)>("PUBSUB NUMSUB tickwheel:{q}:news").1
    }

    #[track_caller]
    pub fn assert_nothing_was_denied(&self) {
        assert_eq!(self.run_line::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            println!("The log of port {}:\n{}", self.port, self.log());
        }
    }
}
