//! What a message keeps when its queue is moved.

use testkit::{MILLI, counts, message, take};

use super::*;

testkit::on_every_store!(a_moved_message_expires_when_it_would_have);

fn a_moved_message_expires_when_it_would_have(site: &Site) {
    let store = site.store();
    let [source, target]: [Queue; 2] =
        ["source", "target"].map(|name| site.builder().open(&store, name).unwrap());
    for key in ["retried", "rescheduled"] {
        source.send(message(key).key(key).time_to_live(2 * HOUR)).unwrap();
        take(&source).retry_after(HOUR).unwrap();
    }
    source.reschedule_key("rescheduled", 3 * HOUR).unwrap();
    let bytes = |name| site.builder::<Vec<u8>>().open(&store, name).unwrap();
    bytes("source").move_to(&bytes("target"), Duration::ZERO, |_| {}).unwrap();

    for (wait, before, after) in
        [(2 * HOUR, [1, 1, 0, 0], [1, 0, 0, 1]), (3 * HOUR, [0, 1, 0, 1], [0, 0, 0, 2])]
    {
        site.clock.advance(wait - MILLI);
        assert_eq!(counts(&target), before);
        site.clock.advance(MILLI);
        assert_eq!(counts(&target), after);
    }
}
