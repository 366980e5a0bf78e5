//! riverqueue, set to be as quick as it allows.
//!
//! | Setting | Here | Default | Why |
//! |---|---|---|---|
//! | Fetch cooldown | 1 ms, its least | 100 ms | The default caps 64 handlers at 640 jobs a second |
//! | Poll | 20 ms in the drain, else 200 ms | 1 s | `riverqueue bench` drains with 20 ms |
//! | Scheduler | 200 ms | 5 s | A delayed job waits for it |
//!
//! The scheduler moves 10,000 jobs at a time, with a random pause of up to 1 s between, so the drain
//! varies. Completion is always batched. There is no prefetch, and finished rows stay for a cleaner.

use std::time::Duration;

use riverqueue::jiff::Timestamp;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::sqlx::PgPool;
use riverqueue::{
    BoxError, Client, InsertOpts, Job, MaintenanceConfig, QueueConfig, WorkContext, WorkOutcome,
    Workers,
};

use crate::pool;
use crate::probe::{self, Probe};
use crate::work::{Contender, HANDLERS, Work, ms};

pub const NAME: &str = "riverqueue";

pub struct River {
    client: Client,
    pool: PgPool,
}

impl River {
    pub async fn open(url: &str, work: Work) -> Self {
        let pool = pool::open(url).await;
        PostgresMigrator::new(pool.clone()).migrate_up().await.unwrap();
        let mut workers = Workers::new();
        let handler = |_: WorkContext, job: Job<Probe>| async move {
            probe::handle(job.args.due);
            Ok::<_, BoxError>(WorkOutcome::Complete)
        };
        workers.add_fn(handler).unwrap();
        let poll = ms(if work == Work::Drain { 20 } else { 200 });
        let client = Client::builder(pool.clone())
            .workers(workers)
            .queue("default", QueueConfig::new(HANDLERS).with_fetch_poll_interval(poll))
            .fetch_cooldown(ms(1))
            .maintenance(MaintenanceConfig::default().with_scheduler_interval(ms(200)));
        Self { client: client.build().unwrap(), pool }
    }
}

fn after(delay: Duration) -> InsertOpts {
    InsertOpts::default().with_scheduled_at(Timestamp::now() + delay)
}

impl Contender for River {
    async fn send(&self, probe: Probe, delay: Duration) {
        self.client.insert(probe).opts(after(delay)).await.unwrap();
    }

    async fn send_batch(&self, probes: Vec<Probe>, delay: Duration) {
        let options = after(delay);
        let jobs = Vec::from_iter(probes.into_iter().map(|probe| (probe, options.clone())));
        self.client.insert_many::<Probe, _>(jobs).await.unwrap();
    }

    async fn consume(&self) {
        let mut run = self.client.start().unwrap();
        run.wait_ready().await.unwrap();
        run.detach();
    }

    async fn unfinished(&self) -> usize {
        pool::count(&self.pool, "SELECT count(*) FROM river_job WHERE state <> 'completed'").await
    }
}
