//! `debounce` never drops the last event.

use testkit::{counts, dead, drain, message, take};
use tickwheel::queue::{Overflow, QueueError, Recurrence};

use super::*;

testkit::on_every_store! {
    it_replaces_a_waiting_holder
    a_leased_holder_gives_up_its_key_and_runs_on
    a_leased_occurrence_is_the_last_of_its_series
    beside_a_leased_holder_it_needs_room
}

fn it_replaces_a_waiting_holder(site: &Site) {
    let queue = queue(site);
    let first = queue.debounce(message("first").key("k")).unwrap();
    let second = queue.debounce(message("second").key("k")).unwrap();
    assert_eq!((first.previous, second.previous), (None, Some(first.id)));
    assert_eq!(drain(&queue), ["second"]);
}

fn a_leased_holder_gives_up_its_key_and_runs_on(site: &Site) {
    let queue = queue(site);
    let key_holder = || queue.get_key("k").unwrap().map(|holder| holder.id());
    queue.debounce(message("acked").key("k")).unwrap();
    let acked = take(&queue);
    queue.debounce(message("retried").key("k")).unwrap();
    let retried = take(&queue);
    let last = queue.debounce(message("last").key("k").after(2 * HOUR)).unwrap();
    assert_eq!((last.previous, key_holder()), (None, Some(last.id)));

    acked.ack().and(retried.retry()).unwrap();
    let again = site.take_after(&queue, HOUR);
    assert_eq!((again.payload().as_str(), again.key()), ("retried", None));
    again.reject().unwrap();
    assert_eq!(key_holder(), Some(last.id));
    assert_eq!(site.take_after(&queue, HOUR).key(), Some("k"));
}

fn a_leased_occurrence_is_the_last_of_its_series(site: &Site) {
    let queue = queue(site);
    queue.recur("k", "sweep".into(), Recurrence::every(SECOND)).unwrap();
    site.clock.advance(SECOND);
    let occurrence = take(&queue);
    queue.debounce(message("single").key("k")).unwrap();
    assert!(queue.list_series(None, 10).unwrap().items.is_empty());
    occurrence.ack().unwrap();
    assert_eq!(drain(&queue), ["single"]);
    assert_eq!(counts(&queue), [0; 4]);
}

fn beside_a_leased_holder_it_needs_room(site: &Site) {
    let queue = queue_with(site, |it| it.max_len(2).overflow(Overflow::DeadLetterOldest));
    let first = queue.debounce(message("first").key("k")).unwrap();
    let _first = take(&queue);
    queue.send(message("evicted").after(HOUR)).unwrap();
    let second = queue.debounce(message("second").key("k")).unwrap();
    assert_eq!(dead(&queue)[0].payload().unwrap(), "evicted");
    assert_ne!(first.id, second.id);

    let _second = take(&queue);
    assert_eq!(*queue.debounce(message("third").key("k")).unwrap_err().reason(), QueueError::Full);
    assert_eq!(queue.get_key("k").unwrap().unwrap().id(), second.id);
}
