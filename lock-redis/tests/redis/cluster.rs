//! Redis Cluster: slots, resharding and failover.

use futures_util::future::join_all;
use leasehold_api::{ErrorKind, Locks};
use leasehold_redis::RedisBackend;
use leasehold_redis::interop::{guarded_transaction, redis};
use test_servers::Cluster;

use crate::support::*;

#[tokio::test]
async fn names_with_braces_work_stay_distinct_and_can_be_waited_for() {
    let cluster = Cluster::start();
    let names = ["{a}b", "{}", "}x", "a{", "a", "{a}", "{}{a}", "{{a}}", "é{ü}"];
    for options in ["", "prefix=", "prefix=}", "prefix={app}:"] {
        let url = format!("{}?{options}", cluster.url());
        let (holder, waiter) = (connect(&url).await, connect(&url).await);
        let guards = join_all(names.map(|name| hold(&holder, name))).await;
        let waiters = names.map(|name| tokio::spawn(waiter.lock(name).shared().run(async |_| ())));
        for name in names {
            until_waiting(&holder, name, 1).await;
        }
        assert_eq!(holder.list("").page_size(2).all().await.unwrap().len(), names.len());
        drop(guards);
        for waiter in soon(join_all(waiters)).await {
            waiter.unwrap().unwrap();
        }
    }
    assert!(cluster.nodes().iter().all(|node| calls(node, "publish") > 0));
}

#[tokio::test]
async fn a_lease_is_renewed_at_every_step_of_a_migration_and_its_queue_moves_too() {
    for mode in BOTH_MODES {
        let cluster = Cluster::start();
        let locks = connect(&format!("{}?{mode}", cluster.url())).await;
        let guards = [hold(&locks, "{x}1").await, hold(&locks, "{x}2").await];
        let waiter = tokio::spawn(locks.lock("{x}1").acquire());
        let (slot, target) = (cluster.slot_of("{x}"), cluster.other_primary("{x}"));
        let steps: [&dyn Fn(); 4] = [
            &|| cluster.begin_migration(slot, target),
            &|| cluster.move_key("lock:{x}1", target),
            &|| cluster.move_keys(slot, target),
            &|| cluster.finish_migration(slot, target),
        ];
        for step in steps {
            step();
            for renewal in join_all(guards.iter().map(|guard| guard.renew(LONG))).await {
                renewal.unwrap();
            }
            assert!(!waiter.is_finished(), "{mode}");
        }
        let fence = guards[0].fence();
        drop(guards);
        assert!(soon(waiter).await.unwrap().unwrap().fence() > fence, "{mode}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_is_followed_whether_planned_or_not() {
    let cluster = Cluster::builder().replicas(1).start();
    let locks = connect(&format!("{}?replicas=1", cluster.url())).await;
    let guard = hold(&locks, "x").await;
    assert!(cluster.replica_of("lock:x").query::<usize>(&["DBSIZE"]) > 0);
    tokio::task::block_in_place(|| cluster.failover("lock:x"));
    until("it is renewed", async || guard.renew(LONG).await.is_ok()).await;

    let plain = connect(&cluster.url()).await;
    let waiter = tokio::spawn(plain.lock("x").acquire());
    until_waiting(&plain, "x", 1).await;
    cluster.primary_of("lock:x").kill();
    let fence = guard.fence();
    drop(guard);
    assert!(soon(waiter).await.unwrap().unwrap().fence() > fence);
}

#[tokio::test]
async fn a_frozen_shard_stalls_no_other() {
    let cluster = Cluster::start();
    // With these limits out of reach, any wait for the frozen node would hang the test.
    let url = format!("{}?reply_timeout=10m", cluster.url());
    let open = async || {
        let backend = RedisBackend::connect(&url).await.unwrap();
        Locks::builder(backend).call_timeout(LONG).build().unwrap()
    };
    let frozen = cluster.primary_of("lock:x");
    let names = (0..40).map(|n| format!("n{n}"));
    let elsewhere: Vec<_> =
        names.filter(|n| cluster.primary_of(&format!("lock:{n}")) != frozen).collect();
    let locks = open().await;
    assert!(!is_busy(&locks, "x").await);
    frozen.freeze();
    let stuck: Vec<_> = (0..2000).map(|_| tokio::spawn(locks.lock("x").try_acquire())).collect();
    for locks in [locks, soon(open()).await] {
        for name in &elsewhere {
            assert!(!soon(is_busy(&locks, name)).await);
        }
    }
    assert!(stuck.iter().all(|task| !task.is_finished()));
}

#[tokio::test]
async fn a_guarded_transaction_must_stay_in_the_locks_slot() {
    let cluster = Cluster::start();
    let backend = RedisBackend::connect(&cluster.url()).await.unwrap();
    let guard = hold(&Locks::new(backend.clone()), "{x}").await;
    let write = async |key: &str| {
        guarded_transaction::<()>(&backend, &guard, redis::pipe().set(key, 1)).await
    };
    write("{x}:data").await.unwrap();
    for key in ["a", "b", "c", "d"] {
        fails(write(key).await, ErrorKind::Invalid, "slot");
        assert!(!cluster.primary_of(key).query::<bool>(&["EXISTS", key]));
    }
}

#[tokio::test]
async fn a_hand_over_and_a_shared_renewal_are_whole_in_the_middle_of_a_migration() {
    use leasehold_api::backend::{ReleaseRequest, RenewRequest, Renewal};
    use leasehold_api::{LockBackend, Mode};

    let cluster = Cluster::start();
    let backend = RedisBackend::connect(&cluster.url()).await.unwrap();
    let (writer, reader) = (request("x"), request("x").with_mode(Mode::Shared).with_place(LONG));
    attempt(&backend, &writer).await.unwrap();
    assert_eq!(attempt(&backend, &reader).await, None);
    let (slot, target) = (cluster.slot_of("lock:x"), cluster.other_primary("lock:x"));
    cluster.begin_migration(slot, target);

    // Done naively, the first deletes the lock's key on its way, and the second the ledger.
    backend.release(ReleaseRequest::new(writer.name().clone(), writer.owner())).await.unwrap();
    let fence = attempt(&backend, &reader).await.unwrap();
    let renewal = RenewRequest::new(reader.name().clone(), reader.owner(), fence, LONG);
    assert_eq!(backend.renew(renewal).await.unwrap(), Renewal::renewed());

    cluster.move_keys(slot, target);
    cluster.finish_migration(slot, target);
    assert_eq!(attempt(&backend, &request("x")).await, None, "a writer joined the reader");
}
