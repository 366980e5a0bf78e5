//! `rediss://`, with certificates that the `openssl` command makes.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// A CA, and a certificate of it for 127.0.0.1 that serves as a server's and as a client's.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        Self::naming("IP:127.0.0.1")
    }

    /// The same for another name.
    fn naming(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        for rest in [
            "-subj /CN=ca -keyout ca.key -out ca.crt",
            &format!(
                "-subj /CN=leaf -keyout leaf.key -out leaf.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"
            ),
        ] {
            let mut openssl = Command::new("openssl");
            openssl.current_dir(&folder).args(new.split(' ')).args(rest.split_whitespace());
            let output = openssl.output().expect("openssl is installed");
            assert!(output.status.success(), "{output:?}");
        }
        Self(folder)
    }

    fn run(&self, script: &str) {
        let output =
            Command::new("sh").current_dir(&self.0).args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    /// For a server that speaks only TLS, and wants a client certificate.
    fn settings(&self) -> String {
        let folder = self.0.path().display();
        format!(
            "port 0\ntls-port PORT\ntls-replication yes\ntls-ca-cert-file {folder}/ca.crt
             tls-cert-file {folder}/leaf.crt\ntls-key-file {folder}/leaf.key"
        )
    }

    fn trusted(&self) -> QueueBuilder<String> {
        builder().redis_tls_ca(self.read("ca.crt"))
    }

    fn vouching(&self, builder: QueueBuilder<String>) -> QueueBuilder<String> {
        builder.redis_tls_identity(self.read("leaf.crt"), self.read("leaf.key"))
    }
}

fn url(server: &Server) -> String {
    format!("rediss://127.0.0.1:{}", server.port)
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_private_ca_and_a_client_certificate_work_on_both_versions_of_tls() {
    let ca = Authority::new();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server = Server::start(&format!("{}\ntls-protocols {version}", ca.settings()));
        let queue = ca.vouching(ca.trusted()).connect_redis(url(&server), "q").unwrap();
        round_trip(&queue);
        server.run_line::<()>("CLIENT KILL TYPE normal");
        let large = "x".repeat(3 << 20);
        queue.send(message(&large)).unwrap();
        assert!(*queue.recv().unwrap().payload() == large);
        assert_fails(
            ca.trusted().connect_redis(url(&server), "q"),
            PermissionDenied,
            "client certificate",
        );
    }
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn the_roots_of_the_system_are_the_default() {
    if let Ok(url) = std::env::var("TICKWHEEL_TEST_TLS") {
        // A program's own choice, which here could not connect at all, has no bearing.
        #[allow(deprecated)]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.clear();
        provider.install_default().unwrap();
        return drop(builder().connect_redis(url, "q").unwrap());
    }
    let ca = Authority::new();
    let server = Server::start(&format!("{}\ntls-auth-clients no", ca.settings()));
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "roots_of_the_system"]).env("TICKWHEEL_TEST_TLS", url(&server));
    let output = child.env("SSL_CERT_FILE", ca.0.path().join("ca.crt")).output().unwrap();
    assert_eq!(server.run_line::<u32>("DBSIZE"), 1, "{output:?}");
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn an_untrusted_certificate_is_an_error_that_is_not_retried() {
    let (ca, stranger) = (Authority::new(), Authority::new());
    let server = Server::start(&ca.settings());
    let start = Instant::now();
    let connect =
        |builder: QueueBuilder<_>, url| builder.store_timeout(LIMIT).connect_redis(url, "q");

    assert_fails(connect(stranger.trusted(), url(&server)), PermissionDenied, "not trusted");
    let misnamed = url(&server).replace("127.0.0.1", "localhost");
    assert_fails(connect(ca.trusted(), misnamed), PermissionDenied, "not valid for name");
    let result = connect(stranger.vouching(ca.trusted()), url(&server));
    assert_fails(result, PermissionDenied, "client certificate");
    assert!(start.elapsed() < LIMIT / 2);

    let error = builder().store_timeout(SECOND).connect_redis(server.tcp_url(""), "q").unwrap_err();
    assert!(error.to_string().contains("wants TLS"), "{error}");
}

