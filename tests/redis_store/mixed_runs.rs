//! The steps of one run share what the script has read, and what it has yet to write. So random calls of all
//! kinds share runs here, and must do just what they do in memory, one at a time.

use std::fmt::Debug;
use std::mem::discriminant;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use testkit::{HOUR, SECOND, Site, dead, message, patient};
use tickwheel::Backoff;
use tickwheel::queue::{Delivery, Limit, Message, Overflow, Recurrence};

use super::*;

type Held = Vec<Delivery<String>>;

/// An error is given only by its kind, since the two stores' ids differ.
fn told<R: Debug>(result: Result<R, impl Into<QueueError>>) -> String {
    format!("{:?}", result.map_err(|error| discriminant(&error.into())))
}

fn span(random: &mut Rng) -> Duration {
    SECOND * random.u32(..4).saturating_sub(1) * random.u32(1..5)
}

fn any_message(random: &mut Rng) -> Message<String> {
    let mut message = message(random.u32(..)).after(span(random));
    if random.bool() {
        message = message.key(random.u8(..8).to_string());
    }
    if random.u8(..3) > 0 {
        message = message.group(random.u8(..4).to_string());
    }
    if random.bool() {
        message = message.chain(random.u8(..3).to_string());
    }
    if random.u8(..4) == 0 {
        message = message.time_to_live(SECOND + span(random));
    }
    message
}

/// A call that is one step.
fn step<'a>(queue: &'a Queue, held: &mut Held, random: &mut Rng) -> Task<'a, String> {
    let (message, key, span) = (any_message(random), random.u8(..8).to_string(), span(random));
    let (kind, singles) = (random.u8(..20), (0..held.len()).filter(|&n| held[n].slot().is_none()));
    let chosen = random.choice(Vec::from_iter(singles)).filter(|_| kind >= 11);
    let delivery = chosen.map(|n| held.remove(n));
    Task::new(async move {
        match (kind, delivery) {
            (11..15, Some(delivery)) => told(delivery.ack_async().await),
            (15 | 16, Some(delivery)) => told(delivery.with_error(key).retry_async().await),
            (17, Some(delivery)) => told(delivery.reject_async().await),
            (18, Some(delivery)) => told(delivery.release_async().await),
            (_, Some(delivery)) => told(delivery.postpone_async(span).await),
            (0, _) => told(queue.replace_async(message.key(key)).await.map(drop)),
            (1, _) => told(queue.debounce_async(message.key(key)).await.map(drop)),
            (2, _) => told(queue.cancel_key_async(&key).await),
            (3, _) => told(queue.revoke_key_async(&key).await),
            (4, _) => told(queue.reschedule_key_async(&key, span).await),
            _ => told(queue.send_async(message).await.map(drop)),
        }
    })
}

/// A call that may be several steps, or that has no async form. The queue keeps the rate of its `usual` limit,
/// because stores differ in whether a new one counts the last delivery before it.
fn lone_call(queue: &Queue, held: &mut Held, usual: Limit, mut random: Rng) -> String {
    let limit = match random.u8(..5) {
        0 => Limit::new().at_once(random.u32(..3)),
        1 => Limit::new().rate(random.u32(1..4), 2 * SECOND),
        _ => Limit::new(),
    };
    let (key, every) = (random.u8(6..9).to_string(), Recurrence::every(SECOND * random.u32(1..3)));
    match random.u8(..40) {
        0..4 => told(queue.limit(limit.max_at_once().map_or(usual, |most| usual.at_once(most)))),
        4..9 => told(queue.limit_groups(limit)),
        9..14 => told(queue.limit_group(&random.u8(..4).to_string(), limit)),
        14..17 => told(queue.recur(key, random.u32(..).to_string(), every.times(4)).map(drop)),
        17 => told(queue.skip_key(&key)),
        18..24 => {
            let mut letters = dead(queue);
            letters.sort_by_key(|letter| letter.id());
            let results = queue.resend_batch(letters.iter().rev().take(3).map(|it| it.id()));
            results.into_iter().map(|result| told(result.map(|id| id.is_some()))).collect()
        }
        _ if held.is_empty() => String::new(),
        24..32 => told(held[0].extend(5 * SECOND)),
        _ => told(held.remove(0).ack()),
    }
}

