//! Read-write locks and semaphores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use leasehold_api::Mode;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_last_mode_wins() {
    let (_, locks, _) = setup();
    let lock = || locks.lock("job");
    for (lock, mode) in [
        (lock(), Mode::Exclusive),
        (lock().max_holders(0).shared(), Mode::Shared),
        (lock().shared().max_holders(4), Mode::Counted(4)),
        (lock().shared().max_holders(1), Mode::Exclusive),
    ] {
        let seen = lock.run(async |_| locks.inspect("job").await.unwrap()).await.unwrap();
        assert_eq!(seen.holders()[0].mode(), mode);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_readers_does_not_starve_a_writer() {
    let (_, locks, start) = setup();
    let read = locks.lock("config").shared();
    let _stream = tokio::spawn(async move {
        loop {
            tokio::spawn(read.run(async |_| sleep(secs(1)).await));
            sleep(ms(100)).await;
        }
    });
    sleep(ms(2050)).await;
    assert_eq!(locks.inspect("config").await.unwrap().holders().len(), 10);
    let _writer = locks.lock("config").acquire().await.unwrap();
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_dead_reader_expires_alone_and_the_writer_follows_the_live_one() {
    let (fake, locks, start) = setup();
    let doomed = fake.new_client();
    let dead = doomed.locks().lock("config").shared().acquire().await.unwrap();
    let live = locks.lock("config").shared().acquire().await.unwrap();
    assert!(live.fence() > dead.fence());
    doomed.cut_off();
    let writer = tokio::spawn(locks.lock("config").acquire());
    sleep(ms(45_500)).await;
    assert!(dead.check().is_err() && !writer.is_finished());
    live.release().await.unwrap();
    let _writer = writer.await.unwrap().unwrap();
    assert_eq!(start.elapsed(), ms(45_500));
}

#[tokio::test(start_paused = true)]
async fn a_semaphore_fills_and_never_overflows() {
    let (_, locks, start) = setup();
    let (inside, mut jobs) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
    for _ in 0..20 {
        let inside = inside.clone();
        jobs.spawn(locks.lock("gpu").max_holders(4).run(async move |_| {
            assert!(inside.fetch_add(1, Relaxed) < 4);
            sleep(ms(700)).await;
            inside.fetch_sub(1, Relaxed);
        }));
    }
    jobs.join_all().await.into_iter().for_each(Result::unwrap);
    assert_eq!(start.elapsed(), ms(700) * 5);
}

#[tokio::test(start_paused = true)]
async fn a_late_release_does_not_add_capacity() {
    let (_, locks, _) = setup();
    let slot = locks.lock("gpu").max_holders(2);
    let stale = slot.clone().auto_renew(false).acquire().await.unwrap();
    let _full = (slot.acquire().await.unwrap(), slot.acquire().await.unwrap());
    assert_lost(stale.release().await, "\"gpu\"");
    assert!(slot.try_acquire().await.unwrap().is_none());
}
