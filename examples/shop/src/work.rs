//! What the shop does when a message falls due. Where a real one would call or write to someone, it prints.

use std::sync::Arc;

use sqlx::{query, query_scalar};
use tickwheel::queue::{Delivery, Failure, Json};

use crate::Result;
use crate::shop::{Callback, Shop};

type Handled = Result<(), Failure>;

/// Runs until the store is stopped.
pub async fn all(shop: &Shop) -> Result<()> {
    tokio::try_join!(
        shop.timeouts.consumer().concurrency(4).run_async(|timeout| expire(shop, timeout)),
        shop.receipts.consumer().concurrency(4).run_async(|paid| write_receipt(shop, paid)),
        shop.callbacks.consumer().concurrency(64).run_async(call_back),
        shop.reminders.consumer().run_async(remind),
        shop.reports.consumer().run_async(|_| report(shop)),
    )?;
    Ok(())
}

async fn expire(shop: &Shop, timeout: Arc<Delivery<String>>) -> Handled {
    let mut tx = shop.database.begin().await?;
    shop.close(&mut tx, timeout.payload(), "expired").await?;
    Ok(tx.commit().await?)
}

/// The row and the acknowledgement commit together, so an order gets exactly one receipt.
async fn write_receipt(shop: &Shop, paid: Arc<Delivery<String>>) -> Handled {
    let mut tx = shop.database.begin().await?;
    query("INSERT INTO receipts VALUES ($1)").bind(paid.payload()).execute(&mut *tx).await?;
    paid.within(&mut tx).ack_async().await?;
    tx.commit().await?;
    println!("receipt for order {}", paid.payload());
    Ok(())
}

async fn call_back(callback: Arc<Delivery<Json<Callback>>>) -> Handled {
    let Json(Callback { order, status }) = callback.payload();
    println!("to {}: order {order} is {status}", callback.group().unwrap_or_default());
    Ok(())
}

async fn remind(reminder: Arc<Delivery<String>>) -> Handled {
    println!("basket {} is waiting for you", reminder.payload());
    Ok(())
}

async fn report(shop: &Shop) -> Handled {
    let sales: i64 =
        query_scalar("SELECT count(*) FROM receipts").fetch_one(&shop.database).await?;
    println!("sales so far: {sales}");
    Ok(())
}
