//! bullmq-official, which removes completed jobs and otherwise has its defaults.
//!
//! It has no poll, prefetch or batched completion to set, and multiplexes one connection.

use std::mem;
use std::time::Duration;

use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::worker::CancellationToken;
use bullmq::{BulkJob, Job, JobOptions, Queue, QueueOptions, Worker, WorkerOptions};
use riverqueue::serde_json::Value;

use crate::probe::{self, Probe};
use crate::work::{Contender, HANDLERS};

pub const NAME: &str = "bullmq-official";

pub struct BullMq {
    queue: Queue,
    redis: RedisConnectionOptions,
}

impl BullMq {
    pub async fn open(url: &str) -> Self {
        let redis = RedisConnectionOptions::new().url(url);
        let jobs = JobOptions::new().remove_on_complete(RemoveOnFinish::Bool(true));
        let options = QueueOptions::new().connection(redis.clone()).default_job_options(jobs);
        Self { queue: Queue::with_options("q", options).await.unwrap(), redis }
    }
}

impl Contender for BullMq {
    async fn send(&self, probe: Probe, delay: Duration) {
        self.queue.add("j", probe).delay(delay).await.unwrap();
    }

    async fn send_batch(&self, probes: Vec<Probe>, delay: Duration) {
        let jobs = probes.into_iter().map(|probe| BulkJob::new("j", probe).delay(delay)).collect();
        self.queue.add_bulk(jobs).await.unwrap();
    }

    async fn consume(&self) {
        let options = WorkerOptions::new().connection(self.redis.clone()).concurrency(HANDLERS);
        let handler = |job: Job, _: CancellationToken| async move {
            probe::handle(job.data()["due"].as_u64().unwrap());
            Ok::<_, bullmq::Error>(Value::Null)
        };
        mem::forget(Worker::with_options(self.queue.name(), handler, options).await.unwrap());
    }

    async fn unfinished(&self) -> usize {
        let n = self.queue.get_job_counts().await.unwrap();
        assert_eq!(n.completed, 0, "completed jobs were kept");
        (n.waiting + n.active + n.delayed + n.prioritized + n.failed + n.paused) as usize
    }
}
