//! The workloads, written once for all contenders. Connecting, filling and checking are not timed.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use testkit::postgres::Session;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use crate::probe::{self, Probe};

pub const HANDLERS: usize = 64;
pub const BATCH: usize = 1000;
const SENDERS: usize = 64;
/// No message with this delay falls due in a run.
const FAR: Duration = Duration::from_secs(600);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub trait Contender: Send + Sync + 'static {
    fn send(&self, probe: Probe, delay: Duration) -> impl Future<Output = ()> + Send;

    fn send_batch(&self, probes: Vec<Probe>, delay: Duration) -> impl Future<Output = ()> + Send;

    /// Starts `HANDLERS` of [`probe::handle`], which run until the process ends.
    async fn consume(&self);

    /// The messages in the store that are not completed.
    async fn unfinished(&self) -> usize;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    One,
    Many,
    Batches,
    Drain,
    Lateness,
    Series,
    Resend,
}

impl Work {
    pub const ALL: [Self; 7] = [
        Self::One,
        Self::Many,
        Self::Batches,
        Self::Drain,
        Self::Lateness,
        Self::Series,
        Self::Resend,
    ];

    fn row(self) -> (&'static str, usize, &'static str) {
        match self {
            Self::One => ("one", 1500, "One sender, µs"),
            Self::Many => ("many", 6400, "64 senders, µs"),
            Self::Batches => ("batches", 20_000, "Batches of 1,000, µs"),
            Self::Drain => ("drain", 50_000, "Drain with 64 handlers, µs"),
            Self::Lateness => ("lateness", 1000, "99th percentile of lateness, ms"),
            Self::Series => ("series", 100_000, "Series that fall due together, µs"),
            Self::Resend => ("resend", 20_000, "Resending dead letters, µs"),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn count(self) -> usize {
        self.row().1
    }

    pub fn title(self) -> &'static str {
        self.row().2
    }
}

pub async fn micros_each(count: usize, work: impl Future) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

/// Gives PostgreSQL the statistics that autovacuum would soon have gathered.
pub async fn analyze(url: &str) {
    if url.starts_with("postgres") {
        let url = url.to_owned();
        spawn_blocking(move || Session::open(&url).run("ANALYZE")).await.unwrap();
    }
}

pub async fn measure(contender: impl Contender, url: &str, work: Work, count: usize) -> f64 {
    let contender = Arc::new(contender);
    let (figure, sent) = match work {
        Work::One | Work::Many => {
            let senders = if work == Work::One { 1 } else { SENDERS };
            let warm_up = 4 * senders;
            send_singly(&contender, senders, warm_up).await;
            (micros_each(count, send_singly(&contender, senders, count)).await, warm_up + count)
        }
        Work::Batches => {
            fill(&contender, BATCH, FAR).await;
            (micros_each(count, fill(&contender, count, FAR)).await, BATCH + count)
        }
        Work::Drain => (drain(&contender, url, count).await, count),
        Work::Lateness => (lateness(&*contender, count).await, count),
        Work::Series | Work::Resend => unreachable!("no rival has these"),
    };
    if matches!(work, Work::Drain | Work::Lateness) {
        while contender.unfinished().await > 0 {
            sleep(ms(20)).await;
        }
        assert_eq!(probe::handled(), sent, "messages handled");
    } else {
        assert_eq!(contender.unfinished().await, sent, "messages stored");
    }
    figure
}

/// The senders are spawned, which spares each reply a hop to the main thread.
async fn send_singly(contender: &Arc<impl Contender>, senders: usize, count: usize) {
    let send = |contender: Arc<_>| async move {
        for _ in 0..count / senders {
            Contender::send(&*contender, Probe::new(), FAR).await;
        }
    };
    JoinSet::from_iter((0..senders).map(|_| send(contender.clone()))).join_all().await;
}

async fn fill(contender: &Arc<impl Contender>, count: usize, delay: Duration) {
    let contender = contender.clone();
    let send = async move {
        for _ in 0..count / BATCH {
            contender.send_batch(vec![Probe::new(); BATCH], delay).await;
        }
    };
    tokio::spawn(send).await.unwrap();
}

/// From the start of the handlers to the last call of one.
async fn drain(contender: &Arc<impl Contender>, url: &str, count: usize) -> f64 {
    fill(contender, count, ms(1)).await;
    analyze(url).await;
    probe::expect(count);
    micros_each(count, async { (contender.consume().await, probe::all_handled().await) }).await
}

/// Messages are sent 2 ms apart, with delays of 50 to 500 ms.
async fn lateness(contender: &impl Contender, count: usize) -> f64 {
    probe::expect(count);
    contender.consume().await;
    // Time for River's election and the staggered start of its scheduler.
    sleep(ms(1000)).await;
    for n in 0..count as u64 {
        let delay = ms(50 + n * 37 % 450);
        contender.send(Probe::due_after(delay), delay).await;
        // This blocks only the main thread. Tokio's sleep would round up.
        thread::sleep(ms(2));
    }
    probe::all_handled().await;
    probe::lateness()
}
