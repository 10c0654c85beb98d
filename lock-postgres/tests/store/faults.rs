//! Links fail, servers freeze and crash, and other programs get in the way.

use std::time::Duration;

use futures_util::future::{join, join_all};
use leasehold_api::backend::{Attempt, Renewal};
use leasehold_api::{ErrorKind, LockBackend, Locks};
use test_servers::Postgres;
use tokio::time::{sleep, timeout};

use crate::scenarios::{
    LONG, PATIENCE, a_release_wakes_the_waiter, attempt, claim, claim_for, eventually, grant,
    it_recovers_from_vandalism, release, renewal,
};
use crate::{backend, log, outsider, proxied, rows};

const SHORT: Duration = Duration::from_millis(400);
const TTL: Duration = Duration::from_secs(3);

#[tokio::test(flavor = "multi_thread")]
async fn an_acquire_dropped_before_its_reply_is_undone() {
    let server = Postgres::start();
    let (store, proxy) = proxied(&server, "").await;
    proxy.withhold_replies();
    let acquiring = tokio::spawn(Locks::new(store).lock("job").ttl(LONG).acquire());
    eventually("the server has granted it", async || rows(&server) == 1).await;
    acquiring.abort();
    proxy.restore();
    eventually("the grant is undone", async || rows(&server) == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_finds_the_grant_whose_reply_was_cut_off() {
    let server = Postgres::start();
    let (store, proxy) = proxied(&server, "").await;
    proxy.withhold_replies();
    let acquiring = tokio::spawn(Locks::new(store).lock("job").ttl(LONG).acquire());
    eventually("the server has granted it", async || rows(&server) == 1).await;
    let granted = server.psql("SELECT fence FROM leasehold_locks");
    proxy.cut();
    proxy.restore();
    assert_eq!(acquiring.await.unwrap().unwrap().fence().to_string(), granted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_server_is_an_outage_and_the_client_works_afterwards() {
    let server = Postgres::start();
    let locks = Locks::new(backend(&server, "").await);
    server.freeze();
    let error = locks.lock("job").wait(Duration::from_millis(200)).acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("within 200ms"), "{error}");
    server.thaw();
    locks.lock("job").wait(PATIENCE).acquire().await.unwrap().release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_outage_is_survived_and_a_long_one_reported_before_a_rival_enters() {
    let server = Postgres::start();
    let (store, proxy) = proxied(&server, "").await;
    let (locks, rival) = (Locks::new(store), Locks::new(backend(&server, "").await));
    let guard = locks.lock("job").ttl(TTL).acquire().await.unwrap();
    proxy.refuse();
    sleep(TTL * 2 / 5).await;
    proxy.restore();
    sleep(TTL * 4 / 5).await;
    guard.check().unwrap();

    proxy.black_hole();
    let successor = rival.lock("job").wait(PATIENCE).acquire().await.unwrap();
    assert_eq!(guard.check().unwrap_err().kind(), ErrorKind::Lost);
    proxy.restore();
    successor.release().await.unwrap();
    let again = locks.lock("job").ttl(TTL).wait(PATIENCE).acquire().await.unwrap();
    sleep(TTL).await;
    again.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_timeout_replaces_every_half_open_connection_and_the_listener_follows() {
    let server = Postgres::start();
    let (store, proxy) = proxied(&server, "reply_timeout=1s").await;
    let other = backend(&server, "").await;
    a_release_wakes_the_waiter(&other, &store).await;
    let claims: Vec<_> = (0..256).map(|number| claim(&number.to_string())).collect();
    join_all(claims.iter().map(|claim| grant(&store, claim))).await;
    let Ok(Attempt::Busy(mut busy)) = store.acquire(claim("0").with_place(LONG)).await else {
        panic!("a held lock was not busy");
    };

    proxy.black_hole();
    proxy.restore();
    assert_eq!(store.acquire(claim("a")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    grant(&store, &claim("b")).await;
    timeout(PATIENCE, busy.take_wakeup().unwrap()).await.expect("the sleeper is told to poll");
    a_release_wakes_the_waiter(&other, &store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_cut_off_in_a_transaction_blocks_one_name_until_the_server_ends_it() {
    let server = Postgres::start();
    let (stalled, proxy) = proxied(&server, "stall_timeout=4s&reply_timeout=10m").await;
    let rival = backend(&server, "pool_size=1").await;
    proxy.withhold_replies();
    // Keeping a hold for longer always takes the path with two round trips.
    tokio::spawn(async move { stalled.release(release(&claim("job")).with_keep_for(LONG)).await });
    let is_stalled = || {
        server.psql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted") == "1"
    };
    eventually("the name is locked", async || is_stalled()).await;

    let other_name = async {
        grant(&rival, &claim("other")).await;
        assert!(!log(&server).contains("idle-in-transaction"), "another name had to wait");
    };
    timeout(PATIENCE, join(grant(&rival, &claim("job")), other_name)).await.unwrap();
    assert!(log(&server).contains("idle-in-transaction timeout"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_lapsed_lease_is_returned_after_waiting_for_a_row_or_table_lock() {
    let server = Postgres::start();
    let store = backend(&server, "").await;
    for (name, lock) in [
        ("row", "BEGIN; SELECT FROM leasehold_locks FOR UPDATE"),
        ("table", "BEGIN; LOCK leasehold_locks"),
    ] {
        let lease = claim_for(name, SHORT);
        let fence = grant(&store, &lease).await;
        let blocker = outsider(&server, lock).await;
        let let_go = async move {
            sleep(SHORT * 2).await;
            drop(blocker);
        };
        let (renewed, ()) = join(store.renew(renewal(&lease, fence)), let_go).await;
        assert_eq!(renewed.unwrap(), Renewal::NotHeld, "behind a {name} lock");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_lapses_while_it_is_written_is_decided_again() {
    let server = Postgres::start();
    let store = backend(&server, "reply_timeout=1m").await;
    // Stands in for a lock on the predecessor's row, at a moment that a test cannot miss.
    server.psql(
        "INSERT INTO leasehold_locks VALUES ('job', gen_random_uuid(), 0, 1, 0, 0, 1, 1, '', '');
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(1.2); RETURN OLD; END';
         CREATE TRIGGER slow BEFORE DELETE ON leasehold_locks FOR EACH ROW WHEN (OLD.fence = 1)
             EXECUTE FUNCTION slow()",
    );
    grant(&store, &claim_for("job", Duration::from_secs(1))).await;
    let granted_after_the_wait = "SELECT since > 1e6 * (1.2 + date_part('epoch', \
        (SELECT min(backend_start) FROM pg_stat_activity WHERE application_name = 'leasehold'))) \
        FROM leasehold_locks";
    assert_eq!(server.psql(granted_after_the_wait), "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_keeps_leases_and_fences_even_where_commits_are_lazy() {
    let server = Postgres::builder()
        .setting("synchronous_commit", "off")
        .setting("wal_writer_delay", "10s")
        .start();
    let (store, other) = (backend(&server, "").await, backend(&server, "").await);
    a_release_wakes_the_waiter(&other, &store).await;
    let mut highest = 0;
    for round in 0..3 {
        let lease = claim(&format!("job {round}"));
        let fence = grant(&store, &lease).await;
        assert!(fence > std::mem::replace(&mut highest, fence), "a fence was reissued");
        server.restart();
        let renew = async || store.renew(renewal(&lease, fence)).await;
        eventually("the client reconnects", async || renew().await.is_ok()).await;
        assert_eq!(renew().await.unwrap(), Renewal::renewed());
    }
    assert_eq!(attempt(&other, &claim("job 0")).await, None);
    a_release_wakes_the_waiter(&other, &store).await;
}

#[tokio::test]
async fn deleting_rows_or_dropping_objects_needs_no_restart() {
    let server = Postgres::start();
    let store = backend(&server, "").await;
    for sql in [
        "DELETE FROM leasehold_locks",
        "TRUNCATE leasehold_locks RESTART IDENTITY",
        "DROP TABLE leasehold_locks",
        "DELETE FROM leasehold_locks; DROP SEQUENCE leasehold_locks_fence",
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
    ] {
        it_recovers_from_vandalism(&store, || drop(server.psql(sql))).await;
    }
    server.psql("DROP TABLE leasehold_locks");
    assert!(Locks::new(store).inspect("job").await.unwrap().is_idle());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiters_renewal_that_has_to_wait_for_the_name_does_not_pass_the_holder() {
    let server = Postgres::start();
    let (store, waiter) = (backend(&server, "").await, claim("job").with_place(LONG));
    let fence = grant(&store, &claim("job")).await;
    assert_eq!(attempt(&store, &waiter).await, None);
    // With the name locked, the server declines the renewal, and the client decides it.
    let lock = "SELECT pg_advisory_lock('leasehold_locks'::regclass::int, hashtext('6a6f62'))";
    let blocker = outsider(&server, lock).await;
    let let_go = async move {
        sleep(SHORT).await;
        drop(blocker);
    };
    let (renewed, ()) = join(store.renew(renewal(&waiter, fence)), let_go).await;
    assert_eq!(renewed.unwrap(), Renewal::NotHeld);
    assert_eq!(attempt(&store, &waiter).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_waits_for_a_missing_standby_is_an_outage_and_keeps_no_connection() {
    let server = Postgres::start();
    let store = backend(&server, "").await;
    server.psql("ALTER SYSTEM SET synchronous_standby_names = 'missing'");
    server.psql("SELECT pg_reload_conf()");
    eventually("a commit's wait is cancelled", async || {
        // The setting takes a moment to come into force, and until then commits go through.
        if let Err(error) = store.acquire(claim(&fastrand::u64(..).to_string())).await {
            assert_eq!(error.kind(), ErrorKind::Unavailable);
        }
        log(&server).contains("canceling wait for synchronous replication")
    })
    .await;
    assert_eq!(store.acquire(claim("job")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    let stuck = "SELECT count(*) FROM pg_stat_activity \
                 WHERE application_name = 'leasehold' AND wait_event = 'SyncRep'";
    eventually("no connection is left waiting", async || server.psql(stuck) == "0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn inspecting_and_listing_outwait_the_roles_lock_timeout() {
    let server = Postgres::start();
    server.psql("ALTER ROLE postgres SET lock_timeout = '50ms'");
    let locks = Locks::builder(backend(&server, "reply_timeout=1m").await);
    let locks = locks.call_timeout(PATIENCE).build().unwrap();
    let blocker = outsider(&server, "BEGIN; LOCK leasehold_locks").await;
    let let_go = async move {
        sleep(SHORT).await;
        drop(blocker);
    };
    let ((one, all), ()) = join(join(locks.inspect("job"), locks.list("").all()), let_go).await;
    assert!(one.unwrap().is_idle() && all.unwrap().is_empty());
}
