//! The script reads the groups' turns ahead, and puts off its writes. The memory store does neither.

use fastrand::Rng;
use testkit::{HOUR, Site, message};
use tickwheel::queue::Limit;

use super::*;

/// The payloads of each batch, in a run that `seed` picks.
fn batches(site: &Site, seed: u64) -> Vec<Vec<String>> {
    let queue = site.try_open(site.builder::<String>().lease(HOUR), &seed.to_string()).unwrap();
    let (mut random, mut batches, mut sent) = (Rng::with_seed(seed), Vec::new(), 0);
    let groups = [3, 40, 300][seed as usize % 3];
    queue.limit_groups(Limit::new().at_once(random.u32(1..4))).unwrap();
    for round in 0.. {
        let count = if round < 4 { 200 } else { 0 };
        let messages = (sent..sent + count).map(|n| match (random.u8(..8), random.u32(..groups)) {
            (0, _) => message(n),
            (1, group) => message(n).group(group.to_string()).chain(random.u8(..9).to_string()),
            (_, group) => message(n).group(group.to_string()),
        });
        assert!(queue.send_batch(Vec::from_iter(messages)).iter().all(Result::is_ok));
        sent += count;
        site.clock.advance(MILLI);
        if batches.iter().map(Vec::len).sum::<usize>() == sent {
            break;
        }
        let held = queue.recv_batch(random.usize(1..150)).unwrap();
        batches.push(held.iter().map(|delivery| delivery.payload().clone()).collect());
        assert!(queue.ack_batch(held).iter().all(Result::is_ok));
    }
    batches
}

#[test]
#[ignore = "needs redis-server"]
fn large_batches_take_turns_as_in_memory() {
    let (redis, memory) = (Site::redis(), Site::memory());
    for seed in 0..6 {
        assert_eq!(batches(&redis, seed), batches(&memory, seed), "seed {seed}");
    }
}
