//! Drives a process that runs `program.rs`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

pub const RELEASE_0_1: &str = env!("CARGO_BIN_EXE_release_0_1");
pub const RELEASE_0_2: &str = env!("CARGO_BIN_EXE_release_0_2");

pub struct Old(Child);

impl Old {
    pub fn start(release: &str) -> Self {
        Self(Command::new(release).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn open(release: &str, name: &str, store: &str) -> Self {
        let mut old = Self::start(release);
        assert_eq!(old.ask(&format!("open {name} {store}")), "done");
        old
    }

    /// Opens "orders" with leases that soon lapse.
    pub fn open_brief(release: &str, store: &str) -> Self {
        let mut old = Self::start(release);
        assert_eq!(old.ask(&format!("open_brief orders {store}")), "done");
        old
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.answer()
    }
}

impl Drop for Old {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
