//! Redlock's fences when a node is slow, and its steps arrive late.

use leasehold_api::Fence;
use leasehold_api::backend::{AcquireRequest, Name, Owner};
use leasehold_redis::RedisBackend;
use leasehold_testkit::Proxy;
use test_servers::Redis;

use crate::redlock::{has, start, url};
use crate::support::*;

/// Three nodes, and a claim on "x" by a client that reaches each through a proxy.
struct Set {
    nodes: [Redis; 3],
    links: [Proxy; 3],
    backend: RedisBackend,
    request: AcquireRequest,
}

impl Set {
    async fn start() -> Self {
        let nodes = start::<3>();
        let links = nodes.each_ref().map(|node| Proxy::start(node.addr()).unwrap());
        let hosts = links.each_ref().map(|link| link.addr().to_string()).join(",");
        let backend = RedisBackend::connect(&format!("redlock://{hosts}?reply_timeout=10m")).await;
        let request = AcquireRequest::new(Name::new("x").unwrap(), Owner::random(), PATIENCE);
        Self { nodes, links, backend: backend.unwrap(), request }
    }

    async fn acquire(&self) -> Fence {
        attempt(&self.backend, &self.request).await.expect("the answer was busy")
    }

    fn is_confirmed(&self, node: usize) -> bool {
        let value = self.nodes[node].query::<Option<String>>(&["GET", "lock:x"]);
        value.is_some_and(|value| value.split(' ').nth(2) != Some("0"))
    }

    /// Ends the key on the first node, as its expiry would, and lets a rival hold the lock once.
    async fn rival_comes_and_goes(&self) -> Fence {
        self.nodes[0].query::<()>(&["DEL", "lock:x"]);
        let guard = hold(&connect(&url(&self.nodes, "")).await, "x").await;
        let fence = guard.fence();
        guard.release().await.unwrap();
        until("it is gone", async || !has(&self.nodes[0], "x") && !has(&self.nodes[2], "x")).await;
        fence
    }
}

#[tokio::test]
async fn a_repeated_acquire_waits_for_the_slow_node_of_a_bare_majority() {
    let set = Set::start().await;
    let rivals_bid = format!("lh1 {}.1 0 1 1 host ", "a".repeat(32));
    set.nodes[2].query::<()>(&["SET", "lock:x", &rivals_bid]);
    let first = set.acquire().await;
    set.links[0].delay(ms(100));

    assert_eq!(set.acquire().await, first, "with a rival's bid on the third node");
    set.nodes[2].query::<()>(&["DEL", "lock:x"]);
    assert_eq!(set.acquire().await, first, "with nothing on the third node");
}

#[tokio::test]
async fn late_steps_do_not_bring_back_a_fence_that_a_rival_has_passed() {
    let set = Set::start().await;
    set.links[2].delay(LONG);
    set.acquire().await;
    let rivals = set.rival_comes_and_goes().await;
    set.links[2].restore();
    until("a majority has the old fence again", async || set.is_confirmed(2)).await;

    let repeated = set.acquire().await;
    assert!(repeated > rivals);
    assert_eq!(set.acquire().await, repeated);
}

#[tokio::test]
async fn a_bid_that_a_rival_has_passed_is_not_confirmed_by_a_late_node() {
    let set = Set::start().await;
    // The nodes learn the script, so that a step needs no second round trip.
    hold(&connect(&url(&set.nodes, "")).await, "other").await.release().await.unwrap();
    set.links[0].withhold_replies();
    set.links[2].delay(LONG);
    let meanwhile = async {
        until("two have the bid", async || set.nodes[..2].iter().all(|node| has(node, "x"))).await;
        let rivals = set.rival_comes_and_goes().await;
        set.links[0].restore();
        until("the second round has begun", async || set.is_confirmed(1)).await;
        set.links[2].restore();
        rivals
    };
    let (ours, rivals) = tokio::join!(set.acquire(), meanwhile);
    assert!(ours > rivals);
}

#[tokio::test]
async fn a_repeated_acquire_is_granted_when_only_restored_keys_are_left() {
    let set = Set::start().await;
    let first = set.acquire().await;
    let restored = format!("lh1 {}.0123abcd {first} 1 1 host ", set.request.owner().token());
    for node in &set.nodes {
        node.query::<()>(&["SET", "lock:x", &restored]);
    }
    let repeated = set.acquire().await;
    assert!(repeated > first);
    assert_eq!(set.acquire().await, repeated);
}
