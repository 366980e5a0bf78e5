//! Async forms, and the traits that no signature shows.

use std::error::Error;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use futures_lite::future::block_on;
use testkit::{counts, drain, message, take};
use tickwheel::queue::{
    Consumer, Failure, Interruption, ParseCursorError, QueueError, Recurrence, Undecodable,
};
use tickwheel::{DelayMap, Interval, Wheel};

use super::*;

testkit::on_every_store! {
    async_code_resends_and_removes_dead_letters
}

fn async_code_resends_and_removes_dead_letters(site: &Site) {
    let queue = queue(site);
    let [again, gone] = ["again", "gone"].map(|text| {
        let id = queue.send(message(text)).unwrap();
        take(&queue).reject().unwrap();
        id
    });
    assert_eq!(block_on(queue.remove_dead_async(gone)), Ok(true));
    assert_eq!(block_on(queue.remove_dead_async(gone)), Ok(false));
    assert_eq!(block_on(queue.resend_dead_async(gone)), Ok(None));
    assert!(block_on(queue.resend_dead_async(again)).unwrap() > Some(gone));
    assert_eq!(drain(&queue), ["again"]);
    assert_eq!(counts(&queue), [0; 4]);
    queue.close();
    assert_eq!(block_on(queue.resend_dead_async(again)), Err(QueueError::Closed));
}

/// A private field or a local of an async function could take these traits away unnoticed.
#[test]
fn types_and_futures_cross_threads() {
    fn shared<T: Send + Sync + Unpin + Debug + 'static>() {}
    fn value<T: Clone + Send + Sync + Debug + 'static>() {}
    fn error<E: Error + Clone + Eq + Send + Sync + 'static>() {}
    fn unwinds<T: UnwindSafe + RefUnwindSafe>() {}
    fn sendable(_: impl Future + Send) {}

    shared::<(DelayMap<String, String>, Interval)>();
    value::<(Consumer<String>, Failure, Recurrence, Undecodable)>();
    unwinds::<Builder>();
    error::<Interruption>();
    error::<ParseCursorError>();
    #[cfg(feature = "cron")]
    value::<(tickwheel::Cron, tickwheel::CronError)>();

    let (wheel, site) = (Wheel::global(), Site::memory());
    sendable(wheel.delay_map::<String, String>().expired());
    sendable(wheel.retry_async(Backoff::rocketmq(), |_| async { Err::<(), _>("refused") }));

    let queue = queue(&site);
    let [id, _] = ["a", "b"].map(|text| queue.send(message(text)).unwrap());
    sendable(take(&queue).release_async());
    sendable(take(&queue).postpone_async(HOUR));
    sendable(queue.revoke_async(id));
    sendable(queue.revoke_key_async("key"));
    sendable(queue.resend_dead_async(id));
    sendable(queue.remove_dead_async(id));
    sendable(queue.recur_async("key", String::new(), Recurrence::every(HOUR)));
    sendable(queue.consumer().run_async(|_| async { Ok(()) }));
}
