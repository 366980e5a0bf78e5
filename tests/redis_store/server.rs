//! A `redis-server` of a test's own: on loopback and a Unix socket, with its data in a temporary folder.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct Server {
    folder: TempDir,
    settings: Vec<String>,
    process: Option<Child>,
    port: u16,
}

impl Server {
    /// Starts a server with these settings, such as `"--appendonly yes"`.
    pub fn start(settings: &str) -> Self {
        let settings = settings.split_whitespace().map(str::to_owned).collect();
        let folder = tempfile::tempdir().unwrap();
        let mut server = Self { folder, settings, process: None, port: 0 };
        server.restart();
        server
    }

    /// Kills the server if it runs, and starts it on the same folder and socket, with a new port.
    pub fn restart(&mut self) {
        self.kill();
        // Another program can take the port between the choice and the start.
        let started = (0..5).any(|_| self.try_start());
        assert!(started, "redis-server did not start:\n{}", self.log());
    }

    fn try_start(&mut self) -> bool {
        self.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        fs::write(self.folder.path().join("log"), "").unwrap();
        let process = Command::new("redis-server")
            .current_dir(self.folder.path())
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
            .args(["--unixsocket", "socket", "--logfile", "log", "--save", ""])
            .args(&self.settings)
            .stdin(Stdio::null())
            .spawn();
        self.process = Some(process.expect("redis-server is installed"));
        let start = Instant::now();
        while !self.log().contains("Ready to accept connections") {
            if self.process.as_mut().unwrap().try_wait().unwrap().is_some() {
                return false;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "{}", self.log());
            thread::sleep(Duration::from_millis(2));
        }
        true
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            process.wait().unwrap();
        }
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

    /// Runs one command, on a connection of its own.
    pub fn run<R: redis::FromRedisValue>(&self, words: &[&str]) -> R {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    /// The commands that it has run, those within scripts and this question included.
    pub fn commands(&self) -> u64 {
        self.run::<redis::InfoDict>(&["INFO", "stats"]).get("total_commands_processed").unwrap()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
