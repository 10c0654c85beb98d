//! How long a lease is trusted, and how it is kept alive.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leasehold_api::{ErrorKind, Lease, Locks};
use leasehold_memory::{FakeBackend, Operation};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn trust_counts_from_the_send_and_not_the_reply() {
    let (fake, locks, _) = setup();
    fake.set_latency(secs(1));
    let guard = locks.lock("job").acquire().await.unwrap();
    assert_eq!(guard.remaining(), TRUSTED - secs(1));
    guard.renew(secs(100)).await.unwrap();
    assert_eq!(guard.remaining(), ms(98_998) - secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_at_a_third_of_its_ttl_until_released() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    sleep(secs(45)).await;
    guard.release().await.unwrap();
    sleep(secs(60)).await;
    assert_eq!(times(&fake, Operation::Renew), [10, 20, 30, 40].map(secs));
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_short_lease_taken_after_a_long_one_is_renewed_in_time() {
    let (_, locks, _) = setup();
    let _long = locks.lock("long").ttl(secs(3600)).acquire().await.unwrap();
    settle().await;
    let short = locks.lock("short").ttl(ms(10)).acquire().await.unwrap();
    sleep(secs(2)).await;
    short.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_auto_renew_only_a_manual_renewal_extends() {
    let (fake, locks, start) = setup();
    let guard = locks.lock("job").auto_renew(false).acquire().await.unwrap();
    sleep(secs(25)).await;
    guard.renew(secs(30)).await.unwrap();
    assert_lost(Err::<(), _>(guard.lost().await), "not renewed in time");
    assert_eq!(start.elapsed(), secs(25) + TRUSTED);
    fake.assert_held("job").await;

    assert_lost(guard.renew(secs(30)).await, "\"job\"");
    assert_eq!((guard.remaining(), fake.count(Operation::Renew)), (Duration::ZERO, 1));
    assert_lost(guard.release().await, "not renewed in time");
    fake.assert_free("job").await;
}

#[tokio::test(start_paused = true)]
async fn a_manual_renewal_sets_the_later_ttl_and_never_shortens() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    guard.renew(secs(3)).await.unwrap();
    assert_eq!(guard.remaining(), TRUSTED);
    sleep(ms(2500)).await;
    guard.renew(secs(90)).await.unwrap();
    sleep(secs(61)).await;
    assert_eq!(times(&fake, Operation::Renew), [0, 1000, 2000, 2500, 32_500, 62_500].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_failed_manual_renewal_leaves_the_lease_standing_and_renewing() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    fake.fail_next(Operation::Renew);
    assert_fails(
        guard.renew(secs(600)).await,
        ErrorKind::Unavailable,
        &["renewing \"job\"", "29s"],
    );
    assert_eq!(guard.remaining(), TRUSTED);
    sleep(secs(1000)).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_renewal_is_retried_after_any_error_and_after_silence() {
    for ttl in [ms(30), ms(250), secs(30)] {
        let (fake, locks, _) = setup();
        let guard = locks.lock("job").ttl(ttl).acquire().await.unwrap();
        fake.fail_next_with(Operation::Renew, ErrorKind::Denied);
        sleep(ttl * 2).await;
        fake.lose_next_reply(Operation::Renew);
        sleep(ttl * 2).await;
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_renewal_counts_if_it_is_answered_before_the_deadline() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").ttl(secs(3)).acquire().await.unwrap();
    fake.set_latency(ms(1300));
    sleep(secs(20)).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn lost_is_final_even_if_a_renewal_then_succeeds() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").ttl(secs(1)).auto_renew(false).acquire().await.unwrap();
    fake.set_latency(ms(1500));
    assert_lost(guard.renew(secs(60)).await, "not renewed in time");
    fake.assert_held("job").await;
    assert_lost(guard.check(), "not renewed in time");
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_hears_before_a_rival_is_granted() {
    for ttl in [ms(10), ms(333), secs(30)] {
        let (fake, locks, _) = setup();
        let guard = locks.lock("job").ttl(ttl).acquire().await.unwrap();
        let rival = tokio::spawn(fake.new_client().locks().lock("job").acquire());
        sleep(ttl * 2).await;
        fake.cut_off();
        assert_lost(Err::<(), _>(guard.lost().await), "no reply");
        assert!(!rival.is_finished());
        assert!(rival.await.unwrap().unwrap().fence() > guard.fence());
    }
}

#[tokio::test]
async fn the_first_check_after_a_blocked_runtime_says_lost() {
    let guard = FakeBackend::new().locks().lock("job").ttl(ms(100)).acquire().await.unwrap();
    std::thread::sleep(ms(300));
    assert_lost(guard.check(), "not renewed in time");
}

#[tokio::test(start_paused = true)]
async fn a_stolen_lease_is_lost_at_its_renewal_and_leaves_the_thief_alone() {
    let (fake, locks, start) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    let thief = fake.steal("job");
    guard.lost().await;
    assert_eq!(start.elapsed(), secs(10));
    assert_lost(guard.release().await, "the store no longer has it");
    assert_eq!(locks.inspect("job").await.unwrap().holders()[0].fence(), Some(thief));
}

#[tokio::test(start_paused = true)]
async fn a_release_reports_a_loss_that_no_renewal_had_seen() {
    let (fake, locks, _) = setup();
    let guard = locks.lock("job").acquire().await.unwrap();
    fake.expire("job");
    assert_lost(guard.release().await, "releasing \"job\"");
}

#[tokio::test(start_paused = true)]
async fn every_view_is_lost_before_a_release_is_sent() {
    for way in ["release", "drop", "close"] {
        let (fake, view) = (FakeBackend::new(), Arc::new(OnceLock::<Lease>::new()));
        let seen = view.clone();
        let spy =
            Spy::on(&fake).on_release(move |_| assert_lost(seen.get().unwrap().check(), "job"));
        let locks = spy.locks();
        let guard = locks.lock("job").acquire().await.unwrap();
        let watcher = tokio::spawn(view.get_or_init(|| guard.lease()).lost());
        settle().await;
        match way {
            "release" => guard.release().await.unwrap(),
            "drop" => drop(guard),
            _ => locks.close().await.unwrap(),
        }
        fake.assert_free("job").await;
        assert!(watcher.is_finished());
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_is_renewed_after_its_client_is_dropped() {
    let fake = FakeBackend::new();
    let locks = Locks::builder(fake.clone()).default_ttl(secs(3)).build().unwrap();
    let guard = locks.lock("job").acquire().await.unwrap();
    drop(locks);
    sleep(ms(10_500)).await;
    assert_eq!(fake.count(Operation::Renew), 10);
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn hold_at_most_ends_as_lost_and_frees_the_lock_in_the_store() {
    for (most, latency) in [(secs(5), 0), (secs(5), 40), (secs(95), 0), (secs(95), 40)] {
        let (fake, locks, _) = setup();
        fake.set_latency(ms(latency));
        let guard = locks.lock("job").hold_at_most(most).acquire().await.unwrap();
        let start = Instant::now();
        if most > secs(30) {
            guard.renew(secs(60)).await.unwrap();
        }
        assert_lost(Err::<(), _>(guard.lost().await), "at most");
        assert!((most * 98 / 100..=most).contains(&start.elapsed()), "{:?}", start.elapsed());
        let _next = locks.lock("job").acquire().await.unwrap();
        assert!(start.elapsed() <= most + ms(latency * 5), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn hold_at_least_outlasts_a_release_a_drop_a_close_and_a_crash() {
    for way in ["release", "drop", "close", "crash"] {
        let (fake, locks, start) = setup();
        let guard = locks.lock("job").hold_at_least(secs(300)).acquire().await.unwrap();
        sleep(secs(12)).await;
        match way {
            "release" => guard.release().await.unwrap(),
            "drop" => drop(guard),
            "close" => locks.close().await.unwrap(),
            _ => fake.cut_off(),
        }
        let _next = fake.new_client().locks().lock("job").acquire().await.unwrap();
        assert_eq!(start.elapsed(), secs(300), "after a {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn hold_at_least_keeps_the_lock_no_longer_than_it_says() {
    for (held, free_at) in [(1, 5), (8, 8)] {
        let (_, locks, start) = setup();
        let lock = locks.lock("job");
        lock.clone().hold_at_least(secs(5)).run(async |_| sleep(secs(held)).await).await.unwrap();
        let _next = lock.acquire().await.unwrap();
        assert_eq!(start.elapsed(), secs(free_at));
    }
}
