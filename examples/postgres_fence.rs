//! Guards a PostgreSQL write with the fence, and shows a stale holder's write refused.
//!
//! A lease can run out while its holder is paused, and no check on the holder's side closes that
//! gap. So the row remembers the highest fence that it has seen, and refuses a lower one.
//!
//! `LEASEHOLD_URL=postgres://app@localhost/app cargo run --example postgres_fence`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leasehold::Fence;
use leasehold::postgres::interop::tokio_postgres::{self, Client, NoTls};

#[tokio::main]
async fn main() -> Result<()> {
    demo(&std::env::var("LEASEHOLD_URL").context("set LEASEHOLD_URL to a postgres:// URL")?).await
}

/// Stores the report unless a later holder has written. The check and the write are one statement.
async fn publish(database: &Client, fence: Fence, body: &str) -> Result<bool> {
    let update = "UPDATE report SET body = $2, fence = $1 WHERE fence <= $1";
    Ok(database.execute(update, &[&i64::try_from(fence)?, &body]).await? == 1)
}

pub(crate) async fn demo(url: &str) -> Result<()> {
    let locks = leasehold::connect(url).await?;
    let (database, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let setup = "CREATE TEMPORARY TABLE report AS SELECT '' AS body, 0::bigint AS fence";
    database.batch_execute(setup).await?;

    // Without renewal, the first holder is as good as paused.
    let lock = locks.lock("report");
    let stale = lock.clone().ttl(Duration::from_secs(1)).auto_renew(false).acquire().await?;
    ensure!(publish(&database, stale.fence(), "draft").await?);
    println!("fence {} wrote a draft, and its holder stalls", stale.fence());

    let current = lock.acquire().await?;
    ensure!(publish(&database, current.fence(), "final").await?);
    println!("fence {} took over, and wrote the final report", current.fence());

    ensure!(!publish(&database, stale.fence(), "late draft").await?, "a stale write got through");
    let body: String = database.query_one("SELECT body FROM report", &[]).await?.get(0);
    ensure!(body == "final");
    println!("fence {} woke up and was refused: the report is still {body:?}", stale.fence());

    current.release().await?;
    Ok(locks.close().await?)
}