#[test]
#[ignore = "needs openssl"]
fn bad_certificates_and_urls_are_explained() {
    let (ca, silent) = (Authority::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [plain, secure] =
        ["redis", "rediss"].map(|scheme| format!("{scheme}://{}", silent.local_addr().unwrap()));
    let with_key = |key| ca.trusted().redis_tls_identity(ca.read("leaf.crt"), ca.read(key));

    assert_invalid(
        builder().redis_tls_ca("ca.crt").connect_redis(&secure, "q"),
        "contents of a PEM",
    );
    assert_invalid(with_key("leaf.crt").connect_redis(&secure, "q"), "private key");
    assert_invalid(with_key("ca.key").connect_redis(&secure, "q"), "certificate or key");
    assert_invalid(ca.trusted().connect_redis(&plain, "q"), "rediss://");
    assert_invalid(ca.trusted().connect_redis(format!("{secure}#insecure"), "q"), "always checks");
    assert_invalid(ca.trusted().connect_redis_cluster(&[&secure, &plain], "q"), "some do not");
    let result = ca.trusted().store_timeout(200 * MILLI).connect_redis(&secure, "q");
    assert_fails(result, Unreachable, "did not answer in time");
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn sentinel_and_cluster_work_over_tls() {
    let ca = Authority::new();
    let primary = Server::start(&ca.settings());
    let sentinel = sentinel::monitor(&primary, 2, &ca.settings());
    let builder = ca.vouching(ca.trusted());
    round_trip(&builder.clone().connect_redis_sentinel(&[url(&sentinel)], "main", "q").unwrap());

    let cluster = cluster::Cluster::start(0, &format!("{}\ntls-cluster yes", ca.settings()));
    round_trip(&builder.connect_redis_cluster(&[url(&cluster.primaries[1])], "q").unwrap());
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_server_that_is_given_by_its_ip_address_may_bear_the_name_in_the_url() {
    let ca = Authority::naming("DNS:localhost");
    let by_name = |server| [url(server).replace("127.0.0.1", "localhost")];
    let builder = ca.vouching(ca.trusted());
    let cluster = cluster::Cluster::start(0, &format!("{}\ntls-cluster yes", ca.settings()));
    let seed = &cluster.primaries[1];
    round_trip(&builder.clone().connect_redis_cluster(&by_name(seed), "q").unwrap());
    let unnamed = builder.clone().connect_redis_cluster(&[url(seed)], "q");
    assert_fails(unnamed, PermissionDenied, "not valid for name");

    let primary = Server::start(&ca.settings());
    let sentinel = sentinel::monitor(&primary, 2, &ca.settings());
    round_trip(&builder.connect_redis_sentinel(&by_name(&sentinel), "main", "q").unwrap());
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_node_may_bear_the_name_that_it_announces() {
    let ca = Authority::new();
    ca.run(
        "openssl req -x509 -key leaf.key -subj /CN=node -out node.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=DNS:node.test -addext basicConstraints=CA:FALSE",
    );
    let cluster = cluster::Cluster::start(0, &format!("{}\ntls-cluster yes", ca.settings()));
    let [owner, seed, _] = &cluster.primaries[..] else { panic!("there are three") };
    owner.run_line::<()>(&format!("CONFIG SET tls-cert-file {}/node.crt", ca.0.path().display()));
    let connect = || ca.vouching(ca.trusted()).connect_redis_cluster(&[url(seed)], "q");
    assert_fails(connect(), PermissionDenied, "not valid for name");

    owner.run_line::<()>("CONFIG SET cluster-announce-hostname node.test");
    for node in &cluster.primaries {
        wait_until(|| node.run_line::<String>("CLUSTER NODES").contains("node.test"));
    }
    let queue = connect().unwrap();
    round_trip(&queue);

    // A redirection gives a new node's address and not its name.
    ca.run(
        "openssl req -x509 -key leaf.key -subj /CN=new -out new.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=DNS:new.test -addext basicConstraints=CA:FALSE",
    );
    let settings = "tls-cluster yes\ncluster-enabled yes\ncluster-announce-hostname new.test";
    let new =
        Server::start(&format!("{}\n{settings}", ca.settings().replace("leaf.crt", "new.crt")));
    new.run_line::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", owner.port));
    let (id, slot): (String, u16) =
        (new.run_line("CLUSTER MYID"), new.run_line("CLUSTER KEYSLOT q"));
    for node in &cluster.primaries {
        wait_until(|| node.run_line::<String>("CLUSTER NODES").contains("new.test"));
    }
    wait_until(|| new.run_line::<String>("CLUSTER INFO").contains("state:ok"));
    owner.run_line::<()>("FLUSHALL");
    new.run_line::<()>(&format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        owner.run_line::<String>("CLUSTER MYID")
    ));
    for node in [&new].into_iter().chain(&cluster.primaries) {
        node.run_line::<()>(&format!("CLUSTER SETSLOT {slot} NODE {id}"));
    }
    round_trip(&queue);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_certificate_of_version_1_serves_a_client_and_is_explained_for_a_server() {
    let ca = Authority::new();
    ca.run(
        "openssl req -new -key leaf.key -subj /CN=old |
         openssl x509 -req -CA ca.crt -CAkey ca.key -out old.crt",
    );
    let server = Server::start(&ca.settings());
    let builder = ca.trusted().redis_tls_identity(ca.read("old.crt"), ca.read("leaf.key"));
    round_trip(&builder.clone().connect_redis(url(&server), "q").unwrap());
    server.run_line::<()>(&format!("CONFIG SET tls-cert-file {}/old.crt", ca.0.path().display()));
    assert_fails(builder.connect_redis(url(&server), "q"), PermissionDenied, "subjectAltName");
}
