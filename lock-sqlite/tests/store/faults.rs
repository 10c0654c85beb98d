//! Other programs get in the way: they keep the write lock, or delete things.

use std::time::Duration;

use futures_util::future::{join, join_all};
use leasehold_api::backend::Renewal;
use leasehold_api::{ErrorKind, LockBackend, Locks};
use leasehold_sqlite::SqliteBackend;
use tokio::time::{sleep, timeout};

use crate::File;
use crate::scenarios::{
    PATIENCE, attempt, claim, claim_for, eventually, grant, it_recovers_from_vandalism, release,
    renewal,
};

const SHORT: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_lease_that_lapses_behind_the_write_lock_is_not_renewed() {
    let file = File::new();
    let (store, lease) = (file.backend().await, claim_for("job", SHORT));
    let fence = grant(&store, &lease).await;
    let writer = file.sql("BEGIN IMMEDIATE");
    let let_go = async move {
        sleep(SHORT * 2).await;
        drop(writer);
    };
    let (renewed, ()) = join(store.renew(renewal(&lease, fence)), let_go).await;
    assert_eq!(renewed.unwrap(), Renewal::NotHeld);
}

#[tokio::test]
async fn a_stuck_writer_is_an_outage_that_reads_outlast() {
    let file = File::new();
    let store = SqliteBackend::connect(&file.url("busy_timeout=200ms")).await.unwrap();
    grant(&store, &claim("held")).await;
    let writer = file.sql("BEGIN IMMEDIATE");

    let error = store.acquire(claim("job")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("kept locked by another process"), "{error}");
    for reader in [store.clone(), file.backend().await] {
        assert_eq!(Locks::new(reader).inspect("held").await.unwrap().holders().len(), 1);
    }
    drop(writer);
    grant(&store, &claim("job")).await;
}

#[tokio::test]
async fn with_the_default_timeouts_a_stuck_writer_is_named_as_the_cause() {
    let file = File::new();
    let locks = Locks::new(SqliteBackend::connect(&file.url("")).await.unwrap());
    let _writer = file.sql("BEGIN IMMEDIATE");
    // On a busy machine the call timeout can come first now and then.
    eventually("the cause is named", async || {
        let error = locks.lock("job").try_acquire().await.unwrap_err();
        error.to_string().contains("kept locked by another process")
    })
    .await;
}

#[tokio::test]
async fn an_acquire_given_up_behind_a_writer_leaves_nothing() {
    let file = File::new();
    let locks = Locks::new(file.backend().await);
    let writer = file.sql("BEGIN IMMEDIATE");
    // This test's runtime has one thread, so the timer also shows that nothing blocks it.
    assert!(timeout(SHORT, locks.lock("job").acquire()).await.is_err());
    drop(writer);
    locks.close().await.unwrap();
    assert_eq!(file.rows(), 0);
}

#[tokio::test]
async fn a_short_outage_is_survived_and_a_long_one_reported() {
    let file = File::new();
    let (locks, ttl) = (Locks::new(file.backend().await), Duration::from_secs(3));
    let guard = locks.lock("job").ttl(ttl).acquire().await.unwrap();
    let writer = file.sql("BEGIN IMMEDIATE");
    sleep(ttl / 2).await;
    drop(writer);
    sleep(ttl * 2 / 3).await;
    guard.check().unwrap();

    let writer = file.sql("BEGIN IMMEDIATE");
    assert_eq!(timeout(PATIENCE, guard.lost()).await.unwrap().kind(), ErrorKind::Lost);
    drop(writer);
    let next = locks.lock("job").wait(PATIENCE).acquire().await.unwrap();
    assert!(next.fence() > guard.fence());
}

#[tokio::test]
async fn deleting_rows_tables_or_the_file_needs_no_restart() {
    let file = File::new();
    let store = file.backend().await;
    for sql in [
        "DELETE FROM leasehold_locks",
        "DELETE FROM leasehold_locks; DELETE FROM leasehold_locks_meta",
        "DROP TABLE leasehold_locks",
        "DROP TABLE leasehold_locks; DROP TABLE leasehold_locks_meta",
    ] {
        it_recovers_from_vandalism(&store, || drop(file.sql(sql))).await;
    }
    if cfg!(unix) {
        let empty_the_folder = || {
            let entries = std::fs::read_dir(file.0.path()).unwrap();
            entries.for_each(|entry| std::fs::remove_file(entry.unwrap().path()).unwrap());
        };
        it_recovers_from_vandalism(&store, empty_the_folder).await;
        grant(&store, &claim("new")).await;
        assert_eq!(attempt(&file.backend().await, &claim("new")).await, None, "two files in use");
    }
}

#[tokio::test]
async fn fences_rise_for_a_newcomer_after_the_counter_is_deleted() {
    let file = File::new();
    let fence = grant(&file.backend().await, &claim("job")).await;
    file.sql("DELETE FROM leasehold_locks; DELETE FROM leasehold_locks_meta");
    assert!(grant(&file.backend().await, &claim("job")).await > fence);
}

#[tokio::test]
async fn a_clock_that_is_behind_the_fences_is_reported_and_they_still_rise() {
    let file = File::new();
    let fence = grant(&file.backend().await, &claim("a")).await + 3_600_000_000;
    file.sql(&format!("UPDATE leasehold_locks_meta SET fence = {fence}"));
    let store = file.backend().await;
    assert!(grant(&store, &claim("b")).await > fence);
    let warnings = Locks::new(store).warnings().await.unwrap();
    assert!(warnings.iter().any(|warning| warning.contains("clock is 59m")), "{warnings:?}");
}

#[tokio::test]
async fn a_copy_taken_as_if_at_a_crash_keeps_leases_and_fences() {
    let (file, copy) = (File::new(), File::new());
    let (store, lease) = (file.backend().await, claim("job"));
    let fence = grant(&store, &lease).await;
    for name in ["locks.db", "locks.db-wal"] {
        std::fs::copy(file.0.path().join(name), copy.0.path().join(name)).unwrap();
    }
    let recovered = copy.backend().await;
    assert_eq!(attempt(&recovered, &claim("job")).await, None);
    recovered.release(release(&lease)).await.unwrap();
    assert!(grant(&recovered, &claim("job")).await > fence);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_connection_lets_another_write() {
    let file = File::new();
    let (busy, quiet) = (file.backend().await, file.backend().await);
    let churn = tokio::spawn(async move {
        let forever = async |name: String| loop {
            let _ = busy.acquire(claim_for(&name, Duration::from_millis(10))).await;
        };
        join_all((0..600).map(|number| forever(number.to_string()))).await;
    });
    for number in 0..20 {
        grant(&quiet, &claim(&format!("quiet {number}"))).await;
    }
    churn.abort();
}
