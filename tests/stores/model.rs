//! Random calls on each store and on the memory store, which runs the rules directly. They cover what
//! the conformance suite's plain model does not know.

use testkit::{MILLI, dead, message};
use tickwheel::Missed;
use tickwheel::queue::{Delivery, Overflow, QueueError, Recurrence};

use super::*;

testkit::on_stored_queues!(agrees_with_the_memory_store);

struct Player {
    queue: Queue,
    held: Vec<Delivery<String>>,
}

impl Player {
    /// Makes the call that `seed` picks, and describes the result without the ids, which differ.
    fn call(&mut self, seed: u64) -> String {
        let (queue, mut random) = (&self.queue, fastrand::Rng::with_seed(seed));
        let (key, time) = (random.u8(..4).to_string(), random.u32(..12) * 5 * MILLI);
        let sent = |result: Result<(), QueueError>| {
            format!("{:?}", result.map_err(|e| std::mem::discriminant(&e)))
        };
        let new = message(seed).key(&key).after(time).header("seed", seed.to_string());
        let (pick, action) = (random.usize(..3), random.u8(..21));
        match action {
            0 | 1 => sent(queue.send(new).map(drop).map_err(Into::into)),
            2 => sent(queue.replace(new).map(drop).map_err(Into::into)),
            20 => sent(queue.debounce(new).map(drop).map_err(Into::into)),
            3..=5 => {
                let missed = [Missed::Skip, Missed::Burst, Missed::Delay][pick];
                let every = Recurrence::every(20 * MILLI).missed(missed);
                sent(
                    queue
                        .recur(
                            &key,
                            seed.to_string(),
                            if pick == 1 { every.times(3) } else { every },
                        )
                        .map(drop),
                )
            }
            6 => format!("{:?}", queue.cancel_key(&key)),
            7 => format!("{:?}", queue.revoke_key(&key)),
            8 => format!("{:?}", queue.reschedule_key(&key, time)),
            9 => format!("{:?}", if pick == 0 { queue.pause() } else { queue.resume() }),
            10..=13 => {
                let mut ready = Vec::from_iter(std::iter::from_fn(|| queue.try_recv().unwrap()));
                ready.sort_by(|a, b| (a.key(), a.payload()).cmp(&(b.key(), b.payload())));
                let story = |d: &Delivery<_>| {
                    format!("{:?}", (d.payload(), d.due(), d.attempt(), d.slot()))
                };
                let stories = ready.iter().map(story).collect();
                self.held.extend(ready);
                stories
            }
            _ if self.held.is_empty() => String::new(),
            _ => {
                let delivery = self.held.remove(self.held.len().saturating_sub(pick + 1));
                sent(match action {
                    14 | 15 => delivery.ack(),
                    16 => delivery.with_error(seed).retry(),
                    17 => delivery.release(),
                    18 => delivery.postpone(time),
                    _ => delivery.reject(),
                })
            }
        }
    }

    fn state(&self) -> String {
        let stats = self.queue.stats().unwrap();
        let live = (0..4).map(|key| self.queue.get_key(&key.to_string()).unwrap());
        let live = live.flatten().map(|it| {
            let notes =
                (it.header("seed"), it.slot(), it.recurrence(), it.last_error(), it.failures());
            format!(
                "{:?}\n",
                (it.payload(), it.state(), it.due(), it.attempts(), it.leased_until(), notes)
            )
        });
        let letters = dead(&self.queue).into_iter().map(|it| {
            format!(
                "{:?}\n",
                (
                    it.died_at(),
                    it.payload(),
                    it.reason(),
                    it.slot(),
                    it.header("seed"),
                    it.failures()
                )
            )
        });
        let finished = self.queue.list_history(None, 1000).unwrap().items.into_iter().map(|it| {
            format!(
                "{:?}\n",
                (it.ended_at(), it.payload(), it.ending(), it.attempts(), it.failures())
            )
        });
        let mut lines = Vec::from_iter(live.chain(letters).chain(finished));
        lines.sort();
        let series = self.queue.list_series(None, 10).unwrap().items.len();
        format!("{stats:?}, {series} series\n{}", lines.concat())
    }
}

fn agrees_with_the_memory_store(site: &Site) {
    let mut random = fastrand::Rng::with_seed(11);
    for case in 0..4 {
        let mut builder = site.builder().lease(40 * MILLI).retry(Backoff::ladder([10 * MILLI]));
        if case % 2 == 1 {
            builder = builder.time_to_live(30 * MILLI).history(300 * MILLI);
        }
        if case % 4 >= 2 {
            builder = builder.max_len(3).overflow(Overflow::DeadLetterOldest);
        }
        let queues =
            [builder.clone().in_memory(), site.try_open(builder, &case.to_string()).unwrap()];
        let [mut memory, mut stored] = queues.map(|queue| Player { queue, held: Vec::new() });
        for step in 0..120 {
            let seed = random.u64(..);
            assert_eq!(stored.call(seed), memory.call(seed), "case {case}, step {step}");
            site.clock.jump([0, 0, 5, 15, 70][random.usize(..5)] * MILLI);
            assert_eq!(stored.state(), memory.state(), "case {case}, step {step}");
        }
    }
}
