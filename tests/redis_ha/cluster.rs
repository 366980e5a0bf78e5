//! A cluster of three shards.

use super::traffic::{self, Account, Takeover};
use super::*;

/// The spare replica must not wander off to a shard that has none.
const SETTINGS: &str =
    "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-allow-replica-migration no";

pub struct Cluster {
    /// The first has the queue `q`.
    pub primaries: Vec<Server>,
    /// Those of the first primary.
    replicas: Vec<Server>,
    slot: u16,
}

fn id(node: &Server) -> String {
    node.run_line("CLUSTER MYID")
}

impl Cluster {
    pub fn start(replicas: usize, settings: &str) -> Self {
        let rights = "+asking +cluster|slots +wait +scan";
        let settings = format!("{SETTINGS}\nuser app on >s3cret {RIGHTS} {rights}\n{settings}");
        let start = |count| Vec::from_iter((0..count).map(|_| Server::start(&settings)));
        let (mut primaries, replicas) = (start(3), start(replicas));
        let slot: u16 = primaries[0].run_line("CLUSTER KEYSLOT q");
        for (n, node) in (0..).zip(&primaries) {
            let slots = (0..16384).filter(|slot| slot / 5462 == n).map(|slot| format!(" {slot}"));
            node.run_line::<()>(&format!("CLUSTER ADDSLOTS{}", String::from_iter(slots)));
            node.run_line::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
        }
        primaries.swap(0, usize::from(slot / 5462));

        let all = || primaries.iter().chain(&replicas);
        for (n, node) in all().enumerate() {
            all()
                .take(n)
                .for_each(|other| node.run_line(&format!("CLUSTER MEET 127.0.0.1 {}", other.port)));
        }
        for replica in &replicas {
            let replicate = format!("CLUSTER REPLICATE {}", id(&primaries[0]));
            wait_until(|| replica.try_run_line::<()>(&replicate).is_ok());
            wait_until(|| replica.follows(&primaries[0]));
        }
        for node in all() {
            wait_until(|| {
                let known = node.run_line::<String>("CLUSTER NODES").matches("slave").count();
                node.run_line::<String>("CLUSTER INFO").contains("state:ok")
                    && known == replicas.len()
            });
        }
        Self { primaries, replicas, slot }
    }

    /// Names only one node, and leaves the others to be found.
    fn connector(&self, replicas: u32) -> impl Fn(QueueBuilder<String>) -> Queue + use<> {
        let urls = [self.primaries[2].tcp_url("app:s3cret@")];
        move |builder| builder.redis_replicas(replicas).connect_redis_cluster(&urls, "q").unwrap()
    }

    /// Sixty queues of one store, of which the first is `q`.
    fn queues(&self) -> Vec<Queue> {
        let url = self.primaries[2].tcp_url("app:s3cret@").replace("redis:", "redis+cluster:");
        let (store, builder) = (Store::builder().timeout(LIMIT).open(url).unwrap(), builder());
        (0..60).map(|n| builder.clone().open(&store, &"q".repeat(n + 1)).unwrap()).collect()
    }

    fn takeover(&self, confirmations: u32) -> Takeover {
        Takeover::among(&self.replicas, confirmations, |_| true)
    }

    /// Begins to move the queue's slot from the first primary to the second.
    fn open_slot(&self) {
        let (from, to, slot) = (&self.primaries[0], &self.primaries[1], self.slot);
        to.run_line::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.run_line::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    }

    /// Moves one key at a time, with room for requests in between.
    fn move_keys(&self) {
        let (from, port) = (&self.primaries[0], self.primaries[1].port);
        let next = format!("CLUSTER GETKEYSINSLOT {} 1", self.slot);
        while let Some(key) = from.run_line::<Vec<String>>(&next).pop() {
            from.run_line::<()>(&format!("MIGRATE 127.0.0.1 {port} {key} 0 60000"));
            thread::sleep(30 * MILLI);
        }
    }

