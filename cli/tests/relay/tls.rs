//! `amqps://`.

use std::fs;
use std::net::TcpListener;

use lapin::types::FieldTable;
use testkit::rabbitmq::{Broker, Client, Relay, TARGET, become_relay_if_asked, delayed};

use crate::site::{Site, make_certificates};

#[test]
#[ignore = "needs rabbitmq-server and openssl"]
fn messages_pass_over_tls_with_a_private_authority_or_the_system_s() {
    let site = Site::new(&["#"]);
    let (url, ca) = (site.tls_url("127.0.0.1"), site.certificate("ca.pem"));
    let mut inbox = site.client.subscribe("#");
    // `SSL_CERT_FILE` is where the system's roots are read from.
    for variable in ["RELAY_CA_FILE", "SSL_CERT_FILE"] {
        let relay = site.ready_relay(&[("RELAY_URL", &url), (variable, &ca)]);
        let body = variable.repeat(100_000);
        site.client.publish([("k", &body, delayed(10))]);
        assert!(inbox.next_body() == body);
        site.finish(relay, &[]);
    }
}

#[test]
#[ignore = "needs rabbitmq-server and openssl"]
fn a_wrong_tls_setting_ends_the_relay_with_its_cause() {
    let site = Site::new(&["#"]);
    let (url, file) = (site.tls_url("127.0.0.1"), |name| site.certificate(name));
    for (url, ca_file, cause) in [
        (&url, String::new(), "not trusted; name its authority in RELAY_CA_FILE"),
        (&url, file("other-ca.pem"), "not trusted"),
        (&site.tls_url("localhost"), file("ca.pem"), "not valid for name"),
        (&site.url.replace("amqp:", "amqps:"), file("ca.pem"), "the broker's TLS port"),
        (&url, file("missing.pem"), "missing.pem: No such file"),
        (&url, file("ca.key"), "holds no certificate"),
        (&site.url, file("ca.pem"), "RELAY_URL is not amqps://"),
    ] {
        let system = file("other-ca.pem");
        let settings =
            [("RELAY_URL", url), ("RELAY_CA_FILE", &ca_file), ("SSL_CERT_FILE", &system)];
        let relay = site.start_relay(&settings.map(|(name, value)| (name, value.as_str())));
        relay.wait_for(cause);
        assert!(!relay.wait().success());
    }
}

#[test]
#[ignore = "needs rabbitmq-server and openssl"]
fn a_client_certificate_logs_the_relay_in_and_is_read_again_for_each_connection() {
    become_relay_if_asked(crate::example::main);
    let folder = tempfile::tempdir().unwrap();
    let (folder, [certificate, key]) = (folder.path(), make_certificates(folder.path()));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = format!(
        "listeners.ssl.1 = 127.0.0.1:{port}\nssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true\nssl_options.cacertfile = {}\n\
         ssl_options.certfile = {}\nssl_options.keyfile = {}\n\
         auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\nssl_cert_login_from = common_name\n",
        folder.join("ca.pem").display(),
        certificate.display(),
        key.display()
    );
    let rights = r#""vhost": "/", "configure": ".*", "write": ".*", "read": ".*""#;
    let users = format!(
        r#"{{
            "vhosts": [{{"name": "/"}}],
            "users": [
                {{"name": "guest", "password": "guest", "tags": ""}},
                {{"name": "relay", "password": "unused", "tags": ""}}
            ],
            "permissions": [{{"user": "guest", {rights}}}, {{"user": "relay", {rights}}}]
        }}"#
    );
    let broker = Broker::start_with_plugins(&users, &settings, &["rabbitmq_auth_mechanism_ssl"]);
    testkit::wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let client = Client::connect(&broker.url());
    client.bind("#", FieldTable::default());
    let url = format!("amqps://127.0.0.1:{port}/%2f?auth_mechanism=external");
    let start = |certificate, key| {
        let site = [("RELAY_URL", &*url), ("RELAY_TARGET", TARGET), ("RELAY_CA_FILE", "ca.pem")];
        let identity = [("RELAY_CERT_FILE", certificate), ("RELAY_KEY_FILE", key)];
        Relay::start(folder, &[&site[..], &identity].concat())
    };

    for (certificate, key, cause) in [
        ("", "", "name one in RELAY_CERT_FILE"),
        ("other-ca.pem", "other-ca.key", "check RELAY_CERT_FILE"),
        ("relay.pem", "", "relay.pem: it holds no private key"),
        ("relay.pem", "broker.key", "is not the key of"),
        ("relay.key", "relay.key", "relay.key: it holds no certificate"),
        ("", "relay.key", "RELAY_KEY_FILE is set, but RELAY_CERT_FILE is not"),
    ] {
        let relay = start(certificate, key);
        relay.wait_for(cause);
        assert!(!relay.wait().success());
    }

    let install = |name: &str| {
        let parts =
            ["pem", "key"].map(|end| fs::read(folder.join(name).with_extension(end)).unwrap());
        fs::write(folder.join("both.pem"), parts.concat()).unwrap();
    };
    install("relay");
    let relay = start("both.pem", "");
    relay.wait_for("relaying");
    install("other-ca");
    broker.evaluate(r#"rabbit_networking:close_all_connections("test")"#);
    relay.wait_for("check RELAY_CERT_FILE");
    install("relay");
    let client = Client::connect(&broker.url());
    client.publish([("k", "mutual", delayed(10))]);
    assert_eq!(client.subscribe("#").next_body(), "mutual");
}
