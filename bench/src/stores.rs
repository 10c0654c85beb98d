//! The stores beside each other, so that users can choose.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use test_servers::{Cluster, Postgres, Redis};

use crate::contender::Client;
use crate::report::{Report, Target, number};
use crate::rounds::{Plan, Series};
use crate::workload::{self, together};

pub(crate) async fn memory(plan: Plan, report: &mut Report) -> Result<()> {
    const BETWEEN_LOOKS: u32 = 1000;
    let turn = async |&ours: &bool, time: Duration| {
        let task = async move {
            let (locks, mutex) =
                (leasehold::connect("memory://").await?, tokio::sync::Mutex::new(()));
            let (started, mut count) = (Instant::now(), 0);
            while started.elapsed() < time {
                for _ in 0..BETWEEN_LOOKS {
                    match ours {
                        true => locks.lock("task").acquire().await?.release().await?,
                        false => drop(black_box(mutex.lock().await)),
                    }
                }
                count += BETWEEN_LOOKS;
            }
            Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(count))
        };
        Ok(together([task]).await?[0])
    };
    let samples = plan.run(&[true, false], turn).await?;
    let [ours, mutex] = [0, 1].map(|index| Series::of(&samples[index], |micros| *micros));
    report.figure("Memory, one task: µs per cycle", ours.median(), None, Target::AtMost(3.0));
    report.figure("Memory: times a tokio mutex", ours.over(&mutex).median(), None, Target::None);
    Ok(())
}

/// A store's clients: one for W1 and W2, and eight for W3. Advisory locks need one for each task.
struct Store {
    title: &'static str,
    alone: Vec<Client>,
    rivals: Vec<Client>,
}

impl Store {
    async fn leasehold(title: &'static str, url: String) -> Result<Self> {
        let rivals = try_join_all((0..8).map(|_| Client::leasehold(&url))).await?;
        Ok(Self { title, alone: vec![Client::leasehold(&url).await?], rivals })
    }
}

pub(crate) async fn compare(plan: Plan, report: &mut Report) -> Result<()> {
    let (redis, cluster, folder) = (Redis::start(), Cluster::start(), tempfile::tempdir()?);
    let postgres =
        Postgres::builder().setting("fsync", "on").setting("max_connections", "500").start();
    let mut sessions = Vec::new();
    for _ in 0..256 {
        sessions.push(Client::advisory(&postgres.url()).await?);
    }
    let file = format!("sqlite://{}", folder.path().join("locks.db").display());
    let stores = [
        Store::leasehold("Redis", redis.url()).await?,
        Store::leasehold("Redis, `cas=watch`", format!("{}?cas=watch", redis.url())).await?,
        Store::leasehold("Cluster of 3", cluster.url()).await?,
        Store::leasehold("Cluster, `prefix={locks}:`", cluster.url() + "?prefix={locks}:").await?,
        Store::leasehold("SQLite", file).await?,
        Store::leasehold("PostgreSQL", postgres.url()).await?,
        Store { title: "PostgreSQL advisory locks", alone: sessions.clone(), rivals: sessions },
    ];
    let turn = async |store: &Store, time| {
        let one = workload::cycles(&store.alone, 1, time).await?;
        let many = workload::cycles(&store.alone, 256, time).await?;
        let contended = workload::contention(&store.rivals, time * 3).await?;
        Ok([
            one.per_second,
            many.per_second,
            contended.per_second,
            contended.p99_wait_ms,
            contended.jain,
        ])
    };
    let samples = plan.fewer_and_longer(1).run(&stores, turn).await?;
    let headings = [
        "Store",
        "W1 cycles/s",
        "W2 cycles/s",
        "W3 acquisitions/s",
        "W3 p99 wait, ms",
        "W3 Jain index",
    ];
    let row = |(store, samples): (&Store, Vec<[f64; 5]>)| {
        let median = |column: usize| number(Series::of(&samples, |row| row[column]).median());
        [store.title.to_owned()].into_iter().chain((0..5).map(median)).collect()
    };
    report.table(&headings, stores.iter().zip(samples).map(row).collect());
    Ok(())
}
