//! `amqps://`.

use testkit::rabbitmq::delayed;

use crate::site::Site;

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
