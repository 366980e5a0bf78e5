//! A day in the shop, whose copies run as processes. Run with `--include-ignored` for PostgreSQL.

#![cfg(unix)]

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use testkit::postgres::{QUICK, Server};
use testkit::{LIMIT, counts, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Store};

/// Dropping it kills the process.
struct Replica {
    process: Child,
    address: String,
}

impl Replica {
    fn start(database: &str, output: Sender<String>) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_tickwheel-shop"))
            .envs([
                ("DATABASE_URL", database),
                ("SECONDS_TO_PAY", "1800"),
                ("LISTEN", "127.0.0.1:0"),
            ])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.next().unwrap().replace("listening on ", "");
        thread::spawn(move || lines.try_for_each(|line| output.send(line)));
        Self { process, address }
    }

    fn ask(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "{request} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap()
    }

    /// The status code.
    fn post(&self, path: &str) -> u16 {
        self.ask(&format!("POST {path}")).split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn stop(&mut self) {
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", self.process.id())])
            .status()
            .unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn a_day_in_the_shop(database: &str) {
    let (output, printed) = mpsc::channel();
    let mut replicas = [(); 2].map(|()| Replica::start(database, output.clone()));
    let (one, other, store) = (&replicas[0], &replicas[1], Store::open(database).unwrap());
    let open =
        |name| DelayQueue::<String>::builder(Wheel::global()).guest().open(&store, name).unwrap();
    let [timeouts, callbacks, reminders, reports] =
        ["timeouts", "callbacks", "reminders", "reports"].map(open);
    let pass = |queue: &DelayQueue<String>, minutes: u64| {
        queue.advance(Duration::from_secs(60 * minutes)).unwrap()
    };
    let next = || printed.recv_timeout(LIMIT).unwrap();

    // Both callbacks of this order are ready when the queue resumes.
    callbacks.pause().unwrap();
    assert_eq!([one, other].map(|it| it.post("/merchants/acme/orders/1")), [200, 409]);
    assert_eq!([other, one].map(|it| it.post("/orders/1/payment")), [200, 409]);
    assert_eq!((next(), counts(&timeouts)), ("receipt for order 1".into(), [0; 4]));
    callbacks.resume().unwrap();
    assert_eq!([next(), next()], ["to acme: order 1 is unpaid", "to acme: order 1 is paid"]);

    for order in [2, 3] {
        assert_eq!(one.post(&format!("/merchants/zenith/orders/{order}")), 200);
        assert_eq!(next(), format!("to zenith: order {order} is unpaid"));
    }
    pass(&timeouts, 20);
    assert_eq!(other.post("/orders/2/extension"), 200);
    pass(&timeouts, 10);
    assert_eq!(next(), "to zenith: order 3 is expired");
    assert_eq!([one.post("/orders/3/payment"), one.post("/orders/3/extension")], [409, 409]);
    wait_until(|| counts(&timeouts) == [1, 0, 0, 0]);
    pass(&timeouts, 20);
    assert_eq!(next(), "to zenith: order 2 is expired");

    for replica in [one, other] {
        assert_eq!(replica.post("/baskets/7"), 200);
        pass(&reminders, 50);
    }
    assert_eq!(counts(&reminders), [1, 0, 0, 0]);
    pass(&reminders, 10);
    assert_eq!(next(), "basket 7 is waiting for you");

    pass(&reports, 24 * 60);
    assert_eq!(next(), "sales so far: 1");
    assert!(one.ask("GET /metrics").contains("tickwheel_queue_sent_total{queue=\"timeouts\"} 3"));

    replicas.iter_mut().for_each(Replica::stop);
    drop(output);
    assert_eq!(printed.iter().next(), None, "nothing is done twice");
    assert_eq!([&timeouts, &callbacks, &reminders].map(counts), [[0; 4]; 3]);
}

#[test]
fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    a_day_in_the_shop(folder.path().join("shop.db").to_str().unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    a_day_in_the_shop(&Server::start(QUICK).tcp_url("postgres"));
}
