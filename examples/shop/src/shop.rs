//! The shop's tables and queues, and what a customer can do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::{Any, AnyPool, Transaction, query, query_scalar};
use tickwheel::Wheel;
use tickwheel::queue::{
    DelayQueue, Json, Limit, Message, Outcome, Payload, QueueBuilder, Recurrence, Store,
};

use crate::Result;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, merchant text NOT NULL, status text NOT NULL);
    CREATE TABLE IF NOT EXISTS receipts (order_id text NOT NULL)";

#[derive(Serialize, Deserialize)]
pub struct Callback {
    pub order: String,
    pub status: String,
}

pub struct Shop {
    pub database: AnyPool,
    pub timeouts: DelayQueue<String>,
    pub callbacks: DelayQueue<Json<Callback>>,
    pub receipts: DelayQueue<String>,
    pub reminders: DelayQueue<String>,
    pub reports: DelayQueue<String>,
    time_to_pay: Duration,
}

fn queue<T: Payload>() -> QueueBuilder<T> {
    DelayQueue::builder(Wheel::global()).history(7 * 24 * HOUR)
}

impl Shop {
    pub async fn open(store: &Store, address: &str, time_to_pay: Duration) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let file = format!("sqlite:{address}?mode=rwc");
        let database =
            AnyPool::connect(if address.contains("://") { address } else { &file }).await?;
        sqlx::raw_sql(TABLES).execute(&database).await?;

        let shop = Self {
            database,
            timeouts: queue().open(store, "timeouts")?,
            callbacks: queue().retry("15s 1m 10m 1h 6h".parse()?).open(store, "callbacks")?,
            receipts: queue().open(store, "receipts")?,
            reminders: queue().open(store, "reminders")?,
            reports: queue().open(store, "reports")?,
            time_to_pay,
        };
        // Both are stored, so every copy may say them, and they hold for all copies together.
        shop.callbacks.limit_groups(Limit::new().at_once(2).rate(5, SECOND))?;
        let nightly = Recurrence::cron("30 2 * * *".parse()?);
        shop.reports.recur_async("nightly", "sales".into(), nightly).await?;
        Ok(shop)
    }

    /// Returns whether the order is new.
    pub async fn place(&self, merchant: &str, order: &str) -> Result<bool> {
        let mut tx = self.database.begin().await?;
        let insert = query("INSERT INTO orders VALUES ($1, $2, 'unpaid') ON CONFLICT DO NOTHING");
        if insert.bind(order).bind(merchant).execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let timeout = Message::new(order.to_owned()).key(order).after(self.time_to_pay);
        self.timeouts.within(&mut tx).send_async(timeout).await?;
        self.tell(&mut tx, merchant, order, "unpaid").await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Starts the time to pay afresh, unless it is too late.
    pub async fn extend(&self, order: &str) -> Result<bool> {
        Ok(self.timeouts.reschedule_key_async(order, self.time_to_pay).await? == Outcome::Done)
    }

    /// Returns whether the order was still unpaid.
    pub async fn pay(&self, order: &str) -> Result<bool> {
        let mut tx = self.database.begin().await?;
        if !self.close(&mut tx, order, "paid").await? {
            return Ok(false);
        }
        // If the timeout is in flight already, its handler will find the order paid.
        self.timeouts.within(&mut tx).cancel_key_async(order).await?;
        self.receipts.within(&mut tx).send_async(Message::new(order.to_owned())).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// There is one reminder, an hour after a basket's last change.
    pub async fn change_basket(&self, basket: &str) -> Result<()> {
        let reminder = Message::new(basket.to_owned()).key(basket).after(HOUR);
        self.reminders.debounce_async(reminder).await?;
        Ok(())
    }

    /// Gives an unpaid order its last status. Returns whether there was such an order.
    pub async fn close(
        &self,
        tx: &mut Transaction<'_, Any>,
        order: &str,
        status: &str,
    ) -> Result<bool> {
        let update =
            "UPDATE orders SET status = $1 WHERE id = $2 AND status = 'unpaid' RETURNING merchant";
        let merchant: Option<String> =
            query_scalar(update).bind(status).bind(order).fetch_optional(&mut **tx).await?;
        let Some(merchant) = merchant else { return Ok(false) };
        self.tell(tx, &merchant, order, status).await.map(|()| true)
    }

    /// A merchant hears of an order's changes in order, and one that is slow delays no other.
    async fn tell(
        &self,
        tx: &mut Transaction<'_, Any>,
        merchant: &str,
        order: &str,
        status: &str,
    ) -> Result<()> {
        let callback = Json(Callback { order: order.into(), status: status.into() });
        let message = Message::new(callback).group(merchant).chain(order);
        self.callbacks.within(tx).send_async(message).await?;
        Ok(())
    }
}
