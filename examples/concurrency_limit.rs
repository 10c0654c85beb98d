//! At most three jobs use a scarce resource at once, across every process that shares the store.
//!
//! `cargo run --example concurrency_limit` uses memory. Set `LEASEHOLD_URL` for another store. One
//! that has no counted holds, such as Redlock, answers `Unsupported`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::Locks;
use tokio::task::JoinSet;

const GPUS: u32 = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("LEASEHOLD_URL").unwrap_or("memory://".into());
    demo(leasehold::connect(&url).await?).await
}

pub(crate) async fn demo(locks: Locks) -> Result<()> {
    // Each holder has its own lease, so a job that crashes frees its slot and no other.
    let gpu = locks.lock("gpu").max_holders(GPUS);
    let (running, mut jobs) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
    for job in 0..10 {
        let running = running.clone();
        jobs.spawn(gpu.run(async move |_lease| {
            let together = running.fetch_add(1, SeqCst) + 1;
            println!("job {job} starts, and {together} are running");
            tokio::time::sleep(Duration::from_millis(100)).await;
            running.fetch_sub(1, SeqCst);
            together
        }));
    }
    let mut most = 0;
    for together in jobs.join_all().await {
        most = most.max(together?);
    }
    ensure!(most <= GPUS, "{most} jobs ran at once");
    println!("ten jobs ran, at most {most} at once");
    Ok(locks.close().await?)
}
