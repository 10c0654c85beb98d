//! One node leads, the rest stand by, and another takes over when the leader stops.
//!
//! `cargo run --example leader_election` uses memory. Set `LEASEHOLD_URL` for another store.

use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::{Error, ErrorKind, Fence, Lease, Locks};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("LEASEHOLD_URL").unwrap_or("memory://".into());
    demo(leasehold::connect(&url).await?).await
}

pub(crate) async fn demo(locks: Locks) -> Result<()> {
    let (announce, mut elected) = mpsc::unbounded_channel();
    let mut cluster = JoinSet::new();
    let nodes =
        [0, 1, 2].map(|node| cluster.spawn(campaign(locks.clone(), node, announce.clone())));

    let mut last_term = 0;
    for _ in &nodes {
        let (leader, term) = tokio::select! {
            Some(news) = elected.recv() => news,
            Some(Ok(error)) = cluster.join_next() => return Err(error.into()),
        };
        ensure!(term > last_term, "term {term} came after term {last_term}");
        last_term = term;
        tokio::time::sleep(Duration::from_millis(100)).await;
        ensure!(elected.is_empty(), "a second node was elected while node {leader} was leading");

        // A node that stops hands over at once. One that crashes is replaced after the TTL.
        println!("node {leader} stops");
        nodes[leader].abort();
        cluster.join_next().await;
    }
    Ok(locks.close().await?)
}

/// Leads whenever it can, and returns only an error that trying again would not cure.
async fn campaign(locks: Locks, node: usize, announce: UnboundedSender<(usize, Fence)>) -> Error {
    let office = locks.lock("leader").ttl(Duration::from_secs(10)).label(format!("node {node}"));
    loop {
        let announce = announce.clone();
        // `run` drops the leader's work the moment the lease is in doubt.
        let Err(error) = office.run(async move |lease| lead(node, lease, announce).await).await;
        match error.kind() {
            ErrorKind::Lost | ErrorKind::Unavailable => println!("node {node} stands by: {error}"),
            _ => return error,
        }
    }
}

/// The fence numbers the term. Send it with each order, so that followers can ignore an old leader.
async fn lead(
    node: usize,
    lease: Lease,
    announce: UnboundedSender<(usize, Fence)>,
) -> std::convert::Infallible {
    println!("node {node} leads in term {}", lease.fence());
    let _ = announce.send((node, lease.fence()));
    std::future::pending().await
}
