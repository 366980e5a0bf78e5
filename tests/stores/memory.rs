//! What only the memory store does under load.

use std::sync::Arc;

use testkit::{message, take};
use tickwheel::queue::{Message, MessageInfo};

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
