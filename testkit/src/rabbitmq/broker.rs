//! A RabbitMQ of the test's own: on loopback, in a temporary folder, and ended with the test.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use super::LIMIT;

/// Debian's script itself. The one on the `PATH` changes the user and writes to system folders.
const SERVER: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";

/// The relay is `guest`.
const USERS: &str = r#"{
    "vhosts": [{"name": "/"}],
    "users": [
        {"name": "guest", "password": "guest", "tags": ""},
        {"name": "shop", "password": "shop", "tags": ""}
    ],
    "permissions": [
        {"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"},
        {"user": "shop", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    ]
}"#;

/// Killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Broker {
    server: Option<Process>,
    epmd: Process,
    /// For AMQP, Erlang distribution and epmd.
    ports: [u16; 3],
    pub folder: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_with(USERS, "")
    }

    /// With these definitions of users and virtual hosts, and more lines for `rabbitmq.conf`.
    pub fn start_with(definitions: &str, more: &str) -> Self {
        Self::start_with_plugins(definitions, more, &[])
    }

    pub fn start_with_plugins(definitions: &str, more: &str, plugins: &[&str]) -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut epmd = Command::new("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &ports[2].to_string()]).stderr(Stdio::null());
        let epmd = Process(epmd.spawn().expect("install rabbitmq-server, which brings epmd"));

        let folder = tempfile::tempdir().unwrap();
        let users = folder.path().join("users.json");
        fs::write(&users, definitions).unwrap();
        let (port, users) = (ports[0], users.display());
        let settings = format!("listeners.tcp.1 = 127.0.0.1:{port}\nload_definitions = {users}\n");
        fs::write(folder.path().join("rabbitmq.conf"), settings + more).unwrap();
        fs::write(folder.path().join("enabled_plugins"), format!("[{}].", plugins.join(",")))
            .unwrap();
        let mut broker = Self { server: None, epmd, ports, folder };
        broker.wait_for_port(ports[2]);
        broker.start_server();
        broker
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}/%2f", self.ports[0])
    }

    /// Types an expression into the server's Erlang shell.
    pub fn evaluate(&self, expression: &str) {
        let mut shell = self.server.as_ref().unwrap().0.stdin.as_ref().unwrap();
        writeln!(shell, "{expression}.").unwrap();
    }

    /// Sends SIGKILL.
    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn start_server(&mut self) {
        let ([amqp, distribution, epmd], folder) = (self.ports, self.folder.path());
        let erlang = format!(
            "-start_epmd false -kernel inet_dist_use_interface {{127,0,0,1}} \
             -kernel inet_dist_listen_min {distribution} -kernel inet_dist_listen_max {distribution}"
        );
        let output = File::create(folder.join("output")).unwrap();
        let mut server = Command::new(env::var_os("RABBITMQ_SERVER").unwrap_or(SERVER.into()));
        server.current_dir(folder).env_clear().env("PATH", env::var_os("PATH").unwrap());
        server.envs([
            ("HOME", folder.into()),
            ("RABBITMQ_CONF_ENV_FILE", folder.join("rabbitmq-env.conf")),
            ("RABBITMQ_CONFIG_FILE", folder.join("rabbitmq.conf")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", folder.join("advanced.config")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("enabled_plugins")),
            ("RABBITMQ_MNESIA_BASE", folder.join("data")),
            ("RABBITMQ_LOG_BASE", folder.join("log")),
        ]);
        server.envs([
            ("LANG", "C.UTF-8"),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("ERL_EPMD_PORT", &epmd.to_string()),
            ("ERL_FLAGS", &erlang),
            ("RABBITMQ_NODENAME", "rabbit@localhost"),
            ("RABBITMQ_DIST_PORT", &distribution.to_string()),
            // A node that starts with its name does not try out its port on every interface.
            ("RABBITMQ_SERVER_START_ARGS", "-sname rabbit@localhost"),
            // The script then becomes the server, in the same process, and ends with its input.
            ("RABBITMQ_ALLOW_INPUT", "true"),
        ]);
        server.stdin(Stdio::piped()).stderr(output.try_clone().unwrap()).stdout(output);
        let server = Process(server.spawn().expect("install rabbitmq-server"));
        let pids = [server.0.id(), self.epmd.0.id()];
        self.server = Some(server);
        self.wait_for_port(amqp);
        pids.into_iter().for_each(assert_listens_on_loopback_only);
    }

    fn wait_for_port(&mut self, port: u16) {
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let ended = self.server.as_mut().and_then(|server| server.0.try_wait().unwrap());
            let output = || fs::read_to_string(self.folder.path().join("output"));
            assert!(ended.is_none() && start.elapsed() < LIMIT, "no server: {:?}", output());
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn assert_listens_on_loopback_only(pid: u32) {
    const LISTENING: &str = "0A";
    const LOOPBACK: [&str; 2] = ["0100007F", "00000000000000000000000001000000"];
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let files: HashSet<_> = files.flat_map(|file| fs::read_link(file.path())).collect();
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let sockets = tables.iter().flatten().flat_map(|table| table.lines());
    let addresses: Vec<_> = sockets
        .map(|line| Vec::from_iter(line.split_whitespace()))
        .filter(|socket| socket[3] == LISTENING)
        .filter(|socket| files.contains(std::path::Path::new(&format!("socket:[{}]", socket[9]))))
        .map(|socket| socket[1].split_once(':').unwrap().0)
        .collect();
    assert!(!addresses.is_empty(), "process {pid} is not the server");
    assert!(addresses.iter().all(|address| LOOPBACK.contains(address)), "{addresses:?}");
}
