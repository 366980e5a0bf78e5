//! Reading the middle or the end of a listing, without all that comes before.

use super::*;

testkit::on_every_store! {
    list_from_starts_at_a_time_and_list_goes_on
    the_newest_dead_letter_is_found_across_gaps
    a_key_s_history_comes_in_pages_from_the_newest
}

fn list_from_starts_at_a_time_and_list_goes_on(site: &Site) {
    let (queue, now) = (queue(site), site.now());
    assert!(queue.list_from(now, 1).unwrap().items.is_empty());
    let ids = [0, 1, 1, 2].map(|hours| queue.send(message("x").at(now + hours * HOUR)).unwrap());
    let due = queue.get(ids[1]).unwrap().unwrap().due();
    let first = |time| queue.list_from(time, 1).unwrap().items.first().map(|it| it.id());

    let times = [std::time::UNIX_EPOCH, now - HOUR, due, due + MILLI, now + 3 * HOUR];
    assert_eq!(times.map(first), [Some(ids[0]), Some(ids[0]), Some(ids[1]), Some(ids[3]), None]);
    assert_eq!(first(now + 1_000_000_000 * HOUR), None);
    let next = queue.list_from(due, 1).unwrap().next;
    assert_eq!(queue.list(next, 1).unwrap().items[0].id(), ids[2]);
}

fn the_newest_dead_letter_is_found_across_gaps(site: &Site) {
    let queue = queue(site);
    let bury = |n| {
        let id = queue.send(message(n)).unwrap();
        take(&queue).reject().unwrap();
        id
    };
    let mut ids = Vec::from_iter((0..30).map(bury));
    for step in 0..=30 {
        assert_eq!(queue.newest_dead().unwrap().map(|letter| letter.id()), ids.last().copied());
        if let Some(last) = ids.len().checked_sub(1) {
            assert!(queue.remove_dead(ids.remove([last, last / 3][step % 2])).unwrap());
        }
    }
}

fn a_key_s_history_comes_in_pages_from_the_newest(site: &Site) {
    let queue = queue_with(site, |builder| builder.history(HOUR));
    let ids = ["a", "a", "b", "a"].map(|key| {
        let id = queue.send(message("x").key(key)).unwrap();
        take(&queue).ack().unwrap();
        id
    });
    let first = queue.list_history_of_key("a", None, 2).unwrap();
    let second = queue.list_history_of_key("a", first.next, 2).unwrap();
    let listed = Vec::from_iter(first.items.iter().chain(&second.items).map(|it| it.id()));
    assert_eq!((listed, second.next), (vec![ids[3], ids[1], ids[0]], None));
}
