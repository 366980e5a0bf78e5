//! The service as its own process, against a real server. Run with `--include-ignored`.

#![cfg(unix)]

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use testkit::postgres::{QUICK, Server, Session};

/// Dropping it kills the process.
struct Shop {
    process: Child,
    address: String,
}

impl Shop {
    fn start(server: &Server, seconds_to_pay: &str) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_tickwheel-shop"))
            .env("DATABASE_URL", server.tcp_url("postgres"))
            .envs([("SECONDS_TO_PAY", seconds_to_pay), ("LISTEN", "127.0.0.1:0")])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: line.replace("listening on ", "") }
    }

    /// The status code and the body.
    fn ask(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "{request} HTTP/1.0\r\n\r\n").unwrap();
        let response = io::read_to_string(stream).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        format!("{} {body}", head.split(' ').nth(1).unwrap())
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_payment_cancels_the_timeout_and_the_rest_expire() {
    let server = Server::start(QUICK);
    let (shop, database) = (Shop::start(&server, "3600"), Session::open(&server.url()));
    let timeouts = || database.run("SELECT count(*) FROM tickwheel.messages");
    assert_eq!([shop.ask("POST /orders"), timeouts()], ["201 1", "1"]);
    assert_eq!([shop.ask("POST /orders/1/payment"), timeouts()], ["200 paid", "0"]);
    assert_eq!(shop.ask("POST /orders/9/payment"), "404 no such order");

    // An order whose timeout cannot be sent is not placed.
    database.run("ALTER TABLE tickwheel.messages ADD CONSTRAINT refuse CHECK (false)");
    assert_eq!(
        [shop.ask("POST /orders"), shop.ask("GET /orders/2")],
        ["500 ", "404 no such order"]
    );
    database.run("ALTER TABLE tickwheel.messages DROP CONSTRAINT refuse");

    // The copy that takes this order is killed at once, and the other expires it.
    assert_eq!(Shop::start(&server, "1").ask("POST /orders"), "201 3");
    let start = Instant::now();
    while shop.ask("GET /orders/3") != "200 expired" {
        assert!(start.elapsed() < Duration::from_secs(60), "the order has not expired");
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(
        [shop.ask("POST /orders/3/payment"), shop.ask("GET /orders/1")],
        ["409 expired", "200 paid"]
    );
}
