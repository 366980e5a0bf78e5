use std::collections::HashMap;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, or};
use tickwheel::{DelayMap, Wheel};

use crate::polling::Task;
use crate::rig::{HOUR, Rig, ms};

#[test]
fn entries_are_found_by_a_borrowed_key() {
    let Rig { wheel, clock, .. } = Rig::new();
    let (start, mut map): (_, DelayMap<String, u32>) = (clock.now(), wheel.delay_map());
    assert_eq!(map.insert("ada".into(), 1, ms(10)), None);
    assert_eq!(map.insert_at("ada".into(), 2, start + ms(20)), Some(1));
    *map.get_mut("ada").unwrap() += 1;
    assert_eq!((map.get("ada"), map.deadline("ada")), (Some(&3), Some(start + ms(20))));
    assert!(map.reset_at("ada", start + HOUR) && !map.reset("bob", HOUR));
    assert_eq!((format!("{map:?}"), map.contains_key("bob")), (r#"{"ada": 3}"#.into(), false));
    assert_eq!((clock.block_on(map.expired()), clock.now()), (("ada".into(), 3), start + HOUR));

    map.insert("bob".into(), 4, Duration::MAX);
    assert_eq!((map.deadline("bob"), map.len(), map.remove("ada")), (None, 1, None));
    map.clear();
    map.shrink_to_fit();
    assert!(map.is_empty() && map.get("bob").is_none());
}

#[test]
fn a_waiting_task_is_woken_for_what_is_added_or_moved() {
    let (rig, task) = (Rig::new(), Task::new());
    let mut map = rig.wheel.delay_map();
    assert!(map.poll_expired(&mut task.cx()).is_pending());
    map.insert(1, (), HOUR);
    map.insert(2, (), HOUR);
    map.reset(&2, ms(10));
    rig.clock.advance(ms(9));
    assert!(task.woken.is_empty());
    rig.clock.advance(ms(1));
    assert_eq!((task.woken.len(), map.poll_expired(&mut task.cx())), (1, Poll::Ready((2, ()))));

    assert!(map.poll_expired(&mut task.cx()).is_pending());
    map.insert(3, (), Duration::ZERO);
    rig.settle();
    assert_eq!((task.woken.len(), map.poll_expired(&mut task.cx())), (2, Poll::Ready((3, ()))));
    drop(map);
    assert_eq!(rig.wheel.stats().sleeping, 0);
}

#[test]
fn nothing_is_lost_when_a_select_drops_the_wait() {
    let Rig { wheel, clock, .. } = Rig::new();
    let (mut map, mut expired) = (wheel.delay_map(), Vec::new());
    (0..600).for_each(|key| _ = map.insert(key, (), ms(key / 200 * 7)));
    clock.block_on(async {
        while !map.is_empty() {
            or(wheel.sleep(ms(1)), async { expired.push(map.expired().await.0) }).await;
        }
    });
    assert!(expired.into_iter().eq(0..600));
}

#[test]
fn it_agrees_with_a_plain_map_of_deadlines() {
    let Rig { wheel, clock, .. } = Rig::new();
    let (mut map, mut model) = (wheel.delay_map(), HashMap::<u32, (Instant, u32)>::new());
    let (mut rng, mut cx) = (fastrand::Rng::with_seed(1), Context::from_waker(Waker::noop()));
    for step in 0..20_000 {
        let (key, bits) = (rng.u32(..300), rng.u32(..24));
        let delay = ms(rng.u64(..1 << bits));
        match rng.u8(..10) {
            0..4 => {
                let old = model.insert(key, (clock.now() + delay, step));
                assert_eq!(map.insert(key, step, delay), old.map(|(_, value)| value));
            }
            4..6 => {
                let moved = model.get_mut(&key).map(|entry| entry.0 = clock.now() + delay);
                assert_eq!(map.reset(&key, delay), moved.is_some());
            }
            6 => assert_eq!(map.remove(&key), model.remove(&key).map(|(_, value)| value)),
            7 => clock.jump(ms(rng.u64(..2_000))),
            _ => {
                let first = model.values().map(|entry| entry.0).min();
                match map.poll_expired(&mut cx) {
                    Poll::Ready((key, value)) => {
                        assert_eq!(model.remove(&key), first.map(|first| (first, value)));
                        assert!(first <= Some(clock.now()));
                    }
                    Poll::Pending => assert!(first.is_none_or(|first| first > clock.now())),
                }
            }
        }
        assert_eq!(map.len(), model.len());
        assert_eq!(map.deadline(&key), model.get(&key).map(|entry| entry.0));
    }
}

#[test]
fn on_the_real_clock_every_entry_expires_and_none_early() {
    let wheel = Wheel::builder().tick(Duration::from_micros(10)).build().unwrap();
    let (mut map, mut rng) = (wheel.delay_map(), fastrand::Rng::with_seed(1));
    for key in 0..5_000 {
        let delay = Duration::from_micros(rng.u64(..100_000));
        map.insert(key, wheel.now() + delay, delay);
    }
    let all_expire = async {
        while !map.is_empty() {
            assert!(map.expired().await.1 <= wheel.now());
        }
    };
    block_on(wheel.timeout(Duration::from_secs(60), all_expire)).unwrap();
}
