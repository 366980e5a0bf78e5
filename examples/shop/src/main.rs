//! A shop whose unpaid orders expire. An order and its timeout commit together, so no crash can leave
//! one without the other. Run as many copies as you like.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/shop SECONDS_TO_PAY=10 cargo run
//! curl -X POST localhost:3000/orders             # 1
//! curl -X POST localhost:3000/orders/1/payment   # paid, or after 10 s: expired
//! curl localhost:3000/orders/1
//! ```

use std::env;
use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use sqlx::{PgPool, query, query_scalar};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Failure};
use tokio::net::TcpListener;

const TIMEOUTS: &str = "order-timeouts";

#[derive(Clone)]
struct Shop {
    database: PgPool,
    time_to_pay: Duration,
}

async fn place_order(State(shop): State<Shop>) -> Result<(StatusCode, String), Problem> {
    let mut transaction = shop.database.begin().await?;
    let id: i64 = query_scalar("INSERT INTO orders DEFAULT VALUES RETURNING id")
        .fetch_one(&mut *transaction)
        .await?;
    query("SELECT tickwheel.send($1, $2, $3, $4)")
        .bind(TIMEOUTS)
        .bind(id.to_string().into_bytes())
        .bind(shop.time_to_pay)
        .bind(format!("order-{id}"))
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok((StatusCode::CREATED, id.to_string()))
}

async fn pay(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
) -> Result<(StatusCode, String), Problem> {
    let mut transaction = shop.database.begin().await?;
    query("UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'")
        .bind(id)
        .execute(&mut *transaction)
        .await?;
    // If the timeout is in flight already, `expire` will find the order paid.
    query("SELECT tickwheel.cancel_key($1, $2)")
        .bind(TIMEOUTS)
        .bind(format!("order-{id}"))
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;

    let status = show(State(shop), Path(id)).await?;
    Ok((if status == "paid" { StatusCode::OK } else { StatusCode::CONFLICT }, status))
}

async fn show(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<String, Problem> {
    let status = query_scalar("SELECT status FROM orders WHERE id = $1").bind(id);
    Ok(status.fetch_one(&shop.database).await?)
}

/// A message can come twice, so this must do no harm the second time.
async fn expire(database: PgPool, id: String) -> Result<(), Failure> {
    query("UPDATE orders SET status = 'expired' WHERE id = $1 AND status = 'unpaid'")
        .bind(id.parse::<i64>().map_err(Failure::reject)?)
        .execute(&database)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to postgres://...")?;
    let seconds = env::var("SECONDS_TO_PAY").map_or(Ok(1800), |text| text.parse())?;
    let shop =
        Shop { database: PgPool::connect(&url).await?, time_to_pay: Duration::from_secs(seconds) };
    query("CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, status text NOT NULL DEFAULT 'unpaid')")
        .execute(&shop.database)
        .await?;

    // This also creates the schema `tickwheel`, the first time.
    let timeouts: DelayQueue<String> =
        DelayQueue::builder(Wheel::global()).connect_postgres(&url, TIMEOUTS)?;
    let (consumer, database) = (timeouts.consumer().concurrency(8), shop.database.clone());
    let expiring =
        consumer.run_async(move |timeout| expire(database.clone(), timeout.payload().clone()));
    let expiring = tokio::spawn(expiring);

    let routes = Router::new()
        .route("/orders", post(place_order))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/payment", post(pay));
    let listener = TcpListener::bind(env::var("LISTEN").unwrap_or("127.0.0.1:3000".into())).await?;
    println!("listening on {}", listener.local_addr()?);
    let ctrl_c = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, routes.with_state(shop)).with_graceful_shutdown(ctrl_c).await?;

    consumer.stop(Duration::from_secs(10));
    Ok(expiring.await??)
}

struct Problem(sqlx::Error);

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        if matches!(self.0, sqlx::Error::RowNotFound) {
            return (StatusCode::NOT_FOUND, "no such order").into_response();
        }
        eprintln!("{}", self.0);
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}
