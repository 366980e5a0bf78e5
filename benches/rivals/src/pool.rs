//! The connections of a rival on PostgreSQL.

use riverqueue::sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use riverqueue::sqlx::{self, PgPool};

pub const SCHEMA: &str = "rival";

/// 16 connections, opened beforehand, and without SQLx's default ping before each use.
pub async fn open(url: &str) -> PgPool {
    let options = url.parse::<PgConnectOptions>().unwrap().options([("search_path", SCHEMA)]);
    let pool = PgPoolOptions::new().min_connections(16).max_connections(16);
    let pool = pool.test_before_acquire(false).connect_with(options).await.unwrap();
    sqlx::query("CREATE SCHEMA rival").execute(&pool).await.unwrap();
    pool
}

pub async fn count(pool: &PgPool, query: &'static str) -> usize {
    sqlx::query_scalar::<_, i64>(query).fetch_one(pool).await.unwrap() as usize
}
