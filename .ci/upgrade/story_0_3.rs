//! What a fixture holds, as far as release 0.3 can write it.

use std::mem::forget;
use std::time::Duration;

use tickwheel::queue::{DelayQueue, Limit, Message, Recurrence, Store};

use crate::story_0_1::{AGES, builder, message};
use crate::{open, story_0_2};

pub fn write(store: &str) {
    story_0_2::write(store);

    let bytes = open(builder().history(AGES).max_history(100), store, "merchants").unwrap();
    bytes.send(Message::new(b"moved".to_vec())).unwrap();
    let elsewhere = builder().open(&Store::memory(), "merchants").unwrap();
    assert_eq!(bytes.move_to(&elsewhere, Duration::ZERO, |_| {}).unwrap().messages, 1);
    drop(bytes);

    let queue = open(builder(), store, "merchants").unwrap();
    every_ending(&queue);
    groups_chains_and_limits(&queue);
}

fn every_ending(queue: &DelayQueue<String>) {
    let tied = |text| message(text).key("order-0").group("商户").chain("order-0").header("h", text);
    queue.send(message("purged")).unwrap();
    queue.purge().unwrap();
    queue.recur("once", "skipped".into(), Recurrence::every(AGES).times(1)).unwrap();
    queue.skip_key("once").unwrap();
    queue.send(tied("acknowledged")).unwrap();
    queue.recv().unwrap().with_error("503").retry_after(Duration::ZERO).unwrap();
    queue.recv().unwrap().ack().unwrap();
    queue.send(tied("cancelled")).unwrap();
    queue.cancel_key("order-0").unwrap();
    queue.send(tied("replaced")).unwrap();
    queue.replace(tied("revoked")).unwrap();
    queue.revoke_key("order-0").unwrap();

    // Its letter stays, and says which letter it came from.
    let first = queue.send(tied("resent")).unwrap();
    queue.recv().unwrap().with_error("404").reject().unwrap();
    queue.resend_dead(first).unwrap();
    queue.recv().unwrap().retry_after(Duration::ZERO).unwrap();
    queue.recv().unwrap().with_error("3:a,\n").reject().unwrap();
}

fn groups_chains_and_limits(queue: &DelayQueue<String>) {
    let keyed = |text| message(text).key(text);
    queue.limit(Limit::new().at_once(50).rate(1_000_000, Duration::from_secs(1))).unwrap();
    queue.limit_groups(Limit::new().at_once(1)).unwrap();
    queue.limit_group("closed", Limit::new().at_once(0)).unwrap();
    queue.limit_group("paced", Limit::new().rate(1, AGES)).unwrap();

    queue.send(keyed("leased").group("busy")).unwrap();
    forget(queue.recv().unwrap());
    queue.send(keyed("postponed").group("paced")).unwrap();
    queue.recv().unwrap().postpone(AGES).unwrap();
    queue.send(keyed("created").chain("order-1")).unwrap();
    queue.recv().unwrap().with_error("timed out").retry().unwrap();
    queue.send(message("displaced").key("debounced")).unwrap();
    forget(queue.recv().unwrap());
    queue.debounce(keyed("debounced").after(AGES)).unwrap();

    for group in ["busy", "closed", "paced"] {
        queue.send(keyed(group).group(group)).unwrap();
    }
    queue.send(keyed("paid").chain("order-1")).unwrap();
    queue.send(keyed("shipped").chain("order-1").group("商户")).unwrap();
    assert!(queue.try_recv().unwrap().is_none());
    assert_eq!(queue.stats().unwrap().held, 5);
    queue.send(keyed("ready").group("商户")).unwrap();
}
