//! A process to kill: the running test itself, started again, which finds that it has a [`role`].

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ChildStdout, Command, Stdio};
use std::{env, thread};

const PATH: &str = "TICKWHEEL_TEST_PATH";
const SEED: &str = "TICKWHEEL_TEST_SEED";
/// Tells a report from what the test harness prints.
const MARK: &str = "report: ";

/// The path and the seed, if this process is the child.
pub fn role() -> Option<(PathBuf, u64)> {
    Some((env::var_os(PATH)?.into(), env::var(SEED).unwrap().parse().unwrap()))
}

/// One write, so that a kill cannot tear the line.
pub fn report(line: impl AsRef<str>) {
    io::stdout().write_all(format!("{MARK}{}\n", line.as_ref()).as_bytes()).unwrap();
}

/// Keeps the child alive for as long as its parent is.
pub fn wait_to_be_killed() {
    io::stdin().lines().for_each(drop);
}

pub struct Child {
    process: process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn start(path: &Path, seed: u64) -> Self {
        Self::start_with(Command::new(env::current_exe().unwrap()), path, seed)
    }

    /// `command` must run the test binary, with the arguments that are added here.
    pub fn start_with(mut command: Command, path: &Path, seed: u64) -> Self {
        let test = thread::current().name().unwrap().to_owned();
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
        command.env(PATH, path).env(SEED, seed.to_string());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// The reports so far, and those to come until the child ends.
    pub fn reports(&mut self) -> impl Iterator<Item = String> {
        self.output.by_ref().filter_map(|line| Some(line.unwrap().split_once(MARK)?.1.to_owned()))
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Closes its input, and waits until it ends.
    pub fn wait(&mut self) -> process::ExitStatus {
        self.process.wait().unwrap()
    }

    /// Sends SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.process.try_wait().unwrap(), None, "the child has ended by itself");
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
