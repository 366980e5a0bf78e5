//! A million orders, each with a payment window. Most are paid in time; the wheel expires the rest.
//!
//! `cargo run --release --example order_timeouts -- [ORDERS] [WINDOW]`, such as `-- 200,000 1.5s`.

use std::collections::VecDeque;
use std::error::Error;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use tickwheel::{Backoff, Repeat, ScheduleError, TaskHandle, Wheel};

const SHOPS: u64 = 4;
const MAX_ORDERS: u64 = 50_000_000;
const MAX_WINDOW: Duration = Duration::from_secs(24 * 3_600);
const USAGE: &str = "usage: order_timeouts [ORDERS] [WINDOW], such as `order_timeouts 200000 1.5s`";

static PLACED: AtomicU64 = AtomicU64::new(0);
static PAID: AtomicU64 = AtomicU64::new(0);
static EXPIRED: AtomicU64 = AtomicU64::new(0);

fn main() -> ExitCode {
    let args: Vec<_> =
        env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let result = match &args[..] {
        [help] if help == "--help" || help == "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        args => parse(args).and_then(|(orders, window)| run(orders, window)),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}\n{USAGE}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(orders: u64, window: Duration) -> Result<(), Box<dyn Error>> {
    println!(
        "{orders} orders from {SHOPS} threads, each with {:?} to {window:?} to pay",
        window / 2
    );
    let (wheel, start) = (Wheel::new(), Instant::now());
    let progress = wheel.repeat(Repeat::fixed_rate(Duration::from_millis(500)), move |_| {
        let [placed, paid, expired] = counts();
        println!(
            "{:5.1} s  placed {placed:>8}  paid {paid:>8}  expired {expired:>8}",
            start.elapsed().as_secs_f64()
        );
    })?;

    let (report, reports) = mpsc::channel();
    thread::scope(|scope| {
        let open = |number| {
            let (wheel, report) = (&wheel, report.clone());
            scope.spawn(move || shop(wheel, (orders + number) / SHOPS, window, &report))
        };
        let shops: Vec<_> = (0..SHOPS).map(open).collect();
        shops.into_iter().try_for_each(|shop| shop.join().expect("a shop does not panic"))
    })?;
    // Each pending expiry holds a sender, so the channel ends when the last order is settled.
    drop(report);
    let mut lateness: Vec<Duration> = reports.iter().collect();
    progress.cancel();
    wheel.shutdown();

    let [placed, paid, expired] = counts();
    println!("\n{placed} placed = {paid} paid + {expired} expired");
    if placed != orders || placed != paid + expired {
        return Err("the totals do not add up".into());
    }
    lateness.sort();
    if let Some(worst) = lateness.last() {
        let [p50, p99, p999] =
            [500, 990, 999].map(|per_mille| lateness[lateness.len() * per_mille / 1_000]);
        println!(
            "lateness of expiry: p50 {p50:.2?}, p99 {p99:.2?}, p99.9 {p999:.2?}, worst {worst:.2?}"
        );
    }
    Ok(())
}

/// Places orders. Nine customers in ten pay, a quarter of the window later.
fn shop(
    wheel: &Wheel,
    orders: u64,
    window: Duration,
    report: &mpsc::Sender<Duration>,
) -> Result<(), ScheduleError> {
    let mut payments = VecDeque::new();
    for _ in 0..orders {
        let (now, report) = (wheel.now(), report.clone());
        let own_window = window.mul_f64(0.5 + fastrand::f64() / 2.0);
        let expiry = wheel.schedule(own_window, move || {
            EXPIRED.fetch_add(1, Relaxed);
            _ = report.send((now + own_window).elapsed());
        })?;
        PLACED.fetch_add(1, Relaxed);
        if fastrand::u8(..10) > 0 {
            payments.push_back((now + window / 4, expiry));
        }
        while payments.front().is_some_and(|(at, _)| *at <= now) {
            payments.pop_front().into_iter().for_each(pay);
        }
    }
    payments.into_iter().for_each(pay);
    Ok(())
}

fn pay((at, expiry): (Instant, TaskHandle)) {
    thread::sleep(at.saturating_duration_since(Instant::now()));
    // `cancel` settles the race: if it fails, the order has expired and the payment came too late.
    if expiry.cancel() {
        PAID.fetch_add(1, Relaxed);
    }
}

fn counts() -> [u64; 3] {
    [&PLACED, &PAID, &EXPIRED].map(|count| count.load(Relaxed))
}

fn parse(args: &[String]) -> Result<(u64, Duration), Box<dyn Error>> {
    let arg = |index: usize, default| args.get(index).map_or(default, |arg| arg.trim());
    let (orders, window) = (arg(0, "1000000"), arg(1, "4s"));
    if args.len() > 2 {
        return Err("too many arguments".into());
    }
    let count =
        orders.replace([',', '_', ' '], "").parse().ok().filter(|count| *count <= MAX_ORDERS);
    let count =
        count.ok_or(format!("ORDERS is `{orders}`, not a whole number up to {MAX_ORDERS}"))?;
    // A bare number is seconds. A ladder of one step is a duration.
    let text = if window.parse::<f64>().is_ok() { format!("{window}s") } else { window.to_owned() };
    let length = text.parse::<Backoff>().ok().filter(|ladder| ladder.attempts() == 2);
    let length =
        length.and_then(|ladder| ladder.delay_after(1)).filter(|length| *length <= MAX_WINDOW);
    Ok((
        count,
        length
            .ok_or(format!("WINDOW is `{window}`, not a time up to a day, such as 4s or 500ms"))?,
    ))
}
