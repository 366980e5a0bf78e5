//! PostgreSQL for the tests: on loopback and a Unix socket, with its data in a temporary folder.

use std::fs;
use std::future::poll_fn;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio_postgres::{AsyncMessage, Client, NoTls, SimpleQueryMessage};

/// For a server whose data need not survive the machine.
pub const QUICK: &str = "-c fsync=off -c full_page_writes=off -c max_connections=200";

/// Runs its arguments until its input closes, as that does however the test ends.
const WARDEN: &str = r#"signal=$1; shift; "$@" >>log 2>&1 & read -r _; kill -"$signal" $!; wait"#;

/// `POSTGRES_BIN` names the folder of the server's programs. Debian keeps them off the path.
pub fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("POSTGRES_BIN") {
        return Path::new(&folder).join(name);
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|version| version.path().join("bin").join(name)).max().unwrap_or(name.into())
}

/// A command that runs in `folder`, and not as root, which the server refuses to be.
pub fn command(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    if fs::metadata(folder).unwrap().uid() == 0 {
        command = Command::new("setpriv");
        command
            .args(["--reuid=postgres", "--regid=postgres", "--clear-groups"])
            .arg(program.as_ref());
    }
    command.current_dir(folder);
    command
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A program that gets a signal when this is dropped, or when the tests' process ends.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(folder: &Path, signal: &str, words: &[&str], then: &str) -> Self {
        let mut shell = command("sh", folder);
        shell.args(["-c", &format!("{WARDEN}; {then}"), "sh", signal]).args(words);
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub struct Server {
    daemon: Option<Daemon>,
    pub folder: PathBuf,
    pub port: u16,
    pub(super) settings: String,
    _home: tempfile::TempDir,
}

/// The server of all tests that need no special one. It is never dropped, so it clears up itself.
static SHARED: LazyLock<Server> = LazyLock::new(|| {
    let mut server = Server::create(QUICK);
    server.launch(r#"rm -rf "$PWD""#);
    server
});

impl Server {
    /// Starts a server with these settings, such as `"-c fsync=off"`.
    pub fn start(settings: &str) -> Self {
        let mut server = Self::create(settings);
        server.restart();
        server
    }

    /// Makes its data folder, and does not start it.
    pub fn create(settings: &str) -> Self {
        Self::made_by("initdb", "-U postgres -A trust -E UTF8 --no-locale", settings)
    }

    /// Has `maker`, which is one of the server's programs, fill the data folder.
    pub(super) fn made_by(maker: &str, arguments: &str, settings: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().to_owned();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let mut maker = command(program(maker), &folder);
        maker.args(["-D", "data", "--no-sync"]).args(arguments.split(' '));
        let output = maker.output().expect("PostgreSQL is installed");
        assert!(output.status.success(), "{output:?}");
        Self { daemon: None, folder, port: free_port(), settings: settings.into(), _home: home }
    }

    /// Stops the server hard if it runs, and starts it on the same folder and port.
    pub fn restart(&mut self) {
        self.launch(":");
    }

    fn launch(&mut self, afterwards: &str) {
        self.kill();
        let (program, port) = (program("postgres"), self.port.to_string());
        let mut words =
            vec![program.to_str().unwrap(), "-D", "data", "-h", "127.0.0.1", "-p", &port];
        words.extend(["-k", self.folder.to_str().unwrap()]);
        words.extend(self.settings.split_whitespace());
        self.daemon = Some(Daemon::start(&self.folder, "QUIT", &words, afterwards));
        let start = Instant::now();
        while Session::try_open(&self.url()).is_err() {
            let log = || fs::read_to_string(self.folder.join("log"));
            assert!(start.elapsed() < Duration::from_secs(60), "{:?}", log());
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Ends it with no checkpoint, so that the next start has to recover as from a crash.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join(format!(".s.PGSQL.{}", self.port))
    }

    /// The URL of the database `postgres`, by way of the socket.
    pub fn url(&self) -> String {
        socket_url(&self.folder, self.port, "postgres")
    }

    /// The same by way of the port. `login` is a name, and perhaps a colon and a password.
    pub fn tcp_url(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/postgres", self.port)
    }
}

pub fn socket_url(folder: &Path, port: u16, database: &str) -> String {
    format!("postgres://postgres@/{database}?host={}&port={port}", folder.display())
}

/// An empty database on the shared server.
pub struct Database {
    pub server: &'static Server,
    pub name: String,
    pub url: String,
}

/// Emptying a database is quicker than creating one.
static SPARE: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Drop for Database {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.session().run(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE datname = current_database() AND pid <> pg_backend_pid();
                 DROP SCHEMA IF EXISTS tickwheel CASCADE",
            );
            SPARE.lock().unwrap().push(self.name.clone());
        }
    }
}

impl Database {
    pub fn create() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let (server, spare) = (&*SHARED, SPARE.lock().unwrap().pop());
        let name = spare.unwrap_or_else(|| {
            let name = format!("test{}", COUNT.fetch_add(1, SeqCst));
            Session::open(&server.url()).run(&format!("CREATE DATABASE {name}"));
            name
        });
        Self { server, url: socket_url(&server.folder, server.port, &name), name }
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url)
    }
}

/// A connection for a test's own SQL.
pub struct Session {
    client: Client,
    runtime: Runtime,
    notifications: Arc<AtomicU32>,
}

impl Session {
    pub fn open(url: &str) -> Self {
        Self::try_open(url).unwrap()
    }

    pub fn try_open(url: &str) -> Result<Self, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, mut wire) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
        let notifications = Arc::new(AtomicU32::new(0));
        let count = notifications.clone();
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| wire.poll_message(cx)).await {
                count.fetch_add(matches!(message, AsyncMessage::Notification(_)).into(), SeqCst);
            }
        });
        Ok(Self { client, runtime, notifications })
    }

    /// How many have been sent to it since the last call.
    pub fn notifications(&self) -> u32 {
        // They come before the end of the next answer.
        self.run("SELECT 1");
        self.notifications.swap(0, SeqCst)
    }

    /// The first value of the last row, as text: empty if there is none, or it is NULL.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap()
    }

    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let messages = self.runtime.block_on(self.client.simple_query(sql));
        let messages = messages.map_err(|error| format!("{error:?}"))?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0)),
            _ => None,
        });
        Ok(last.flatten().unwrap_or_default().to_owned())
    }
}
