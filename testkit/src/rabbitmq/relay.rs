//! A relay in a process of its own: the running test, started again as the relay.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use super::{LIMIT, Process};

const ROLE: &str = "TICKWHEEL_TEST_RELAY";

/// Each test begins with this, which in the relay's process runs `main` and does not return.
pub fn become_relay_if_asked(main: fn() -> ExitCode) {
    if env::var_os(ROLE).is_some() {
        process::exit(i32::from(main() != ExitCode::SUCCESS));
    }
}

/// Dropping it sends SIGKILL.
pub struct Relay {
    process: Process,
    log: mpsc::Receiver<String>,
}

impl Relay {
    pub fn start(folder: &Path, settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        let test = thread::current().name().unwrap().to_owned();
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
        command.current_dir(folder).env(ROLE, "1");
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("RELAY_")) {
            command.env_remove(name);
        }
        command.envs(settings.iter().copied());
        Self::spawn(command)
    }

    pub fn spawn(mut command: Command) -> Self {
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());

        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let (sender, log) = mpsc::channel();
        let show = |line: &String| eprintln!("relay: {line}");
        thread::spawn(move || lines.inspect(show).try_for_each(|line| sender.send(line)));
        Self { process, log }
    }

    /// Waits for a line of the log that contains `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let deadline = std::time::Instant::now() + LIMIT;
        let next =
            || self.log.recv_timeout(deadline.duration_since(std::time::Instant::now())).ok();
        std::iter::from_fn(next).find(|line| line.contains(text)).expect(text)
    }

    pub fn terminate(self) -> ExitStatus {
        let pid = self.process.0.id().to_string();
        let kill = Command::new("sh").args(["-c", "kill -TERM $0", &pid]).status();
        assert!(kill.unwrap().success());
        self.wait()
    }

    pub fn wait(mut self) -> ExitStatus {
        self.process.0.wait().unwrap()
    }
}
