//! A shop whose messages commit with its orders, so that no crash can leave one without the other.
//! It runs on a SQLite file with no set-up, or on PostgreSQL. Any number of copies share the work.
//!
//! ```sh
//! SECONDS_TO_PAY=20 cargo run                 # or with DATABASE_URL=postgres://localhost/shop
//! curl -X POST localhost:3000/merchants/acme/orders/1
//! curl -X POST localhost:3000/orders/1/extension
//! curl -X POST localhost:3000/orders/1/payment
//! curl -X POST localhost:3000/baskets/7
//! curl localhost:3000/metrics
//! ```

mod routes;
mod shop;
mod work;

use std::env;
use std::error::Error;
use std::time::Duration;

use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use tickwheel::queue::Store;
use tickwheel_sqlx as _;
use tokio::net::TcpListener;

use crate::shop::Shop;

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

#[tokio::main]
async fn main() -> Result<()> {
    let setting = |name, usual: &str| env::var(name).unwrap_or_else(|_| usual.to_owned());
    let address = setting("DATABASE_URL", "shop.db");
    let time_to_pay = Duration::from_secs(setting("SECONDS_TO_PAY", "1800").parse()?);
    let metrics = PrometheusBuilder::new().install_recorder()?;

    let store = Store::builder().sqlite_in_app_file().open(&address)?;
    let shop = &*Box::leak(Box::new(Shop::open(&store, &address, time_to_pay).await?));
    let routes = routes::all(shop).route("/metrics", get(async move || metrics.render()));
    let listener = TcpListener::bind(setting("LISTEN", "127.0.0.1:3000")).await?;
    println!("listening on {}", listener.local_addr()?);

    let serve = async {
        let ctrl_c = async { drop(tokio::signal::ctrl_c().await) };
        axum::serve(listener, routes).with_graceful_shutdown(ctrl_c).await?;
        // The handlers that are running get this long to finish.
        store.stop(Duration::from_secs(10));
        Ok(())
    };
    tokio::try_join!(serve, work::all(shop)).map(drop)
}
