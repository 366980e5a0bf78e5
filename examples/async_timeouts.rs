//! A timeout on each of 100,000 concurrent requests. tokio runs them, with its own timer off.

use std::error::Error;
use std::time::Duration;

use tickwheel::Wheel;
use tokio::task::JoinSet;

const LIMIT: Duration = Duration::from_millis(200);

/// A backend that answers within 50 ms, but hangs on one request in twenty.
async fn call_backend(wheel: &Wheel, request: u64) -> u64 {
    let millis = if request % 20 == 0 { 60_000 } else { request % 50 };
    wheel.sleep(Duration::from_millis(millis)).await;
    request
}

fn main() -> Result<(), Box<dyn Error>> {
    let wheel = Wheel::new();
    let answers = tokio::runtime::Builder::new_multi_thread().build()?.block_on(async {
        let mut requests = JoinSet::new();
        for request in 0..100_000 {
            let wheel = wheel.clone();
            requests
                .spawn(async move { wheel.timeout(LIMIT, call_backend(&wheel, request)).await });
        }
        requests.join_all().await
    });
    let timed_out = answers.iter().filter(|answer| answer.is_err()).count();
    println!("{} answered, {timed_out} timed out after {LIMIT:?}", answers.len() - timed_out);
    println!("{} timers left in the wheel", wheel.stats().sleeping);
    Ok(())
}
