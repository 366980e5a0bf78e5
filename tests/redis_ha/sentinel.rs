//! A primary with two replicas, under three sentinels.

use std::collections::HashMap;

use super::traffic::{self, Account, Takeover};
use super::*;

type Fields = HashMap<String, String>;

/// What docs/redis.md says that a sentinel's user needs, but for the channels.
const SENTINEL_RIGHTS: &str = "+ping +subscribe +sentinel|master +sentinel|sentinels \
                               +sentinel|get-master-addr-by-name";

struct Site {
    primary: Server,
    replicas: [Server; 2],
    sentinels: [Server; 3],
}

pub fn monitor(primary: &Server, quorum: u32, settings: &str) -> Server {
    Server::sentinel(&format!(
        "sentinel monitor main 127.0.0.1 {} {quorum}
         sentinel down-after-milliseconds main 1500
         sentinel failover-timeout main 5000
         {settings}",
        primary.port
    ))
}

impl Site {
    fn start() -> Self {
        let user = format!("user app on >s3cret {RIGHTS} +role +wait");
        let watcher = format!(
            "user watcher on >other resetchannels &+switch-master &+promoted-slave {SENTINEL_RIGHTS}"
        );
        let primary = Server::start(&user);
        let replicas = [(); 2].map(|()| primary.replica(&user));
        let sentinels = [(); 3].map(|()| monitor(&primary, 2, &watcher));
        for sentinel in &sentinels {
            wait_until(|| {
                let replicas: Vec<Fields> = sentinel.run_line("SENTINEL REPLICAS main");
                let ready = replicas.iter().filter(|fields| fields["master-link-status"] == "ok");
                let others =
                    &sentinel.run_line::<Fields>("SENTINEL MASTER main")["num-other-sentinels"];
                ready.count() == 2 && others == "2"
            });
        }
        Self { primary, replicas, sentinels }
    }

    /// Names only the first sentinel, and leaves the others to be found.
    fn connector(&self, replicas: u32) -> impl Fn(QueueBuilder<String>) -> Queue + use<> {
        let urls = [self.sentinels[0].tcp_url("watcher:other@")];
        move |builder| {
            let builder = builder.redis_login("app", "s3cret").redis_replicas(replicas);
            builder.connect_redis_sentinel(&urls, "main", "q").unwrap()
        }
    }

    /// Runs traffic through the failover that `upset` causes.
    fn failover(&mut self, confirmations: u32, upset: fn(&mut Self)) -> Account {
        traffic::during(self.connector(confirmations), || {
            upset(self);
            let ask = "SENTINEL GET-MASTER-ADDR-BY-NAME main";
            let named = || self.sentinels[2].run_line::<(String, u16)>(ask).1;
            let takeover =
                Takeover::among(&self.replicas, confirmations, |new| named() == new.port);
            // The traffic goes on until the other replica has thrown away what only it had.
            let [a, b] = &self.replicas;
            wait_until(|| a.follows(b) || b.follows(a));
            takeover
        })
    }

    fn ask_for_failover(&mut self) {
        self.sentinels[2].run_line::<()>("SENTINEL FAILOVER main");
    }

    fn kill_primary(&mut self) {
        self.primary.kill();
    }

