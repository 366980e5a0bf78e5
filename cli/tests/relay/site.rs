//! One broker for all the tests that run at a time, with a virtual host for each.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lapin::types::FieldTable;
use tempfile::TempDir;
use testkit::rabbitmq::{Broker, Client, Relay, TARGET, become_relay_if_asked};

const VIRTUAL_HOSTS: usize = 18;

/// One more virtual host, whose queues are quorum queues unless they say otherwise.
const QUORUM_HOST: usize = VIRTUAL_HOSTS;

struct Shared {
    broker: Broker,
    certificates: TempDir,
    tls_port: u16,
}

/// The broker ends with the last test that holds it. The number is that of the next virtual host.
static SHARED: Mutex<(Weak<Shared>, usize)> = Mutex::new((Weak::new(), 0));

pub struct Site {
    pub client: Client,
    pub url: String,
    pub folder: TempDir,
    virtual_host: usize,
    shared: Arc<Shared>,
}

impl Site {
    /// A virtual host whose target has a queue for each pattern.
    pub fn new(patterns: &[&str]) -> Self {
        Self::at(None, patterns)
    }

    /// There is one such site, for one test.
    pub fn with_quorum_queues(patterns: &[&str]) -> Self {
        Self::at(Some(QUORUM_HOST), patterns)
    }

    fn at(virtual_host: Option<usize>, patterns: &[&str]) -> Self {
        become_relay_if_asked(crate::example::main);
        let mut current = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = current.0.upgrade().unwrap_or_else(|| Arc::new(Shared::start()));
        let next = current.1;
        *current = (Arc::downgrade(&shared), next + 1);
        drop(current);
        assert!(next < VIRTUAL_HOSTS, "there are more tests than virtual hosts");
        let virtual_host = virtual_host.unwrap_or(next);

        let url = shared.broker.url().replace("%2f", &format!("v{virtual_host}"));
        let client = Client::connect(&url);
        patterns.iter().for_each(|pattern| client.bind(pattern, FieldTable::default()));
        Self { client, url, folder: tempfile::tempdir().unwrap(), virtual_host, shared }
    }

    /// Starts a relay. The `settings` override those of this site.
    pub fn start_relay(&self, settings: &[(&str, &str)]) -> Relay {
        let own = [("RELAY_URL", &*self.url), ("RELAY_TARGET", TARGET)];
        Relay::start(self.folder.path(), &[&own, settings].concat())
    }

    pub fn ready_relay(&self, settings: &[(&str, &str)]) -> Relay {
        let relay = self.start_relay(settings);
        relay.wait_for("relaying");
        relay
    }

    /// Stops the relay, and checks that no message came twice or was left behind.
    #[track_caller]
    pub fn finish(&self, relay: Relay, queues: &[(&str, u32)]) {
        assert!(relay.terminate().success());
        for &(queue, count) in [("delayed", 0)].iter().chain(queues) {
            assert_eq!(self.client.count(queue), count, "in {queue}");
        }
        let stats = crate::open_file(self.folder.path()).stats().unwrap();
        assert_eq!((stats.ready, stats.delayed, stats.leased, stats.dead), (0, 0, 0, 0));
    }

    pub fn tls_url(&self, host: &str) -> String {
        format!("amqps://{host}:{}/v{}", self.shared.tls_port, self.virtual_host)
    }

    /// `ca.pem` has signed the broker's certificate, which is for 127.0.0.1. `other-ca.pem` has not.
    pub fn certificate(&self, name: &str) -> String {
        self.shared.certificates.path().join(name).to_str().unwrap().to_owned()
    }
}

impl Shared {
    fn start() -> Self {
        let certificates = tempfile::tempdir().unwrap();
        let [certificate, key] = make_certificates(certificates.path());
        let tls_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "listeners.ssl.1 = 127.0.0.1:{tls_port}\nssl_options.verify = verify_none\n\
             ssl_options.certfile = {}\nssl_options.keyfile = {}\n",
            certificate.display(),
            key.display()
        );
        Self { broker: Broker::start_with(&definitions(), &settings), certificates, tls_port }
    }
}

/// The relay is `guest`, who may not use a routing key that starts with `secret`.
fn definitions() -> String {
    // Versions differ in where they look for it.
    const QUORUM: &str = r#""default_queue_type": "quorum""#;
    let each_host = |entry: &str| {
        let entries = (0..=QUORUM_HOST).map(|n| entry.replace("HOST", &format!("v{n}")));
        Vec::from_iter(entries).join(",")
    };
    let rights = r#""vhost": "HOST", "configure": ".*", "write": ".*", "read": ".*""#;
    let topics = r#""vhost": "HOST", "exchange": "events", "write": "^(?!secret)", "read": ".*""#;
    format!(
        r#"{{
            "users": [
                {{"name": "guest", "password": "guest", "tags": ""}},
                {{"name": "shop", "password": "shop", "tags": ""}}
            ],
            "vhosts": [{}], "permissions": [{}], "topic_permissions": [{}]
        }}"#,
        each_host(r#"{"name": "HOST"}"#).replace(
            &format!(r#""v{QUORUM_HOST}""#),
            &format!(r#""v{QUORUM_HOST}", {QUORUM}, "metadata": {{{QUORUM}}}"#)
        ),
        each_host(&format!(r#"{{"user": "guest", {rights}}}, {{"user": "shop", {rights}}}"#)),
        each_host(&format!(r#"{{"user": "guest", {topics}}}"#)),
    )
}

/// Returns the broker's certificate and its key. `ca.pem` has also signed `relay.pem`.
pub fn make_certificates(folder: &Path) -> [PathBuf; 2] {
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
                  -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("other-ca", ""), ("broker", signed), ("relay", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        let mut openssl = Command::new("openssl");
        let output = openssl.args(arguments.split_whitespace()).current_dir(folder).output();
        let output = output.expect("install openssl");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    ["broker.pem", "broker.key"].map(|name| folder.join(name))
}
