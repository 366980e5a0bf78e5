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
