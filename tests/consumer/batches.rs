//! Many series that end together, and many dead letters that are resent.

use futures_lite::future::block_on;
use tickwheel::queue::Recurrence;

use super::*;

testkit::on_every_store! {
    series_that_end_together_each_get_their_own_slot
    a_batch_of_resends_has_a_result_for_each
}

fn series_that_end_together_each_get_their_own_slot(site: &Site) {
    for way in ["ack_batch", "ack_batch_async", "consumer"] {
        let (queues, start) = ([(); 2].map(|()| queue_of(site, &[])), site.now());
        // Neighbours share a schedule, but not all of them a slot.
        let first_and_period = |n: u32| ((1 + n / 20) * SECOND, (1 + n % 2) * HOUR);
        for n in 0..60 {
            let (first, period) = first_and_period(n);
            let recurrence = Recurrence::every(period).first_after(SECOND);
            site.clock.jump((start + first - SECOND).duration_since(site.now()).unwrap());
            queues[n as usize % 3 / 2].recur(n.to_string(), n.to_string(), recurrence).unwrap();
        }
        site.clock.jump(SECOND);
        let all = || Vec::from_iter(queues.iter().flat_map(|it| it.recv_batch(60).unwrap()));
        let results = match way {
            "ack_batch" => queues[0].ack_batch(all()),
            "ack_batch_async" => block_on(queues[0].ack_batch_async(all())),
            _ => Vec::from_iter(
                queues.iter().map(|it| it.consumer().prefetch(50).until_idle().run(|_| Ok(()))),
            ),
        };
        assert!(results.iter().all(Result::is_ok));
        // One that was left unplanned would count as ready.
        assert_eq!(queues.each_ref().map(counts), [[40, 0, 0, 0], [20, 0, 0, 0]], "{way}");
        for info in queues.iter().flat_map(|it| it.list(None, 60).unwrap().items) {
            let (first, period) = first_and_period(info.key().unwrap().parse().unwrap());
            assert_eq!(info.slot(), Some(start + first + period));
        }
    }
}

fn a_batch_of_resends_has_a_result_for_each(site: &Site) {
    let queue = queue_of(site, &["a", "taken", "b"]);
    let [a, taken, b] = [(); 3].map(|()| {
        let delivery = take(&queue);
        (delivery.id(), delivery.reject().unwrap()).0
    });
    let holder = queue.send(message("holder").key("taken")).unwrap();
    let results = queue.resend_batch([a, taken, a, b]);
    let id_of = |key| Ok(Some(queue.get_key(key).unwrap().unwrap().id()));
    assert_eq!(results, [id_of("a"), Err(QueueError::Duplicate(holder)), Ok(None), id_of("b")]);

    queue.cancel(holder).unwrap();
    let results = block_on(queue.resend_batch_async(std::iter::repeat_n(a, 1000).chain([taken])));
    assert_eq!((&results[999..], counts(&queue)), (&[Ok(None), id_of("taken")][..], [0, 3, 0, 0]));
    queue.close();
    assert_eq!(queue.resend_batch([a, b]), [Err(QueueError::Closed), Err(QueueError::Closed)]);
}