    fn assign_slot(&self, on: &Server) {
        on.run_line::<()>(&format!(
            "CLUSTER SETSLOT {} NODE {}",
            self.slot,
            id(&self.primaries[1])
        ));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn queues_spread_over_the_shards_and_are_listed() {
    let cluster = Cluster::start(0, "");
    let urls = [cluster.primaries[1].tcp_url("app:s3cret@")];
    let names = Vec::from_iter((0..8).map(|n| format!("orders-{n}")));
    for name in &names {
        round_trip(&builder().connect_redis_cluster(&urls, name).unwrap());
    }
    assert!(cluster.primaries.iter().all(|node| node.run_line::<u32>("DBSIZE") > 0));
    assert_eq!(builder().redis_cluster_queues(&urls).unwrap(), names);
    cluster.primaries.iter().for_each(Server::assert_nothing_was_denied);

    let result = builder().connect_redis(&urls[0], "q");
    assert_fails(result, Other, "connect_redis_cluster");
    assert_fails(builder().redis_queues(&urls[0]), Other, "redis_cluster_queues");
    let url = urls[0].replace("redis:", "redis+cluster:");
    assert_invalid(builder().connect_redis_cluster(&[url], "q"), "a `redis://` URL for each node");
    let alone = Server::start("");
    let result = builder().connect_redis_cluster(&[alone.tcp_url("")], "q");
    assert_fails(result, Other, "cluster support disabled");
}

#[test]
#[ignore = "needs redis-server"]
fn a_moved_slot_loses_nothing() {
    let cluster = Cluster::start(0, "");
    let account = traffic::during(cluster.connector(0), || {
        cluster.open_slot();
        cluster.move_keys();
        // Until the slot is assigned, one node says `ASK` and the other `TRYAGAIN`.
        wait_until(|| !cluster.primaries[1].info("errorstat_TRYAGAIN").is_empty());
        cluster.assign_slot(&cluster.primaries[1]);
        let assigned = Instant::now();
        cluster.assign_slot(&cluster.primaries[0]);
        Takeover { began: assigned, usable: Instant::now() }
    });
    account.assert_lost_nothing();
    assert_eq!(cluster.primaries[0].run_line::<u32>("DBSIZE"), 0);
    cluster.primaries.iter().for_each(Server::assert_nothing_was_denied);
}

#[test]
#[ignore = "needs redis-server"]
fn a_planned_failover_loses_nothing() {
    let cluster = Cluster::start(1, "");
    let account = traffic::during(cluster.connector(0), || {
        cluster.replicas[0].run_line::<()>("CLUSTER FAILOVER");
        cluster.takeover(0)
    });
    account.assert_lost_nothing();
}

fn killed_primary(confirmations: u32) -> Account {
    let mut cluster = Cluster::start(confirmations as usize + 1, "");
    traffic::during(cluster.connector(confirmations), || {
        cluster.primaries[0].kill();
        cluster.takeover(confirmations)
    })
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_primary_loses_no_confirmed_send() {
    killed_primary(1).assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_primary_is_followed_without_confirmations_too() {
    killed_primary(0).assert_went_on();
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_primary_loses_no_confirmed_send() {
    let cluster = Cluster::start(2, "");
    let account = traffic::during(cluster.connector(1), || {
        cluster.primaries[0].freeze();
        cluster.takeover(1)
    });
    account.assert_lost_nothing();
}

#[test]
#[ignore = "needs redis-server"]
fn the_queues_of_a_store_share_one_map_and_one_subscriber() {
    let cluster = Cluster::start(0, "");
    let (queues, nodes) = (cluster.queues(), &cluster.primaries);
    let calls = |command| nodes.iter().map(|node| node.calls(command)).sum::<u32>();
    assert_eq!((calls("cluster|slots"), calls("eval")), (1, 3));

    let receivers = Vec::from_iter(queues.iter().map(|it| Task::waiting(it, it.recv_async())));
    wait_until(|| calls("subscribe") >= 60);
    let mut sends = Vec::from_iter(queues.iter().map(|it| Task::new(it.send_async(message("x")))));
    sends.retain_mut(|send| send.poll().is_pending());
    sends.into_iter().for_each(|send| _ = send.finish().unwrap());
    receivers.into_iter().for_each(|receiver| receiver.finish().unwrap().ack().unwrap());

    let count = |node: &Server, kind| {
        node.run_line::<String>(&format!("CLIENT LIST TYPE {kind}")).matches("user=app").count()
    };
    assert_eq!(nodes.iter().map(|node| count(node, "pubsub")).sum::<usize>(), 1);
    assert!(nodes.iter().all(|node| count(node, "normal") <= 3));
    assert!(nodes.iter().all(|node| node.info("errorstat_MOVED").is_empty()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_shard_does_not_stop_the_queues_on_another() {
    let cluster = Cluster::start(0, "cluster-require-full-coverage no");
    let queues = cluster.queues();
    let is_elsewhere = |n: &usize| {
        let question = format!("EXISTS tickwheel:{{{}}}:meta", "q".repeat(n + 1));
        cluster.primaries[1].try_run_line(&question) == Ok(1)
    };
    let healthy = &queues[(0..60).find(is_elsewhere).unwrap()];
    cluster.primaries[0].freeze();
    let mut stuck = Task::new(queues[0].send_async(message("x")));
    assert!(stuck.poll().is_pending());
    (0..20).for_each(|n| _ = healthy.send(message(n)).unwrap());
    assert!(stuck.poll().is_pending());
    cluster.primaries[0].thaw();
    stuck.finish().unwrap();
    assert_eq!(testkit::drain(&queues[0]), ["x"]);
}
