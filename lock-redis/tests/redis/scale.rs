//! Many names and many waiters. Cost is counted in commands, which a busy machine does not change.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use leasehold_api::backend::{AcquireRequest, ReleaseRequest, RenewRequest, Renewal};
use leasehold_api::{LockBackend, Locks};
use leasehold_redis::RedisBackend;
use test_servers::Redis;

use crate::support::*;

async fn attempt_all(backend: &RedisBackend, claims: &[AcquireRequest]) {
    stream::iter(claims)
        .for_each_concurrent(256, async |claim| _ = attempt(backend, claim).await)
        .await;
}

fn commands(server: &Redis) -> u64 {
    let stats: String = server.query(&["INFO", "commandstats"]);
    let ours = stats.lines().filter(|line| !line.contains("info") && !line.contains("auth"));
    let counts = ours.filter_map(|line| line.split_once(":calls=")?.1.split(',').next());
    counts.map(|count| count.parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn a_hand_over_and_a_refresh_cost_the_same_with_1000_waiters_and_10000() {
    for one_name in [true, false] {
        let mut costs = Vec::new();
        for size in [1_000, 10_000] {
            let server = Redis::start();
            let backend = backend(server.addr(), "reply_timeout=1m").await;
            let name = |n: usize| format!("n{}", if one_name { 0 } else { n });
            let holders: Vec<_> =
                (0..if one_name { 1 } else { size }).map(|n| request(&name(n))).collect();
            let waiters: Vec<_> = (0..size).map(|n| request(&name(n)).with_place(LONG)).collect();
            attempt_all(&backend, &holders).await;
            attempt_all(&backend, &waiters).await;

            let before = commands(&server);
            assert_eq!(attempt(&backend, &waiters[size / 2]).await, None);
            let release = ReleaseRequest::new(holders[0].name().clone(), holders[0].owner());
            backend.release(release).await.unwrap();
            costs.push(commands(&server) - before);
            assert!(attempt(&backend, &waiters[0]).await.is_some());
        }
        assert_eq!(costs[0], costs[1]);
    }
}

#[tokio::test]
async fn a_renewal_goes_ahead_of_10000_pending_waiters() {
    let server = Redis::start();
    let backend = backend(server.addr(), "reply_timeout=1m").await;
    let holder = request("x");
    let fence = attempt(&backend, &holder).await.unwrap();
    let answered = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    server.freeze();
    let wait = |_| {
        let (backend, answered) = (backend.clone(), answered.clone());
        tokio::spawn(async move {
            attempt(&backend, &request("x").with_place(LONG)).await;
            answered.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        })
    };
    let waiters: Vec<_> = (0..10_000).map(wait).collect();
    // Tasks run in the order they were spawned, so this one starts when all the others are pending.
    let renewal = tokio::spawn(async move {
        let renew =
            backend.renew(RenewRequest::new(holder.name().clone(), holder.owner(), fence, LONG));
        let (renewal, ()) = tokio::join!(biased; renew, async { server.thaw() });
        (renewal.unwrap(), answered.load(std::sync::atomic::Ordering::Relaxed), server)
    });
    let (renewal, ahead, _server) = renewal.await.unwrap();
    assert_eq!(renewal, Renewal::renewed());
    assert!(ahead <= 1024, "{ahead} waiters went first");
    waiters.iter().for_each(tokio::task::JoinHandle::abort);
}

#[tokio::test(flavor = "multi_thread")]
async fn names_used_once_leave_nothing_and_share_script_calls() {
    for (mode, names) in [("cas=lua", 100_000), ("cas=watch", 2_000)] {
        let server = Redis::start();
        let backend = backend(server.addr(), &format!("{mode}&reply_timeout=1m")).await;
        let locks = Locks::builder(backend).call_timeout(PATIENCE).build().unwrap();
        let first = hold(&locks, "first").await.fence();
        let worker = |offset: usize| {
            let locks = locks.clone();
            tokio::spawn(async move {
                for n in (offset..names).step_by(250) {
                    hold(&locks, &format!("n{n}")).await.release().await.unwrap();
                }
            })
        };
        join_all((0..250).map(worker)).await.into_iter().for_each(Result::unwrap);
        assert!(hold(&locks, "first").await.fence() > first);
        until_only_the_counter_is_left(&server).await;
        assert!(script_calls(&server) < 2 * names as u64, "{mode}: no operations were batched");
    }
}

#[tokio::test]
async fn an_uncontended_cycle_is_two_requests() {
    let server = Redis::start();
    let locks = client(server.addr(), "").await;
    let before = script_calls(&server);
    for _ in 0..50 {
        hold(&locks, "x").await.release().await.unwrap();
    }
    assert_eq!(script_calls(&server) - before, 100);
}
