//! tickwheel, with its defaults.

use std::time::Duration;

use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Json, Message, Store};

use crate::probe::{self, Probe};
use crate::work::{Contender, HANDLERS, Work};

pub const NAME: &str = "tickwheel";
pub const BLOCKING: &str = "tickwheel, blocking";
pub const WITHOUT_PREFETCH: &str = "tickwheel, without prefetch";

pub const PREFETCH: usize = 2000;

pub type Queue = DelayQueue<Json<Probe>>;

pub fn connect(url: &str) -> Queue {
    Queue::builder(Wheel::global()).open(&Store::open(url).unwrap(), "q").unwrap()
}

pub struct Ours {
    producer: Queue,
    /// It has connections of its own, so that it learns of a message from the server.
    consumer: Queue,
    blocks: bool,
    prefetch: usize,
}

impl Ours {
    pub fn open(who: &str, url: &str, work: Work) -> Self {
        let prefetch = if work == Work::Drain && who != WITHOUT_PREFETCH { PREFETCH } else { 0 };
        Self { producer: connect(url), consumer: connect(url), blocks: who == BLOCKING, prefetch }
    }
}

impl Contender for Ours {
    async fn send(&self, probe: Probe, delay: Duration) {
        let message = Message::new(Json(probe)).after(delay);
        match self.blocks {
            true => self.producer.send(message),
            false => self.producer.send_async(message).await,
        }
        .unwrap();
    }

    async fn send_batch(&self, probes: Vec<Probe>, delay: Duration) {
        let messages =
            Vec::from_iter(probes.into_iter().map(|it| Message::new(Json(it)).after(delay)));
        assert!(self.producer.send_batch_async(messages).await.iter().all(Result::is_ok));
    }

    async fn consume(&self) {
        let consumer = self.consumer.consumer().concurrency(HANDLERS).prefetch(self.prefetch);
        tokio::spawn(consumer.run_async(|delivery| async move {
            probe::handle(delivery.payload().0.due);
            Ok(())
        }));
    }

    async fn unfinished(&self) -> usize {
        let stats = self.producer.stats_async().await.unwrap();
        (stats.delayed + stats.ready + stats.leased + stats.dead) as usize
    }
}
