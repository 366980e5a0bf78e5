//! What only the memory store does under load.

use std::sync::Arc;

use testkit::{assert_nothing, drain, message, take};
use tickwheel::queue::{Limit, Message, MessageInfo};

use super::*;

#[test]
fn an_acknowledgement_or_a_send_leaves_a_backlog_to_others() {
    let (site, count) = (Site::memory(), Arc::new(()));
    let queue = site.builder().lease(HOUR).max_dead(0).in_memory();
    queue.send(Message::new(Arc::default())).unwrap();
    let held = queue.recv().unwrap();
    let doomed = (0..5000).map(|_| Message::new(count.clone()).time_to_live(SECOND));
    assert!(queue.send_batch(doomed).iter().all(Result::is_ok));
    site.clock.advance(SECOND);

    held.ack().unwrap();
    queue.send(Message::new(Arc::default())).unwrap();
    assert!(Arc::strong_count(&count) > 4990);
    assert_eq!((queue.stats().unwrap().dead_dropped, Arc::strong_count(&count)), (5000, 1));
}

#[test]
fn a_producer_alone_works_off_what_expires() {
    let (site, count) = (Site::memory(), Arc::new(()));
    let queue = site.builder().time_to_live(SECOND).max_dead(0).in_memory();
    for _ in 0..50 {
        (0..100).for_each(|_| _ = queue.send(Message::new(count.clone())).unwrap());
        site.clock.advance(SECOND);
    }
    assert!(Arc::strong_count(&count) < 300);
}

#[test]
fn a_listing_shows_what_has_changed_between_its_pages() {
    let queue = queue(&Site::memory());
    let sent = queue.send_batch((0..3000).map(|n| message(n).after(n * SECOND)));
    let first = queue.list(None, 2).unwrap();
    take(&queue).retry_after(Duration::from_millis(2500)).unwrap();
    queue.cancel(sent[3].clone().unwrap()).unwrap();
    queue.send(message("new").after(2 * SECOND)).unwrap();
    let second = || {
        let page = queue.list(first.next, 4).unwrap();
        Vec::from_iter(page.items.iter().filter_map(MessageInfo::payload).cloned())
    };
    assert_eq!(second(), ["2", "new", "0", "4"]);

    // So many changes that its index is dropped, and built again.
    (0..4000).for_each(|_| _ = queue.cancel(queue.send(message("passing")).unwrap()));
    assert_eq!(second(), ["2", "new", "0", "4"]);
}

/// A listing hides what is too old, so only the payloads show whether it was dropped.
#[test]
fn the_history_lets_go_of_what_it_no_longer_shows() {
    let (site, count) = (Site::memory(), Arc::new(()));
    let queue = site.builder().history(HOUR).max_history(600).in_memory();
    let end = |messages| {
        (0..messages)
            .for_each(|_| _ = queue.cancel(queue.send(Message::new(count.clone())).unwrap()))
    };
    let kept = || Arc::strong_count(&count) - 1;

    end(603);
    assert_eq!(kept(), 600);

    // Messages that end drop the old ones faster than they add to them, a few at a time.
    site.clock.advance(HOUR);
    assert_eq!(queue.list_history(None, 1).unwrap().next, None);
    end(1);
    assert!((580..600).contains(&kept()));
    end(80);
    assert!((400..580).contains(&kept()));

    assert!((0..2).all(|_| queue.stats().is_ok()));
    assert_eq!(kept(), 81);
}

#[test]
fn a_waiting_receiver_works_off_a_history_that_has_aged() {
    let (site, count) = (Site::memory(), Arc::new(()));
    let queue = site.builder().history(HOUR).in_memory();
    (0..1000).for_each(|_| _ = queue.cancel(queue.send(Message::new(count.clone())).unwrap()));
    site.clock.advance(HOUR);

    // It comes back for another slice each millisecond, which leaves the queue to others in between.
    assert!(queue.try_recv().unwrap().is_none());
    assert!(Arc::strong_count(&count) > 500);
    assert!(site.clock.block_on(site.wheel.timeout(SECOND, queue.recv_async())).is_err());
    assert_eq!(Arc::strong_count(&count), 1);
}

/// A group that is only remembered is not listed, but takes a place on its page.
#[test]
fn empty_groups_are_forgotten_once_their_rate_has_rested() {
    let site = Site::memory();
    let queue = queue(&site);
    let are_remembered = || queue.list_groups(None, 1).unwrap().next.is_some();
    queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    let looks: [&dyn Fn(); 2] = [&|| assert_nothing(&queue), &|| _ = queue.stats().unwrap()];
    for look in looks {
        queue.send(message("").group("a")).and(queue.send(message("").group("b"))).unwrap();
        assert_eq!(drain(&queue).len(), 2);
        site.advance_checking(SECOND, || {
            look();
            assert!(are_remembered());
        });
        look();
        assert!(!are_remembered());
    }
}
