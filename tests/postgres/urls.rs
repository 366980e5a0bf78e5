//! URLs that were written for libpq or another driver, and passwords that are kept outside them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn the_options_of_an_application_are_taken() {
    let database = Database::create();
    for options in [
        "target_session_attrs=primary",
        "target_session_attrs=prefer-standby",
        "keepalives_count=3&keepalives_idle=20",
        "gssencmode=disable&client_encoding=LATIN1&sslcompression=0",
        "pgbouncer=true&schema=public&connection_limit=1",
        "statement-cache-capacity=0&ssl-mode=disable",
        "sslmode=require",
        "ssl=true",
    ] {
        let result = builder().connect_postgres(format!("{}&{options}", database.url), "q");
        assert!(result.is_ok(), "{options}: {result:?}");
    }
    let open = |options| builder().connect_postgres(format!("{}&{options}", database.url), "q");
    let error = open("target_session_attrs=standby").unwrap_err();
    assert!(error.to_string().contains("target_session_attrs"), "{error}");
    assert_eq!(kind(open("options[role]=pg_monitor")), StoreErrorKind::PermissionDenied);
}

#[test]
fn an_option_that_asks_for_safety_is_never_ignored() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://{}", silent.local_addr().unwrap());
    for (option, cause) in [
        ("gssencmode=require", "`gssencmode` is not supported"),
        ("require_auth=scram-sha-256", "channel_binding"),
        ("sslcrl=revoked.pem", "`sslcrl` is not supported"),
        ("requirepeer=postgres", "`requirepeer` is not supported"),
        ("sslcertmode=require", "`sslcertmode` is not supported"),
        ("sslrootcert=system&sslmode=disable", "asks for TLS"),
        ("sslnegotiation=direct", "sslmode=require"),
        ("ssl_min_protocol_version=TLSv1.4", "ssl_min_protocol_version"),
        ("sslmod=require", "sslmod"),
        ("ssl", "no value"),
        ("port=1,2", "one port"),
        ("hostaddr=127.0.0.1,127.0.0.1", "one address for each host"),
    ] {
        let result =
            builder().store_timeout(MILLI).connect_postgres(format!("{url}?{option}"), "q");
        let Err(QueueError::InvalidArgument(error)) = result else {
            panic!("{option}: {result:?}")
        };
        assert!(error.contains(cause), "{option}: {error}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_options_host_and_port_replace_those_before_the_database() {
    let (database, replaced) = (Database::create(), std::net::TcpListener::bind("127.0.0.1:0"));
    let (replaced, name, server) = (replaced.unwrap(), &database.name, database.server);
    let (other, port, folder) =
        (replaced.local_addr().unwrap(), server.port, server.folder.display());
    for place in [
        format!("{other}/{name}?port={port}"),
        format!("{other}/{name}?host={folder}&port={port}"),
        format!(":{port}/{name}?host={folder}"),
        format!("/{name}?host={folder}/missing,{folder}&port={port}"),
        format!("/{name}?hostaddr=127.0.0.1&port={port}"),
    ] {
        connect(&format!("postgres://postgres@{place}"));
    }
    replaced.set_nonblocking(true).unwrap();
    assert!(replaced.accept().is_err());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_password_comes_from_the_variable_or_the_file() {
    if let Ok(url) = std::env::var("TICKWHEEL_TEST_URL") {
        return drop(connect(&url));
    }
    let mut server = Server::create(QUICK);
    let rules = "local all all trust\nhost all all 127.0.0.1/32 md5";
    fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    server.restart();
    Session::open(&server.url()).run("ALTER ROLE postgres PASSWORD 's3:cret'");
    let connects = |login: &str, variable: &str| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--ignored", "a_missing_password_comes"]).env_remove("PGPASSFILE");
        child.env("TICKWHEEL_TEST_URL", server.tcp_url(login)).env("HOME", &server.folder);
        child.env("PGPASSWORD", variable).output().unwrap().status.success()
    };
    assert!(!connects("postgres", ""));
    assert!(connects("postgres", "s3:cret"));
    assert!(connects("postgres:s3%3Acret", "wrong"));

    let (file, port) = (server.folder.join(".pgpass"), server.port);
    let lines =
        format!("# note\n*:1:*:*:no\n*:*:*:other:no\n127.0.0.1:{port}:*:postgres:s3\\:cret");
    fs::write(&file, lines).unwrap();
    for (mode, is_read) in [(0o644, false), (0o600, true)] {
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(connects("postgres", ""), is_read);
    }
}
