//! Users, sockets, TLS, and servers that are full, old or restricted.

use std::io::{Read, Write};
use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_api::{ErrorKind, Locks};
use leasehold_redis::{RedisBackend, RedisBuilder};
use parking_lot::Mutex;
use test_servers::{Certificates, Cluster, Redis, Sentinel};
use tracing::instrument::WithSubscriber;

use crate::support::*;

/// The first of the manual's ACL lines for a user, which is the least that takes locks.
fn least_rights(user: &str) -> Vec<&'static str> {
    let mut lines = include_str!("../../../docs/redis.md").lines();
    let line = lines.find(|line| line.starts_with(&format!("ACL SETUSER {user} on")));
    line.unwrap().split_whitespace().collect()
}

async fn contend(locks: &Locks) {
    let worker = async |_| {
        let guard = hold(locks, "x").await;
        guard.renew(PATIENCE).await.unwrap();
        tokio::time::sleep(ms(20)).await;
        guard.release().await.unwrap();
    };
    join_all((0..4).map(worker)).await;
}

#[tokio::test]
async fn the_least_rights_in_the_manual_work_by_polling() {
    for (user, mode) in [("app", "cas=lua"), ("watcher", "cas=watch")] {
        let server = Redis::builder().password("another").start();
        server.query::<()>(&least_rights(user));
        let locks = connect(&format!("redis://{user}:SECRET@{}?{mode}", server.addr())).await;
        contend(&locks).await;
        assert!(locks.warnings().await.unwrap()[0].contains("could not be checked"));
        fails(locks.list("").all().await, ErrorKind::Denied, "scan");
    }
}

#[tokio::test]
async fn each_missing_right_is_named() {
    let server = Redis::start();
    let url = format!("redis://app:SECRET@{}", server.addr());
    for right in least_rights("app").iter().filter_map(|word| word.strip_prefix('+')) {
        server.query::<()>(&least_rights("app"));
        server.query::<()>(&["ACL", "SETUSER", "app", &format!("-{right}")]);
        fails(RedisBackend::connect(&url).await, ErrorKind::Denied, right);
    }
    server.query::<()>(&least_rights("app"));
    fails(RedisBackend::connect(&format!("{url}?prefix=x:")).await, ErrorKind::Denied, "\"x:\"");
}

#[tokio::test]
async fn a_server_that_forbids_scripts_points_to_watch() {
    let server = Redis::start();
    server.query::<()>(&["ACL", "SETUSER", "default", "-@scripting"]);
    fails(RedisBackend::connect(&server.url()).await, ErrorKind::Denied, "cas=watch");
    contend(&client(server.addr(), "cas=watch").await).await;
}

#[tokio::test]
async fn a_server_that_is_too_old_says_to_upgrade_and_leaks_no_password() {
    let redis_6 = "%2\r\n+server\r\n+redis\r\n+version\r\n+6.2.14\r\n";
    let redis_5 = "-ERR unknown command `HELLO`, with args beginning with: `3`, `hunter2`\r\n";
    let renamed = "-ERR unknown command 'HELLO', with args beginning with: '3' 'hunter2'\r\n";
    for reply in [redis_6, redis_5, renamed] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://:hunter2@{}?cas=watch", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            while socket.read(&mut [0; 1024]).is_ok_and(|bytes| bytes > 0) {
                socket.write_all(reply.as_bytes()).unwrap();
            }
        });
        let message =
            fails(RedisBackend::connect(&url).await, ErrorKind::Unsupported, "7.0 or later");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn a_password_that_stops_working_is_denied_at_once_and_recovers() {
    for mode in BOTH_MODES {
        let server = Redis::start();
        let set_user = |rule| server.query::<()>(&["ACL", "SETUSER", "app", "resetpass", rule]);
        server.query::<()>(&["ACL", "SETUSER", "app", "on", "~*", "&*", "+@all"]);
        set_user(">p@ss/wörd:#?");
        let url = format!("redis://app:p@ss%2Fwörd:%23%3F@{}/3?{mode}", server.addr());
        let locks = connect(&url).await;
        let _held = hold(&locks, "in-3").await;
        assert!(server.query::<String>(&["INFO", "keyspace"]).contains("db3:keys=2"));

        set_user(">changed");
        server.query::<()>(&["CLIENT", "KILL", "USER", "app"]);
        fails(soon(locks.lock("x").acquire()).await, ErrorKind::Denied, "credentials");
        set_user(">p@ss/wörd:#?");
        contend(&locks).await;
    }
}

