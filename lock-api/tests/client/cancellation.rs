//! Any future may be dropped at any point.

use leasehold_api::ErrorKind;
use leasehold_memory::Operation;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_grant_whose_reply_never_came_is_undone_once_the_link_works() {
    let (fake, locks, start) = setup();
    fake.lose_next_reply(Operation::Acquire);
    timeout(ms(50), locks.lock("job").acquire()).await.unwrap_err();
    fake.start_outage();
    sleep(secs(15)).await;
    fake.end_outage();
    fake.assert_free("job").await;
    assert!(start.elapsed() < secs(17));
    assert_eq!(fake.count(Operation::Renew), 0);
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_never_polled_sends_nothing() {
    let (fake, locks, _) = setup();
    drop((locks.lock("job").acquire(), locks.lock_all(["a"]).acquire()));
    settle().await;
    assert!(fake.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_release_dropped_at_any_point_frees_the_lock() {
    for patience in [None, Some(0), Some(3), Some(7), Some(2003), Some(2007)] {
        let (fake, locks, _) = setup();
        let release = locks.lock("job").acquire().await.unwrap().release();
        fake.set_latency(ms(10));
        if patience > Some(2000) {
            fake.lose_next_reply(Operation::Release);
        }
        match patience {
            Some(patience) => drop(timeout(ms(patience), release).await.unwrap_err()),
            None => drop(release),
        }
        fake.assert_free("job").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_manual_renewal_leaves_the_deadline_where_it_was() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    fake.lose_next_reply(Operation::Renew);
    timeout(secs(1), guard.renew(secs(600))).await.unwrap_err();
    assert_eq!(guard.remaining(), TRUSTED - secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_leaves_at_once() {
    let (fake, locks, _) = setup();
    fake.hold("job");
    timeout(ms(10), locks.lock("job").acquire()).await.unwrap_err();
    settle().await;
    assert_eq!(locks.inspect("job").await.unwrap().waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_attempt_does_not_answer_the_next() {
    let (fake, locks, _) = setup();
    fake.hold("y");
    fake.set_latency(ms(10));
    timeout(ms(7), locks.lock("x").acquire()).await.unwrap_err();
    assert!(locks.lock("y").try_acquire().await.unwrap().is_none());
    fake.assert_free("x").await;
}

#[tokio::test(start_paused = true)]
async fn a_late_undo_spares_the_next_acquisition() {
    let (fake, locks, _) = setup();
    let lock = locks.lock("job");
    fake.set_latency(secs(1));
    timeout(ms(100), lock.acquire()).await.unwrap_err();
    settle().await;
    fake.set_latency(ms(0));
    let guard = lock.acquire().await.unwrap();
    sleep(secs(2)).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn contenders_with_tiny_waits_leave_nothing() {
    let (fake, ..) = setup();
    fake.set_latency(ms(2));
    let mut contenders = JoinSet::new();
    for seed in 0..16 {
        let (locks, mut random) = (fake.new_client().locks(), fastrand::Rng::with_seed(seed));
        contenders.spawn(async move {
            let mut wins = 0;
            for _ in 0..100 {
                let lock = locks.lock("job").wait(ms(random.u64(1..=5)));
                match lock.run(async |_| sleep(ms(1)).await).await {
                    Ok(()) => wins += 1,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Busy),
                }
            }
            wins
        });
    }
    assert!((1..1600).contains(&contenders.join_all().await.iter().sum::<u32>()));
    fake.assert_nothing_leaked().await;
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_cycles_with_random_aborts_leave_no_lock_renewal_or_task() {
    let (fake, locks, _) = setup();
    fake.set_latency(ms(4));
    let mut workers = JoinSet::new();
    for seed in 0..20 {
        let (locks, mut random) = (locks.clone(), fastrand::Rng::with_seed(seed));
        workers.spawn(async move {
            for _ in 0..500 {
                let lock = locks.lock(random.u8(..20).to_string()).ttl(ms(30));
                let run = lock.run(async |_| sleep(ms(15)).await);
                if let Ok(finished) = timeout(ms(random.u64(..30)), run).await {
                    finished.unwrap();
                }
            }
        });
    }
    workers.join_all().await;
    fake.assert_nothing_leaked().await;
    let calls = fake.calls().len();
    sleep(secs(5)).await;
    assert_eq!((fake.calls().len(), tasks()), (calls, 0));
    assert!(fake.count(Operation::Renew) > 1000);
}
