//! What the contenders are made to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::contender::{Client, Held};
use crate::rounds::Series;

const HOLD: Duration = Duration::from_millis(1);

/// Runs each future as a task.
pub(crate) async fn together<T: Send + 'static>(
    futures: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    try_join_all(futures.into_iter().map(tokio::spawn)).await?.into_iter().collect()
}

pub(crate) struct Cycles {
    pub(crate) count: f64,
    pub(crate) per_second: f64,
}

/// Each task acquires and releases a name of its own. Tasks take the clients in turn.
pub(crate) async fn cycles(clients: &[Client], tasks: usize, time: Duration) -> Result<Cycles> {
    let started = Instant::now();
    let task = |(number, mut client): (usize, Client)| async move {
        let (name, mut count) = (format!("task-{number}"), 0.0);
        while count == 0.0 || started.elapsed() < time {
            let held = client.acquire(&name).await?;
            client.release(&name, held).await?;
            count += 1.0;
        }
        Ok(count)
    };
    let counts = together((0..tasks).zip(clients.iter().cloned().cycle()).map(task)).await?;
    let count = counts.iter().sum();
    Ok(Cycles { count, per_second: count / started.elapsed().as_secs_f64() })
}

pub(crate) struct Contention {
    pub(crate) count: f64,
    pub(crate) per_second: f64,
    pub(crate) p99_wait_ms: f64,
    /// 1 if every task got the lock equally often, and 1/32 if one task had it all.
    pub(crate) jain: f64,
}

/// 32 tasks, spread over the clients, each hold one name for 1 ms, again and again.
pub(crate) async fn contention(clients: &[Client], time: Duration) -> Result<Contention> {
    let (started, inside) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let task = |mut client: Client| {
        let inside = inside.clone();
        async move {
            let mut waits = Vec::new();
            while waits.is_empty() || started.elapsed() < time {
                let asked = Instant::now();
                let held = client.acquire("hot").await?;
                waits.push(asked.elapsed());
                ensure!(!inside.swap(true, Ordering::SeqCst), "two tasks held the lock at once");
                // tokio's own sleep would round up to 2 ms.
                tokio::task::spawn_blocking(|| std::thread::sleep(HOLD)).await?;
                inside.store(false, Ordering::SeqCst);
                client.release("hot", held).await?;
            }
            Ok(waits)
        }
    };
    let waits = together(clients.iter().cloned().cycle().take(32).map(task)).await?;
    let count = waits.iter().map(Vec::len).sum::<usize>() as f64;
    let squares = waits.iter().map(|waits| waits.len().pow(2)).sum::<usize>() as f64;
    Ok(Contention {
        count,
        per_second: count / started.elapsed().as_secs_f64(),
        p99_wait_ms: Series::of(&waits.concat(), |wait| wait.as_secs_f64() * 1e3).quantile(0.99),
        jain: count * count / (waits.len() as f64 * squares),
    })
}

/// Takes `count` locks, 100 at a time.
pub(crate) async fn take(client: &Client, count: usize) -> Result<Vec<(String, Held)>> {
    let task = |offset| {
        let mut client = client.clone();
        async move {
            let mut held = Vec::with_capacity(count.div_ceil(100));
            for name in (offset..count).step_by(100).map(|number| format!("lease-{number}")) {
                held.push((name.clone(), client.acquire(&name).await?));
            }
            Ok(held)
        }
    };
    Ok(together((0..100).map(task)).await?.into_iter().flatten().collect())
}

/// Takes `count` locks, and returns the milliseconds needed to renew them all at once: each in a
/// task of its own, or else all joined in one.
pub(crate) async fn renew_all(client: &Client, count: usize, spawned: bool) -> Result<f64> {
    let held = Arc::new(take(client, count).await?);
    let client = Arc::new(client.clone());
    let renew = |index: usize| {
        let (client, held) = (client.clone(), held.clone());
        async move { client.renew(&held[index].1).await }
    };
    let started = Instant::now();
    match spawned {
        true => drop(together((0..count).map(renew)).await?),
        false => drop(together([try_join_all((0..count).map(renew))]).await?),
    }
    let milliseconds = started.elapsed().as_secs_f64() * 1e3;

    let release = |(name, held): (String, Held)| {
        let mut client = Client::clone(&client);
        async move { client.release(&name, held).await }
    };
    together(Arc::into_inner(held).into_iter().flatten().map(release)).await?;
    Ok(milliseconds)
}