#[tokio::test]
async fn ipv6_and_unix_sockets_work() {
    let server = Redis::builder().ipv6().unix_socket().start();
    contend(&connect(&format!("redis://[::1]:{}", server.port())).await).await;
    let socket = server.socket_path();
    contend(&connect(&format!("redis+unix://{}?cas=watch", socket.display())).await).await;
}

#[tokio::test]
async fn a_full_server_still_renews_releases_and_hands_over() {
    let server = Redis::start();
    let locks = client(server.addr(), "").await;
    let guards = [hold(&locks, "x").await, locks.lock("y").shared().acquire().await.unwrap()];
    let waiter = tokio::spawn(locks.lock("x").acquire());
    until_waiting(&locks, "x", 1).await;
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

    fails(locks.lock("z").try_acquire().await, ErrorKind::Unavailable, "OOM");
    for guard in guards {
        guard.renew(LONG).await.unwrap();
        guard.release().await.unwrap();
    }
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    soon(waiter).await.unwrap().unwrap().release().await.unwrap();
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn eviction_is_warned_of_and_its_loss_is_reported() {
    let server = Redis::builder().arg("--maxmemory-policy", "volatile-lru").start();
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    let locks = client(server.addr(), "").with_subscriber(subscriber).await;
    let logged = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(logged.contains("WARN") && logged.contains("volatile-lru"), "{logged}");
    assert!(locks.warnings().await.unwrap()[0].contains("volatile-lru"));

    let guard = locks.lock("x").ttl(ms(6000)).acquire().await.unwrap();
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    fails(Err::<(), _>(soon(guard.lost()).await), ErrorKind::Lost, "no longer has it");
}

#[tokio::test]
async fn a_safe_server_draws_no_warning() {
    let server = Redis::builder().durable().start();
    assert_eq!(client(server.addr(), "").await.warnings().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn certificates_are_checked_both_ways() {
    let (ours, strangers) = (Certificates::generate(), Certificates::generate());
    let server = Redis::builder().tls(&ours).require_client_cert().start();
    let builder = || RedisBuilder::from_url(&server.url());
    fails(builder().connect().await, ErrorKind::Denied, "not trusted");
    fails(builder().tls_ca(strangers.ca()).connect().await, ErrorKind::Denied, "not trusted");

    // The server's alert races with its closing the socket, so the kind varies.
    let anonymous = builder().tls_ca(ours.ca()).connect().await.unwrap_err();
    assert!(anonymous.to_string().contains("client certificate"), "{anonymous}");

    let known = builder().tls_ca(ours.ca()).tls_cert(ours.client_cert(), ours.client_key());
    contend(&Locks::new(known.cas(leasehold_redis::Cas::Watch).connect().await.unwrap())).await;
}

#[tokio::test]
async fn every_topology_takes_tls_and_a_password() {
    let files = Certificates::generate();
    let secure = async |url: String| {
        let builder =
            RedisBuilder::from_url(&url).credentials("default", "secret").tls_ca(files.ca());
        contend(&Locks::new(builder.connect().await.unwrap())).await;
    };
    let sentinel = Sentinel::builder().tls(&files).password("secret").start();
    secure(sentinel.url()).await;
    let cluster = Cluster::builder().tls(&files).password("secret").start();
    secure(cluster.url()).await;
    let nodes = [(); 3].map(|()| Redis::builder().tls(&files).password("secret").start());
    secure(crate::redlock::url(&nodes, "").replace("redlock:", "redlocks:")).await;
}