    /// Shuts out the replicas and the sentinels, who are the default user, while the queue stays in.
    fn cut_off_primary(&mut self) {
        let mut commands = redis::pipe();
        commands.cmd("ACL").arg(("SETUSER", "default", "off"));
        commands.cmd("CLIENT").arg(("KILL", "TYPE", "replica"));
        commands.cmd("CLIENT").arg(("KILL", "USER", "default"));
        commands.exec(&mut self.primary.connection().unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_planned_failover_loses_no_confirmed_send() {
    let mut site = Site::start();
    site.failover(1, Site::ask_for_failover).assert_lost_nothing();
    site.replicas.iter().chain(&site.sentinels).for_each(Server::assert_nothing_was_denied);
}

#[test]
#[ignore = "needs redis-server"]
fn a_planned_failover_loses_no_confirmed_send_when_its_leader_cannot_be_asked() {
    let mut site = Site::start();
    site.sentinels[2].run_line::<()>("ACL DELUSER watcher");
    site.failover(1, Site::ask_for_failover).assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn writes_go_on_when_a_replica_and_a_sentinel_die_together() {
    let primary = Server::start("");
    let mut replicas = [(); 2].map(|()| primary.replica(""));
    let mut sentinels = [(); 2].map(|()| monitor(&primary, 2, ""));
    let urls = sentinels.each_ref().map(|server| server.tcp_url(""));
    let builder = builder().redis_replicas(1).store_timeout(LIMIT);
    let queue = builder.connect_redis_sentinel(&urls, "main", "q").unwrap();
    queue.send(message("before")).unwrap();
    sentinels[0].kill();
    replicas[0].kill();
    queue.send(message("after")).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn a_planned_failover_is_followed_without_confirmations_too() {
    Site::start().failover(0, Site::ask_for_failover).assert_went_on();
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_primary_loses_no_confirmed_send() {
    Site::start().failover(1, Site::kill_primary).assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_primary_is_followed_without_confirmations_too() {
    Site::start().failover(0, Site::kill_primary).assert_went_on();
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_primary_loses_no_confirmed_send() {
    Site::start().failover(1, |site| site.primary.freeze()).assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_is_cut_off_loses_no_confirmed_send() {
    Site::start().failover(1, Site::cut_off_primary).assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_is_cut_off_is_left_without_confirmations_too() {
    Site::start().failover(0, Site::cut_off_primary).assert_went_on();
}

#[test]
#[ignore = "needs redis-server"]
fn a_waiting_receiver_follows_a_failover_after_the_only_named_sentinel_has_died() {
    let mut site = Site::start();
    let queue = site.connector(0)(builder());
    let receiver = thread::spawn(move || queue.recv_timeout(LIMIT).unwrap().map(|got| got.id()));
    wait_until(|| site.primary.subscribers() == 1);
    site.sentinels[0].kill();
    site.sentinels[1].run_line::<()>("SENTINEL FAILOVER main");

    wait_until(|| site.replicas.iter().any(|new| new.is_primary() && new.subscribers() == 1));
    let new = site.replicas.iter().find(|replica| replica.is_primary()).unwrap();
    let id = builder().connect_redis(new.tcp_url(""), "q").unwrap().send(message("x")).unwrap();
    assert_eq!(receiver.join().unwrap(), Some(id));
}

#[test]
#[ignore = "needs redis-server"]
fn sentinels_are_asked_past_a_silent_one_and_their_refusals_are_explained() {
    let primary = Server::start("user app on >s3cret ~* &* +@all");
    let [silent, sentinel] = [(); 2].map(|()| monitor(&primary, 2, "user app on >s3cret &* +@all"));
    silent.freeze();
    let urls = [&silent, &sentinel].map(|server| server.tcp_url("app:s3cret@") + "/2");
    round_trip(&builder().connect_redis_sentinel(&urls, " main ", "q").unwrap());
    assert!(primary.info("db2").starts_with("keys="));
    assert_eq!(builder().redis_sentinel_queues(&urls, "main").unwrap(), ["q"]);

    let connect = |url, service| builder().connect_redis_sentinel(&[url], service, "q");
    assert_fails(connect(sentinel.tcp_url(""), "mian"), Other, "knows no primary called \"mian\"");
    assert_fails(connect(primary.tcp_url(""), "main"), Other, "is not a sentinel");
    assert_fails(connect(sentinel.tcp_url("app:s3cret2@"), "main"), PermissionDenied, "WRONGPASS");
    assert_fails(
        builder().connect_redis(sentinel.tcp_url(""), "q"),
        Other,
        "connect_redis_sentinel",
    );
    let result = builder().redis_replicas(1).connect_redis(sentinel.tcp_url(""), "q");
    assert_fails(result, Other, "connect_redis_sentinel");
    for login in [":s3cret@", "data:s3cret@"] {
        assert_fails(connect(sentinel.tcp_url(login), "main"), PermissionDenied, "`redis_login`");
    }
    for scheme in ["redis+sentinel:", "rediss-sentinel:", "sentinel:"] {
        let url = sentinel.tcp_url("").replace("redis:", scheme);
        assert_invalid(connect(url, "main"), "a `redis://` URL for each sentinel");
    }
    assert_invalid(builder().connect_redis_sentinel(&[""; 0], "main", "q"), "empty");
    assert_invalid(connect(format!("{0},{0}", sentinel.tcp_url("")), "main"), "several servers");
}

#[test]
#[ignore = "needs redis-server"]
fn an_address_that_lacks_its_scheme_or_the_sentinels_password_is_told_the_cure() {
    let primary = Server::start("");
    let sentinel = monitor(&primary, 2, "");
    sentinel.run_line::<()>("ACL SETUSER default resetpass >s3cret:");
    let host = format!("127.0.0.1:{}", sentinel.port);
    assert_invalid(Store::open(format!("redis://{host},{host}")), "`redis+sentinel://`");
    let address = format!("redis+sentinel://{host}/main");
    assert_fails(Store::open(&address), PermissionDenied, "sentinel_password=");
    let store = Store::open(address + "?sentinel_password=s3cret:").unwrap();
    round_trip(&builder().open(&store, "q").unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_the_sentinels_take_for_the_primary_is_not_written_to() {
    let primary = Server::start("");
    let replica = primary.replica("replica-read-only no");
    let sentinel = monitor(&replica, 2, "");
    let result = builder().store_timeout(SECOND).connect_redis_sentinel(
        &[sentinel.tcp_url("")],
        "main",
        "q",
    );
    assert_fails(result, Unreachable, "primary");
    assert_eq!(replica.run_line::<u32>("DBSIZE"), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn the_queues_of_a_store_share_one_listener_and_follow_a_failover_together() {
    let site = Site::start();
    let (port, login) =
        (site.sentinels[0].port, "sentinel_username=watcher&sentinel_password=other");
    let url = format!("redis+sentinel://app:s3cret@127.0.0.1:{port}/main?{login}");
    let (store, builder) = (Store::builder().timeout(LIMIT).open(url).unwrap(), builder());
    let queues =
        Vec::from_iter((0..50).map(|n| builder.clone().open(&store, &format!("q{n}")).unwrap()));
    let receivers = Vec::from_iter(queues.iter().map(|it| Task::waiting(it, it.recv_async())));
    let watchers =
        |server: &Server| server.run_line::<String>("CLIENT LIST").matches("user=watcher").count();
    wait_until(|| site.sentinels.iter().map(watchers).sum::<usize>() == 2);

    site.sentinels[2].run_line::<()>("SENTINEL FAILOVER main");
    let channels =
        |server: &Server| server.run_line::<Vec<String>>("PUBSUB CHANNELS tickwheel*").len();
    wait_until(|| site.replicas.iter().any(|new| new.is_primary() && channels(new) == 50));
    queues.iter().for_each(|queue| _ = queue.send(message("x")).unwrap());
    receivers.into_iter().for_each(|receiver| receiver.finish().unwrap().ack().unwrap());
}
