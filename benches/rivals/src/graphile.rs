//! graphile_worker, with the settings of its own `benches/perf_test.rs`: a local queue of 5,000, and
//! completion batched over 5 ms.
//!
//! They stay on when lateness is measured, since without a local queue each send makes all 64 handlers
//! query. It listens for notifications, polls every 200 ms in place of 1 s, and deletes finished jobs.

use std::sync::Arc;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use riverqueue::sqlx::PgPool;

use crate::pool;
use crate::probe::{self, Probe};
use crate::work::{Contender, HANDLERS, ms};

pub const NAME: &str = "graphile_worker";

impl TaskHandler for Probe {
    const IDENTIFIER: &'static str = "probe";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        probe::handle(self.due);
        Ok::<(), String>(())
    }
}

pub struct Graphile {
    utils: WorkerUtils,
    worker: Arc<Worker>,
    pool: PgPool,
}

impl Graphile {
    pub async fn open(url: &str) -> Self {
        let pool = pool::open(url).await;
        let options = WorkerOptions::default()
            .pg_pool(pool.clone())
            .schema(pool::SCHEMA)
            .concurrency(HANDLERS)
            .poll_interval(ms(200))
            .listen_os_shutdown_signals(false)
            .complete_job_batch_delay(ms(5))
            .fail_job_batch_delay(ms(5))
            .local_queue(LocalQueueConfig::default().with_size(5000))
            .define_job::<Probe>();
        let worker = options.init().await.unwrap();
        Self { utils: worker.create_utils(), worker: Arc::new(worker), pool }
    }
}

fn after(delay: Duration) -> JobSpec {
    JobSpec { run_at: Some(chrono::Utc::now() + delay), ..JobSpec::default() }
}

impl Contender for Graphile {
    async fn send(&self, probe: Probe, delay: Duration) {
        self.utils.add_job(probe, after(delay)).await.unwrap();
    }

    async fn send_batch(&self, probes: Vec<Probe>, delay: Duration) {
        let spec = after(delay);
        let jobs = Vec::from_iter(probes.into_iter().map(|probe| (probe, &spec)));
        self.utils.add_jobs(&jobs).await.unwrap();
    }

    async fn consume(&self) {
        let worker = self.worker.clone();
        tokio::spawn(async move { worker.run().await.unwrap() });
    }

    async fn unfinished(&self) -> usize {
        pool::count(&self.pool, "SELECT count(*) FROM _private_jobs").await
    }
}
