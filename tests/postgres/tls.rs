//! Each `sslmode`, against a server that takes nothing but TLS on its port.

use std::fs;

use testkit::postgres::command;
use testkit::{drain, message};

use super::*;

const CERTIFICATES: &str = r#"
    new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -days 2 -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" "$@"; }
    leaf() { new "$@" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE; }
    new ca; new stranger; leaf server -addext subjectAltName=DNS:db.test; leaf postgres"#;

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn each_sslmode_checks_what_it_promises() {
    let files =
        "-c ssl_cert_file=../server.crt -c ssl_key_file=../server.key -c ssl_ca_file=../ca.crt";
    let mut server = Server::create(&format!("{QUICK} -c ssl=on {files}"));
    let made = command("sh", &server.folder).args(["-ec", CERTIFICATES]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let rules = "local all all trust
        hostssl postgres all 127.0.0.1/32 trust
        hostssl template1 all 127.0.0.1/32 cert";
    fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    server.restart();

    let open = |host: &str, database: &str, options: &str| {
        let options = options.replace("=./", &format!("={}%2F", server.folder.display()));
        let port = server.port;
        let url =
            format!("postgres://postgres@{host}:{port}/{database}?hostaddr=127.0.0.1&{options}");
        builder().connect_postgres(url, "q")
    };
    let client = "sslmode=require&sslcert=./postgres.crt&sslkey=./postgres.key";
    for (host, database, options, refusal) in [
        ("other.test", "postgres", "", None),
        ("other.test", "postgres", "sslmode=require", None),
        ("other.test", "postgres", "sslmode=verify-ca&sslrootcert=./ca.crt", None),
        ("db.test", "postgres", "sslmode=verify-full&sslrootcert=./ca.crt", None),
        ("db.test", "template1", client, None),
        ("db.test", "template1", "sslmode=require", Some("client certificate")),
        ("db.test", "postgres", "sslmode=disable", Some("no pg_hba.conf entry")),
        ("db.test", "postgres", "sslmode=verify-full", Some("certificate")),
        ("db.test", "postgres", "sslmode=require&sslrootcert=./stranger.crt", Some("certificate")),
        (
            "other.test",
            "postgres",
            "sslmode=verify-full&sslrootcert=./ca.crt",
            Some("not valid for name"),
        ),
    ] {
        match (open(host, database, options), refusal) {
            (Ok(queue), None) => {
                queue.send(message(options)).unwrap();
                assert_eq!(drain(&queue), [options]);
            }
            (Err(error), Some(cause)) if error.to_string().contains(cause) => {
                assert_eq!(kind(Err::<(), _>(error)), StoreErrorKind::PermissionDenied);
            }
            (other, _) => panic!("{host}, {options}: {other:?}"),
        }
    }
    let unreadable = open("db.test", "postgres", "sslrootcert=./missing.crt").unwrap_err();
    assert!(unreadable.to_string().contains("`sslrootcert`"), "{unreadable}");

    let plain = Database::create().server.tcp_url("postgres") + "?sslmode=require";
    assert_eq!(kind(builder().connect_postgres(plain, "q")), StoreErrorKind::PermissionDenied);
}

/// Those of PostgreSQL's manual, and their like. All servers have one key.
const PLAIN_CERTIFICATES: &str = r#"
    openssl genrsa -out server.key; chmod 600 server.key
    root() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -subj /CN=root -keyout "$name.key" -out "$name.crt" "$@"; }
    leaf() { name=$1 host=$2 by=$3; shift 3; openssl req -new -key server.key -subj "/CN=$host" |
        openssl x509 -req -CA "$by.crt" -CAkey "$by.key" -out "$name.crt" "$@"; }
    root ca; root impostor; root limited -addext 'nameConstraints=permitted;DNS:other.test'
    echo basicConstraints=CA:FALSE > v3; echo subjectAltName=DNS:other.test > alternative
    openssl req -new -x509 -key server.key -subj /CN=db.test -out self.crt
    leaf old db.test ca; leaf postgres postgres ca; leaf expired db.test ca -days -1
    leaf common '*.db.test' ca -extfile v3; leaf overruled db.test ca -extfile alternative
    leaf beyond db.test limited -extfile v3; leaf old_beyond db.test limited
    cp self.crt server.crt"#;

struct Site(Server);