fn contents(queue: &Queue) -> Vec<String> {
    macro_rules! lines {
        ($items:expr, $($getter:ident)*) => {
            $items.iter().map(|it| format!("{:?}", (
                (it.payload(), it.key(), it.group(), it.chain(), it.attempts(), it.slot()),
                (it.sent_at(), it.first_due(), it.last_error(), it.failures(), $(it.$getter()),*),
            )))
        };
    }
    // Until a receiver looks, a store may count as held what a rate would let through by now.
    let mut stats = queue.stats().unwrap();
    (stats.ready, stats.held, stats.oldest_ready) = (stats.ready + stats.held, 0, None);
    let mut all = vec![format!("{stats:?}")];
    all.push(format!("{:?}", queue.list_groups(None, 9).unwrap().items));
    all.extend(lines!(queue.list(None, 999).unwrap().items, due state));
    all.extend(lines!(queue.list_leased(None, 999).unwrap().items, due leased_until));
    all.extend(lines!(queue.list_history(None, 999).unwrap().items, ending ended_at));
    // Deaths may be recorded in any order.
    let mut letters = dead(queue);
    letters.sort_by_key(|letter| letter.id());
    all.extend(lines!(letters, reason));
    all
}

fn compare(site: &Site, seed: u64) {
    let overflow = [Overflow::Refuse, Overflow::DeadLetterOldest][seed as usize % 2];
    let ladder = Backoff::ladder([Duration::ZERO, 2 * SECOND]);
    let builder = site.builder().lease(6 * SECOND).retry(ladder).max_len(24).overflow(overflow);
    let builder = builder.history(20 * SECOND).max_history(16);
    let (memory, redis) = (builder.clone().in_memory(), site.open(patient(builder)));
    let (mut random, mut in_memory, mut on_redis) =
        (Rng::with_seed(seed), Held::new(), Held::new());
    let usual = if seed % 3 == 0 { Limit::new().rate(3, SECOND) } else { Limit::new() };
    memory.limit(usual).and(redis.limit(usual)).unwrap();
    for round in 0..80 {
        let (count, max, steps) = (random.usize(..10), random.usize(1..8), random.fork());
        let mut own = steps.clone();
        let expected =
            Vec::from_iter((0..count).map(|_| step(&memory, &mut in_memory, &mut own).finish()));
        let mut claim = Task::new(memory.recv_batch_async(max));
        let claimed = (0..9).find_map(|_| match claim.poll() {
            Poll::Ready(claimed) => Some(claimed.unwrap()),
            Poll::Pending => None,
        });
        drop(claim);

        // The first is held up. The second starts a batch, which all the others join.
        let (mut first, mut second) =
            (Task::new(redis.get_key_async("none")), Task::new(redis.stats_async()));
        let mut own = steps;
        let mut tasks = Vec::from_iter((0..count).map(|_| step(&redis, &mut on_redis, &mut own)));
        let mut claim = claimed.is_some().then(|| Task::new(redis.recv_batch_async(max)));
        let early = site.redis_server().holding_up(|| {
            assert!(first.poll().is_pending() && second.poll().is_pending());
            let early = Vec::from_iter(tasks.iter_mut().map(Task::poll));
            assert!(claim.as_mut().is_none_or(|claim| claim.poll().is_pending()));
            early
        });
        let results = early.into_iter().zip(tasks).map(|pair| match pair {
            (Poll::Ready(result), _) => result,
            (Poll::Pending, task) => task.finish(),
        });
        assert_eq!(Vec::from_iter(results), expected, "seed {seed}, round {round}");
        match claim {
            Some(claim) => on_redis.extend(claim.finish().unwrap()),
            None => assert!(redis.try_recv().unwrap().is_none(), "seed {seed}, round {round}"),
        }
        in_memory.extend(claimed.into_iter().flatten());

        let assert_same = |after: &str| {
            let (found, expected) = (contents(&redis), contents(&memory));
            let differs = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert_eq!(
                (differs, found.len()),
                (None, expected.len()),
                "seed {seed}, {after} {round}"
            );
        };
        assert_same("run");
        let call = random.fork();
        let expected = lone_call(&memory, &mut in_memory, usual, call.clone());
        assert_eq!(
            lone_call(&redis, &mut on_redis, usual, call),
            expected,
            "seed {seed}, call {round}"
        );
        site.clock.advance(SECOND * random.u32(..3) / 2);
        assert_same("call");
    }

    drop(on_redis);
    (0..4).for_each(|group| redis.limit_group(&group.to_string(), Limit::new()).unwrap());
    redis.purge().and(redis.purge_dead()).unwrap();
    site.clock.advance(HOUR);
    redis.stats().unwrap();
    let keys = site.redis_server().run_line::<Vec<String>>("KEYS *");
    assert_eq!(
        Vec::from_iter(keys.iter().filter(|key| !key.contains("memo"))),
        ["tickwheel:{q}:meta"]
    );
}

#[test]
#[ignore = "needs redis-server"]
fn calls_that_share_a_run_do_what_they_do_in_memory() {
    for seed in 6..10 {
        compare(&Site::redis(), seed);
    }
}
