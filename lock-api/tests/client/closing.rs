//! `close`, and clients that outlive a runtime or cross threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use leasehold_api::ErrorKind::{Closed, Denied, Unavailable};
use leasehold_api::Locks;
use leasehold_memory::{FakeBackend, MemoryBackend, Operation};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn close_ends_the_guards_and_waiters_of_every_clone_and_finishes_releases() {
    let (fake, locks, _) = setup();
    let live = locks.clone().lock("live").acquire().await.unwrap();
    let dropped = locks.lock("dropped").acquire().await.unwrap();
    let waiter = tokio::spawn(locks.lock("live").acquire());
    settle().await;
    fake.set_latency(ms(300));
    let under_way = tokio::spawn(locks.lock("under way").acquire());
    settle().await;
    drop(dropped);

    locks.close().await.unwrap();
    fake.set_latency(ms(0));
    assert_eq!(fake.locks().list("").all().await.unwrap(), []);
    assert_fails(waiter.await.unwrap(), Closed, &["\"live\""]);
    assert_fails(under_way.await.unwrap(), Closed, &[]);
    assert_lost(live.release().await, "closed");
    settle().await;
    assert_eq!((fake.count(Operation::Release), tasks()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_closed_client_refuses_everything_without_io_and_closes_again() {
    let (fake, locks, _) = setup();
    locks.close().await.unwrap();
    assert_fails(locks.lock("job").try_acquire().await, Closed, &["\"job\""]);
    assert_fails(locks.lock_all(["job"]).acquire().await, Closed, &[]);
    assert_fails(locks.inspect("job").await, Closed, &[]);
    assert_fails(locks.list("").all().await, Closed, &[]);
    assert_fails(locks.force_revoke("job").await, Closed, &[]);
    locks.close().await.unwrap();
    settle().await;
    assert!(fake.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn close_gives_up_on_a_store_that_is_down() {
    let (fake, locks, start) = setup();
    let _guard = locks.lock("job").acquire().await.unwrap();
    fake.hang();
    assert_fails(locks.close().await, Unavailable, &["closing", "lapse"]);
    assert_eq!(start.elapsed(), secs(4));
}

#[tokio::test(start_paused = true)]
async fn close_reports_a_release_that_the_store_refused_while_closing() {
    let (fake, locks, _) = setup();
    let _guard = locks.lock("job").acquire().await.unwrap();
    fake.fail_next_with(Operation::Release, Denied);
    assert_fails(locks.close().await, Denied, &["closing", "\"job\"", "lapse"]);

    let locks = fake.locks();
    fake.fail_next_with(Operation::Release, Denied);
    drop(locks.lock("long ago").acquire().await.unwrap());
    sleep(secs(60)).await;
    locks.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_guard_may_be_dropped_on_a_thread_with_no_runtime() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    fake.assert_free("job").await;
}

#[test]
fn a_guard_may_be_dropped_inside_a_passing_runtime_with_no_timers() {
    let (fake, home) = (FakeBackend::new(), runtime());
    let guard = home.block_on(fake.locks().lock("job").acquire()).unwrap();
    Builder::new_current_thread().build().unwrap().block_on(async { drop(guard) });
    home.block_on(fake.assert_free("job"));
}

#[test]
fn a_guard_may_outlive_its_runtime() {
    let fake = FakeBackend::new();
    let [first, second] =
        ["first", "second"].map(|name| runtime().block_on(fake.locks().lock(name).acquire()));
    drop(first);
    runtime().block_on(async {
        drop(second);
        fake.assert_free("second").await;
    });
}

#[test]
fn a_client_made_without_a_runtime_renews_on_one_runtime_after_another() {
    let locks = FakeBackend::new().locks();
    for name in ["first", "second"] {
        runtime().block_on(locks.lock(name).run(async |_| sleep(secs(100)).await)).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_race_with_close_exclude_each_other_and_leave_nothing() {
    for round in 0..50 {
        let store = MemoryBackend::new();
        let builder = Locks::builder(store.clone()).call_timeout(secs(60));
        let (locks, last_fence) = (builder.build().unwrap(), Arc::new(AtomicU64::new(0)));
        let mut workers = JoinSet::new();
        for worker in 0..8 {
            let (lock, last_fence) = (locks.lock("job"), last_fence.clone());
            workers.spawn(async move {
                loop {
                    let guard = match lock.acquire().await {
                        Ok(guard) => guard,
                        Err(error) => return error.kind(),
                    };
                    let overtaken = last_fence.fetch_max(guard.fence(), SeqCst) > guard.fence();
                    assert!(!overtaken || guard.check().is_err(), "two leases were live at once");
                    if worker % 2 == 0 {
                        let _ = guard.release().await;
                    }
                }
            });
        }
        while last_fence.load(SeqCst) < round * 3 {
            tokio::task::yield_now().await;
        }
        let second = locks.clone();
        let second = tokio::spawn(async move { second.close().await });
        locks.close().await.unwrap();
        assert_eq!(Locks::new(store).list("").all().await.unwrap(), [], "in round {round}");
        second.await.unwrap().unwrap();
        assert_eq!(workers.join_all().await, [Closed; 8]);
    }
}
