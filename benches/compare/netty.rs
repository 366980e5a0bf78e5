//! Netty's `HashedWheelTimer`, which joins in if `NETTY_JAR` names its `netty-common` jar. It needs a
//! JDK, 17 or later.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use crate::Result;

pub const NAME: &str = "Netty (Java)";
pub const WORKLOADS: [&str; 6] =
    ["churn-1", "churn-uniform", "churn-2", "cross-cancel", "burst", "scale-1m"];

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/netty/Netty.java");
const CLASSES: &str = env!("CARGO_TARGET_TMPDIR");

pub struct Netty {
    class_path: OsString,
}

impl Netty {
    /// `None` if it was not asked for.
    pub fn compile() -> Result<Option<Self>> {
        let Some(jar) = env::var_os("NETTY_JAR") else { return Ok(None) };
        let status =
            Command::new("javac").arg("-cp").arg(&jar).args(["-d", CLASSES, SOURCE]).status();
        if !status
            .map_err(|error| format!("NETTY_JAR is set, but javac did not start: {error}"))?
            .success()
        {
            return Err(format!("{SOURCE} did not compile against {jar:?}").into());
        }
        Ok(Some(Self { class_path: env::join_paths([jar, CLASSES.into()])? }))
    }

    pub fn command(&self, workload: &str) -> Command {
        let mut command = Command::new("java");
        // The collector that favours throughput, and a heap that never has to grow.
        command.args(["-XX:+UseParallelGC", "-Xms512m", "-Xmx512m", "-cp"]).arg(&self.class_path);
        command.args(["Netty", workload]);
        command
    }
}
