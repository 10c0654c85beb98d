//! Format 1, as it is stored. Every later version must read these samples and write what an older
//! client can read, so they are never edited: a new format adds its own.

use std::time::Duration;

use leasehold_api::backend::{
    AcquireRequest, Claimant, Name, Owner, Release, ReleaseRequest, RenewRequest, Renewal,
};
use leasehold_api::{LockBackend, Locks, Mode};
use leasehold_redis::RedisBackend;
use test_servers::{Cluster, Redis};

use crate::support::*;

const A: &str = "aaaaaaaaaaaa4aaa8aaaaaaaaaaaaaaa";
const B: &str = "bbbbbbbbbbbb4bbb8bbbbbbbbbbbbbbb";
/// Commands that recreate the samples, one to a line, with tabs between their words.
const SAMPLE: &str = include_str!("format-1.txt");

fn load(server: &Redis, section: &str) {
    let lines = SAMPLE.lines().skip_while(|line| *line != section).skip(1);
    for line in lines.take_while(|line| !line.is_empty()) {
        server.query::<()>(&line.replace('␟', "\x1f").split('\t').collect::<Vec<_>>());
    }
}

fn parts(name: &str, token: &str) -> (Name, Owner) {
    (Name::new(name).unwrap(), token.parse().unwrap())
}

async fn renew_and_release(backend: &RedisBackend, name: &str, fence: u64) {
    let (name, owner) = parts(name, A);
    let renewal = RenewRequest::new(name.clone(), owner, fence, Duration::from_secs(30));
    assert_eq!(backend.renew(renewal).await.unwrap(), Renewal::renewed());
    assert_eq!(
        backend.release(ReleaseRequest::new(name, owner)).await.unwrap(),
        Release::released()
    );
}

#[tokio::test]
async fn an_exclusive_hold_and_the_counter_are_read() {
    for mode in BOTH_MODES {
        let server = Redis::start();
        load(&server, "[exclusive]");
        let backend = backend(server.addr(), mode).await;
        let locks = Locks::new(backend.clone());
        let info = locks.inspect("billing").await.unwrap();
        let holder = &info.holders()[0];
        assert_eq!(
            (holder.fence(), holder.pid(), holder.host(), holder.label()),
            (Some(7_000_000_000_000_001), Some(42), Some("web 1"), Some("nightly run"))
        );
        assert!(is_busy(&locks, "billing").await);
        renew_and_release(&backend, "billing", 7_000_000_000_000_001).await;
        assert!(hold(&locks, "billing").await.fence() > 7_000_000_000_000_001);
    }
}

#[tokio::test]
async fn a_shared_hold_and_its_queue_are_read() {
    let server = Redis::start();
    load(&server, "[shared]");
    let backend = backend(server.addr(), "").await;
    let locks = Locks::new(backend.clone());
    let info = locks.inspect("config").await.unwrap();
    assert_eq!((info.holders()[0].mode(), info.waiting()), (Mode::Shared, 1));

    renew_and_release(&backend, "config", 1_700_000_000_000_002).await;
    assert!(is_busy(&locks, "config").await, "the stored waiter lost its turn");
    let (name, owner) = parts("config", B);
    assert!(attempt(&backend, &AcquireRequest::new(name, owner, LONG)).await.is_some());
}

#[tokio::test]
async fn a_redlock_hold_and_marker_are_read() {
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    for node in &nodes {
        load(node, "[redlock]");
        let info: String = node.query(&["INFO", "server"]);
        let run_id = &info.split_once("run_id:").unwrap().1[..40];
        server_marker(node, &format!("{run_id} 0"));
    }
    let backend = RedisBackend::connect(&crate::redlock::url(&nodes, "")).await.unwrap();
    let locks = Locks::new(backend.clone());
    for name in ["billing", "restored"] {
        assert!(is_busy(&locks, name).await);
        let holder = locks.inspect(name).await.unwrap().holders()[0].clone();
        assert_eq!(holder.fence(), Some(7_000_000_000_000_001));
        renew_and_release(&backend, name, 7_000_000_000_000_001).await;
        assert!(hold(&locks, name).await.fence() > 7_000_000_000_000_001);
    }
}

fn server_marker(node: &Redis, value: &str) {
    node.query::<()>(&["SET", "lock:\x1fredlock", value]);
}

#[tokio::test]
async fn what_is_written_has_the_shape_of_the_samples() {
    // Every run of digits becomes one 0, which leaves the structure.
    let shape = |text: &str| {
        let mut shape: Vec<_> =
            text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
        shape.dedup_by(|a, b| *a == '0' && *b == '0');
        shape.into_iter().collect::<String>()
    };
    let dump = |server: &Redis| {
        let mut stored: Vec<String> = server.query(&["ZRANGE", "lock:\x1fqueue:config", "0", "-1"]);
        stored.extend(server.query::<Vec<String>>(&["MGET", "lock:billing", "lock:config"]));
        stored.extend(server.query::<Vec<String>>(&["ZRANGE", COUNTER, "0", "-1"]));
        // A waiter's address starts with a random id, so only its length is compared.
        let without_id = |text: &String| match text.split_once(" q ") {
            Some((owner, rest)) => {
                let mut fields: Vec<_> = rest.split(' ').map(String::from).collect();
                fields[4] = "i".repeat(fields[4].len());
                shape(&format!("{owner} q {}", fields.join(" ")))
            }
            None => shape(text),
        };
        stored.iter().map(without_id).collect::<Vec<_>>()
    };
    let (sample, written) = (Redis::start(), Redis::start());
    load(&sample, "[exclusive]");
    load(&sample, "[shared]");

    let backend = backend(written.addr(), "").await;
    let claim = |name, token| {
        let (name, owner) = parts(name, token);
        let claimant = Claimant::new("web 1", 42).with_label("nightly run");
        AcquireRequest::new(name, owner, LONG).with_claimant(claimant)
    };
    attempt(&backend, &claim("billing", A)).await;
    attempt(&backend, &claim("config", A).with_mode(Mode::Shared)).await;
    attempt(&backend, &claim("config", B).with_place(LONG * 2)).await;
    assert_eq!(dump(&written), dump(&sample));
}

#[tokio::test]
async fn a_cluster_names_its_keys_by_slot() {
    let cluster = Cluster::start();
    let _reader = connect(&cluster.url()).await.lock("{0}config").shared().acquire().await.unwrap();
    let mut keys: Vec<String> = cluster.primary_of("{0}").query(&["KEYS", "*"]);
    keys.sort();
    assert_eq!(keys, ["lock:\x1f{0}fence", "lock:\x1f{0}queue:{0}config", "lock:{0}config"]);
}
