//! What to do when the store is down. The client never falls back by itself, because the right
//! answer depends on what the lock is for.
//!
//! `cargo run --example degrade` uses memory. Set `LEASEHOLD_URL` for another store.

use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::memory::FakeBackend;
use leasehold::{Error, ErrorKind, Locks, Outcome};

/// This lock only saves effort: rebuilding twice is harmless, so an outage is no reason to stop.
async fn rebuild_cache(locks: &Locks) -> Result<&'static str, Error> {
    match locks.lock("cache").try_run(async |_lease| rebuild().await).await {
        Ok(Outcome::Ran(())) => Ok("rebuilt"),
        Ok(Outcome::Skipped) => Ok("left to another replica"),
        // `try_run` gives `Unavailable` only before the work starts.
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            rebuild().await;
            Ok("rebuilt without the lock")
        }
        // A wrong password or a bad name is a mistake to fix, and degrading would hide it.
        Err(error) => Err(error),
    }
}

/// This lock keeps the books right: paying twice does harm, so without it the work must wait.
async fn pay_salaries(locks: &Locks) -> Result<&'static str, Error> {
    let lock = locks.lock("payroll").wait(Duration::from_secs(2));
    match lock.run(async |_lease| "paid").await {
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Busy) => {
            println!("{error}");
            Ok("put off")
        }
        result => result,
    }
}

async fn rebuild() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("LEASEHOLD_URL").unwrap_or("memory://".into());
    demo(leasehold::connect(&url).await?).await
}

pub(crate) async fn demo(locks: Locks) -> Result<()> {
    let (cache, salaries) = both(&locks).await?;
    println!("on your store: the cache is {cache}, and salaries are {salaries}");

    let broken = FakeBackend::new();
    broken.start_outage();
    let (cache, salaries) = both(&broken.locks()).await?;
    println!("on a store that is down: the cache is {cache}, and salaries are {salaries}");
    ensure!((cache, salaries) == ("rebuilt without the lock", "put off"));
    Ok(locks.close().await?)
}

pub(crate) async fn both(locks: &Locks) -> Result<(&'static str, &'static str), Error> {
    Ok((rebuild_cache(locks).await?, pay_salaries(locks).await?))
}