impl Site {
    fn start(settings: &str, rules: &str) -> Self {
        let files = "-c ssl_key_file=../server.key -c ssl_ca_file=../ca.crt";
        let mut server = Server::create(&format!("{QUICK} -c ssl=on {files} {settings}"));
        let made =
            command("sh", &server.folder).args(["-ec", PLAIN_CERTIFICATES]).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        fs::write(server.folder.join("data/pg_hba.conf"), format!("local all all trust\n{rules}"))
            .unwrap();
        fs::write(server.folder.join("data/postgresql.auto.conf"), "ssl_cert_file = '../self.crt'")
            .unwrap();
        server.restart();
        Self(server)
    }

    fn present(&self, certificate: &str) {
        let (admin, file) = (Session::open(&self.0.url()), format!("../{certificate}.crt"));
        admin.run(&format!("ALTER SYSTEM SET ssl_cert_file = '{file}'"));
        admin.run("SELECT pg_reload_conf()");
        wait_until(|| Session::open(&self.0.url()).run("SHOW ssl_cert_file") == file);
    }

    /// `place` is a host and a database.
    #[track_caller]
    fn check(&self, place: &str, options: &str, refusal: Option<&str>) {
        let options = options.replace("=./", &format!("={}/", self.0.folder.display()));
        let port = self.0.port;
        let url = format!("postgres://postgres@{place}?hostaddr=127.0.0.1&port={port}&{options}");
        match (builder().postgres_queues(url), refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(cause)) if error.to_string().contains(cause) => {
                assert_eq!(kind(Err::<(), _>(error)), StoreErrorKind::PermissionDenied);
            }
            (other, _) => panic!("{place}, {options}: {other:?}"),
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn the_certificates_of_the_manual_of_postgresql_work_and_are_still_checked() {
    let rules = "hostssl postgres all 127.0.0.1/32 trust\nhostssl template1 all 127.0.0.1/32 cert";
    let site = Site::start("", rules);
    for (certificate, host, root, refusal) in [
        ("self", "db.test", "self", None),
        ("self", "other.test", "self", Some("not valid for name")),
        ("self", "db.test", "ca", Some("`sslrootcert` must hold it")),
        ("old", "DB.test", "ca", None),
        ("old", "other.test", "ca", Some("not valid for name")),
        ("old", "db.test", "impostor", Some("`sslrootcert` must hold it")),
        ("expired", "db.test", "ca", Some("Expired")),
        ("common", "one.db.test", "ca", None),
        ("common", "two.one.db.test", "ca", Some("not valid for name")),
        ("overruled", "db.test", "ca", Some("not valid for name")),
        ("beyond", "db.test", "limited", Some("subjectAltName")),
        ("old_beyond", "db.test", "limited", Some("version 1")),
    ] {
        site.present(certificate);
        for version in ["ssl_max_protocol_version=TLSv1.2", "ssl_min_protocol_version=TLSv1.3"] {
            site.check(host, version, None);
            site.check(host, &format!("{version}&sslmode=require"), None);
            let full = format!("{version}&sslmode=verify-full&sslrootcert=./{root}.crt");
            site.check(host, &full, refusal);
        }
    }
    site.check("/template1", "sslcert=./postgres.crt&sslkey=./server.key", None);
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn only_prefer_falls_back_to_plain_text() {
    let rules = "hostnossl postgres all 127.0.0.1/32 trust\nhost template1 all 127.0.0.1/32 trust";
    let site = Site::start("-c ssl_max_protocol_version=TLSv1.2", rules);
    site.check("", "", None);
    site.check("", "sslmode=allow", None);
    site.check("", "sslmode=require", Some("no pg_hba.conf entry"));
    site.check("/template1", "sslmode=require", None);
    site.check("/template1", "ssl_min_protocol_version=TLSv1.3", None);
    site.check("/template1", "ssl_min_protocol_version=TLSv1.3&ssl=true", Some("handshake"));
    site.check("/template1", "sslrootcert=./ca.crt", Some("certificate"));

    let database = Database::create();
    let plain = database.server.tcp_url("postgres");
    for options in [
        "sslrootcert=system&sslmode=prefer",
        "ssl=true",
        "ssl=true&sslmode=disable",
        "requiressl=1",
        "ssl-mode=require",
        "sslaccept=strict",
        "channel_binding=require",
    ] {
        let result = builder().postgres_queues(format!("{plain}?{options}"));
        assert_eq!(kind(result), StoreErrorKind::PermissionDenied, "{options}");
    }
}
