//! Cancelling, rescheduling, looking up, listing and purging.

use tickwheel::queue::{Cursor, MessageId, MessageInfo, MessageState, Outcome, Page};

use super::*;

testkit::on_every_store! {
    cancel_tells_removed_in_flight_and_unknown_apart
    an_id_survives_as_text_and_a_made_up_one_finds_nothing
    reschedule_moves_a_waiting_message_either_way
    get_follows_a_message_through_its_states
    list_pages_through_what_waits_in_the_order_of_delivery
    large_payloads_are_all_listed_however_short_the_pages
    purge_removes_only_what_waits
}

fn cancel_tells_removed_in_flight_and_unknown_apart(site: &Site) {
    let queue = queue(site);
    let leased = queue.send(message("leased").key("leased")).unwrap();
    let delivery = take(&queue);
    let ready = queue.send(message("ready")).unwrap();
    let delayed = queue.send(message("delayed").key("delayed").after(HOUR)).unwrap();

    assert_eq!(queue.cancel(ready), Ok(Outcome::Done));
    assert_eq!(queue.cancel_key("delayed"), Ok(Outcome::Done));
    assert_eq!(queue.cancel(leased), Ok(Outcome::InFlight));
    assert_eq!(queue.cancel_key("leased"), Ok(Outcome::InFlight));
    assert_eq!(queue.cancel_key("delayed"), Ok(Outcome::Unknown));

    // New messages may reuse the storage, but not the ids.
    queue.send(message("new")).and(queue.send(message("new"))).unwrap();
    assert_eq!([queue.cancel(ready), queue.cancel(delayed)], [const { Ok(Outcome::Unknown) }; 2]);
    delivery.retry().unwrap();
    assert_eq!(queue.cancel(leased), Ok(Outcome::Done));
    assert_eq!(counts(&queue), [0, 2, 0, 0]);
}

fn an_id_survives_as_text_and_a_made_up_one_finds_nothing(site: &Site) {
    let queue = queue(site);
    for _ in 0..3 {
        let id = queue.send(message("x")).unwrap();
        assert_eq!(format!(" {id}\n").parse(), Ok(id));
    }
    for text in ["0", "1-9", "9223372036854775807", "9223372036854775807-4294967295"] {
        let id: MessageId = text.parse().unwrap();
        assert_eq!(queue.cancel(id), Ok(Outcome::Unknown));
        assert!(queue.get(id).unwrap().is_none());
        assert_eq!((queue.resend_dead(id), queue.remove_dead(id)), (Ok(None), Ok(false)));
    }
    assert_eq!(counts(&queue), [0, 3, 0, 0]);
}

fn reschedule_moves_a_waiting_message_either_way(site: &Site) {
    let queue = queue(site);
    let postponed = queue.send(message("postponed")).unwrap();
    let hastened = queue.send(message("hastened").key("k").after(HOUR)).unwrap();
    assert_eq!(queue.reschedule(postponed, site.now() + HOUR), Ok(Outcome::Done));
    assert_eq!(queue.reschedule_key("k", SECOND), Ok(Outcome::Done));

    let delivery = site.take_after(&queue, SECOND);
    assert_eq!(delivery.id(), hastened);
    assert_eq!(queue.reschedule(hastened, HOUR), Ok(Outcome::InFlight));
    delivery.ack().unwrap();
    assert_eq!(queue.reschedule_key("k", HOUR), Ok(Outcome::Unknown));
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
}

fn get_follows_a_message_through_its_states(site: &Site) {
    let queue = queue(site);
    let id = queue.send(message("x").key("k").after(SECOND)).unwrap();
    let look = || queue.get(id).unwrap().map(|found| (found.state(), found.attempts()));
    assert_eq!(look(), Some((MessageState::Delayed, 0)));
    site.clock.advance(SECOND);
    assert_eq!(look(), Some((MessageState::Ready, 0)));
    let delivery = take(&queue);
    assert_eq!(look(), Some((MessageState::Leased, 1)));
    delivery.with_error("busy").retry_after(HOUR).unwrap();
    assert_eq!(look(), Some((MessageState::Delayed, 1)));

    let found = queue.get_key("k").unwrap().unwrap();
    assert_eq!((found.id(), found.key(), found.last_error()), (id, Some("k"), Some("busy")));
    assert_eq!(found.payload().unwrap(), "x");
    assert_eq!(found.due(), site.now() + HOUR);
    queue.cancel(id).unwrap();
    assert_eq!(look(), None);
}

fn list_pages_through_what_waits_in_the_order_of_delivery(site: &Site) {
    let queue = queue(site);
    queue.send(message("leased")).unwrap();
    let _leased = take(&queue);
    let (start, hours) = (site.now() - HOUR, |n: u32| n * 7 % 3 * 2);
    let sent = queue.send_batch((0..2100).map(|n| message(n).at(start + hours(n) * HOUR)));
    let mut expected: Vec<_> = (0..).map(hours).zip(sent.into_iter().map(Result::unwrap)).collect();
    expected.sort();

    let (mut listed, mut after) = (Vec::new(), None);
    for page_number in 1..=7 {
        let page = queue.list(after, 300).unwrap();
        listed.extend(page.items.iter().map(MessageInfo::id));
        assert_eq!(page.next.is_some(), page_number < 7);
        after = page.next;
        if page_number % 2 == 0 {
            // The cursor outlives the message that it points at.
            queue.cancel(*listed.last().unwrap()).unwrap();
        }
    }
    assert!(listed.into_iter().eq(expected.into_iter().map(|(_, id)| id)));
    assert_eq!(queue.list(None, 0).unwrap().items.len(), 1);
    assert_eq!(queue.list(None, usize::MAX).unwrap().items.len(), 1000);
}

fn purge_removes_only_what_waits(site: &Site) {
    let queue = queue(site);
    queue.send(message("dead")).and(queue.send(message("leased").key("leased"))).unwrap();
    take(&queue).reject().unwrap();
    let leased = take(&queue);
    let waiting = (0..2500).map(|n| message(n).key(n.to_string()).after(n % 2 * HOUR));
    assert!(queue.send_batch(waiting).iter().all(Result::is_ok));

    assert_eq!((queue.purge(), queue.purge()), (Ok(2500), Ok(0)));
    assert_eq!(counts(&queue), [0, 0, 1, 1]);
    queue.send(message("again").key("7")).unwrap();
    assert!(queue.send(message("again").key("leased")).is_err());
    leased.ack().unwrap();
}

fn large_payloads_are_all_listed_however_short_the_pages(site: &Site) {
    fn follow<I>(
        list: impl Fn(Option<Cursor>) -> Page<I>,
        id: fn(&I) -> MessageId,
    ) -> Vec<MessageId> {
        let pages = std::iter::successors(Some(list(None)), |page| {
            page.next.map(|after| list(Some(after)))
        });
        pages.flat_map(|page| page.items.iter().map(id).collect::<Vec<_>>()).collect()
    }

    let (queue, due) = (queue(site), site.now() - HOUR);
    let send = |_| queue.send(message("x".repeat(9 << 20)).at(due)).unwrap();
    let ids: Vec<_> = (0..5).map(send).collect();
    assert_eq!(follow(|after| queue.list(after, 1000).unwrap(), MessageInfo::id), ids);
    ids.iter().for_each(|_| take(&queue).reject().unwrap());
    assert_eq!(follow(|after| queue.list_dead(after, 1000).unwrap(), DeadLetter::id), ids);
}
