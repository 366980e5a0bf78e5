//! Headers, pausing, guests, and what cannot be decoded.

use testkit::{Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{
    Cursor, DeadReason, MAX_HEADERS_LEN, Message, QueueError, StoreErrorKind, Undecodable,
};

use super::*;

testkit::on_every_store! {
    headers_stay_with_a_message_through_death_and_a_resend
    headers_past_a_limit_are_refused
    oldest_ready_tells_how_far_consumers_are_behind
    a_paused_queue_hands_out_nothing_until_it_is_resumed
    any_cursor_that_parses_can_be_used
}

testkit::on_stored_queues! {
    a_pause_holds_for_every_process_and_through_a_restart
    a_guest_opens_only_what_exists
    an_undecodable_payload_can_wait_for_a_newer_consumer
}

fn headers_stay_with_a_message_through_death_and_a_resend(site: &Site) {
    let queue = queue(site);
    let all = [("traceparent", "00-ab"), ("3:x", ""), ("订单\0", "1:2\0'; --")];
    let new = all.iter().fold(message("x").header("traceparent", "old"), |new, (name, value)| {
        new.header(name, value)
    });
    let id = queue.send(new).unwrap();
    assert!(queue.get(id).unwrap().unwrap().headers().eq(all));
    let delivery = take(&queue);
    assert_eq!((delivery.header("TraceParent"), delivery.header("trace")), (Some("00-ab"), None));
    delivery.reject().unwrap();
    assert!(dead(&queue)[0].headers().eq(all));
    queue.resend_dead(id).unwrap();
    assert!(take(&queue).headers().eq(all));
}

fn headers_past_a_limit_are_refused(site: &Site) {
    let queue = queue(site);
    let sized = |len: usize| message("x").header("h", "v".repeat(len - 1));
    let many = |count| (0..count).fold(message("x"), |new, n: u32| new.header(n.to_string(), ""));
    for (new, cause) in [
        (sized(MAX_HEADERS_LEN + 1), "8193 bytes"),
        (many(65), "65 headers"),
        (message("x").header("", "v"), "empty"),
    ] {
        let refused = queue.send(new.clone()).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
        assert_eq!(refused.into_message(), new);
    }
    queue.send(sized(MAX_HEADERS_LEN)).and(queue.send(many(64))).unwrap();
    assert_eq!(take(&queue).header("h").map(str::len), Some(MAX_HEADERS_LEN - 1));
    assert_eq!(take(&queue).headers().count(), 64);
}

fn oldest_ready_tells_how_far_consumers_are_behind(site: &Site) {
    let queue = queue(site);
    let oldest = || queue.stats().unwrap().oldest_ready;
    queue.send(message("a").after(SECOND)).and(queue.send(message("b").after(3 * SECOND))).unwrap();
    assert_eq!(oldest(), None);
    site.clock.advance(3 * SECOND);
    let earlier = queue.stats();
    site.clock.advance(7 * SECOND);
    assert_eq!((oldest(), queue.stats()), (Some(9 * SECOND), earlier));
    let first = take(&queue);
    assert_eq!(oldest(), Some(7 * SECOND));
    first.release().unwrap();
    assert_eq!(oldest(), Some(9 * SECOND));
    drain(&queue);
    assert_eq!(oldest(), None);
}

fn a_paused_queue_hands_out_nothing_until_it_is_resumed(site: &Site) {
    let queue = queue(site);
    queue.send(message("held")).unwrap();
    let held = take(&queue);
    queue.pause().and(queue.pause()).unwrap();
    queue.send(message("x")).and(queue.send(message("expires").time_to_live(SECOND))).unwrap();
    let mut receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(SECOND);
    receiver.assert_waits(&queue);
    held.ack().unwrap();
    assert_nothing(&queue);
    assert_eq!((queue.stats().unwrap().paused, counts(&queue)), (true, [0, 1, 0, 1]));

    queue.resume().unwrap();
    assert_eq!(receiver.finish().unwrap().payload(), "x");
    assert!(!queue.stats().unwrap().paused);
}

fn any_cursor_that_parses_can_be_used(site: &Site) {
    let queue = queue(site);
    queue.send(message("x")).unwrap();
    for text in ["", "7", "_", "1_x", "-1_1", "9007199254740993_1", "1_2_3"] {
        assert!(text.parse::<Cursor>().is_err(), "{text:?}");
    }
    for (text, listed) in [(" 0_0\n", 1), ("9007199254740992_9223372036854775807-9", 0)] {
        let after = Some(text.parse().unwrap());
        assert_eq!(queue.list(after, 10).unwrap().items.len(), listed);
        assert!(queue.list_leased(after, 10).unwrap().items.is_empty());
        assert!(queue.list_series(after, 10).unwrap().items.is_empty());
        assert!(queue.list_dead(after, 10).unwrap().items.is_empty());
    }
}

fn a_pause_holds_for_every_process_and_through_a_restart(site: &Site) {
    let first = queue(site);
    first.send(message("x")).unwrap();
    queue(site).pause().unwrap();
    assert_nothing(&first);
    drop(first);

    let restarted = queue(site);
    let receiver = Task::waiting(&restarted, restarted.recv_async());
    queue(site).resume().unwrap();
    site.clock.advance(10 * SECOND);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

fn a_guest_opens_only_what_exists(site: &Site) {
    let names = ["b%7D*", "orders", "订单"];
    let owners = names.map(|name| site.try_open::<String>(site.builder(), name).unwrap());
    let visit = |name| site.try_open::<String>(site.builder().guest(), name);
    let missing = visit("order").unwrap_err();
    assert!(
        matches!(&missing, QueueError::Store(error) if error.kind() == StoreErrorKind::NotFound)
    );
    assert_eq!(site.queue_names().unwrap(), names);

    let (owner, guest) = (&owners[1], visit("orders").unwrap());
    owner.send(message("a")).and(owner.send(message("b").after(HOUR))).unwrap();
    assert_eq!((counts(owner), counts(&guest)), ([1, 1, 0, 0], [1, 1, 0, 0]));
    assert_eq!(guest.purge(), Ok(2));
    assert_eq!(counts(owner), [0; 4]);
}

fn an_undecodable_payload_can_wait_for_a_newer_consumer(site: &Site) {
    let old = queue_with(site, |builder| builder.undecodable(Undecodable::Retry));
    let new = site.open::<Vec<u8>>(site.builder());
    new.send(Message::new(vec![0xff])).and(new.send(Message::new(vec![0xfe]))).unwrap();
    assert_nothing(&old);
    assert_eq!(counts(&old), [2, 0, 0, 0]);

    site.clock.advance(HOUR);
    let delivery = new.try_recv().unwrap().unwrap();
    assert_eq!((&delivery.payload()[..], delivery.attempt()), (&[0xff][..], 2));
    assert!(delivery.last_error().unwrap().contains("utf-8"));
    assert_nothing(&old);
    assert_eq!(dead(&old)[0].reason(), DeadReason::Undecodable);
}

#[cfg(feature = "serde")]
#[test]
fn json_refuses_what_it_could_not_read_back() {
    use serde::Serialize;
    use tickwheel::queue::{Json, Payload};

    #[derive(Serialize, serde::Deserialize)]
    enum Tree {
        Leaf { weight: f32 },
        Branch(Box<Tree>),
    }
    let tree = |depth, weight| {
        Json((0..depth).fold(Tree::Leaf { weight }, |tree, _| Tree::Branch(tree.into())))
    };
    let cause = |result: Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>>| {
        result.unwrap_err().to_string()
    };

    assert!(cause(Json(f64::NAN).encode()).contains("NaN"));
    assert!(cause(Json(Some(f64::INFINITY)).encode()).contains("inf"));
    assert!(cause(Json(vec![(1, tree(2, f32::NEG_INFINITY).0)]).encode()).contains("-inf"));
    assert!(cause(tree(126, 1.0).encode()).contains("nested"));
    assert!(Json::<Tree>::decode(&tree(125, 1.0).encode().unwrap()).is_ok());
    assert_eq!(Json(None::<f64>).encode().unwrap(), b"null");
}
