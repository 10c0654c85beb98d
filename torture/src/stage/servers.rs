//! Starts a target's servers, and spells their URL.

use std::net::SocketAddr;

use anyhow::Result;
use tempfile::TempDir;
use test_servers::{Cluster, Postgres, Redis, RedisBuilder, Sentinel};

use crate::target::Target;

const REDLOCK_NODES: usize = 5;

pub(crate) enum Servers {
    Redis { server: Box<Redis>, cas: &'static str },
    Sentinel(Sentinel),
    Cluster(Cluster),
    Redlock(Vec<Redis>),
    Postgres(Postgres),
    Sqlite(TempDir),
}

impl Servers {
    pub(super) fn start(target: Target) -> Result<Self> {
        let redis = |cas| Self::Redis { server: Redis::builder().durable().start().into(), cas };
        let redlock = |node: RedisBuilder| {
            Self::Redlock((0..REDLOCK_NODES).map(|_| node.clone().start()).collect())
        };
        Ok(match target {
            Target::Redis => redis("lua"),
            Target::RedisWatch => redis("watch"),
            Target::Sentinel => Self::Sentinel(Sentinel::start()),
            Target::Cluster => Self::Cluster(Cluster::builder().replicas(1).start()),
            Target::Redlock => redlock(Redis::builder()),
            #[cfg(feature = "containers")]
            Target::RedlockContainers => redlock(Redis::builder().container()),
            // Without fsync the backend does not claim to survive a restart.
            Target::Postgres => Self::Postgres(Postgres::builder().setting("fsync", "on").start()),
            Target::Sqlite => Self::Sqlite(tempfile::tempdir()?),
        })
    }

    /// Every server that a client may talk to. Sentinels come before their data nodes.
    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        let of = |nodes: &[Redis]| nodes.iter().map(Redis::addr).collect::<Vec<_>>();
        match self {
            Self::Redis { server, .. } => vec![server.addr()],
            Self::Sentinel(group) => [of(group.sentinels()), of(group.nodes())].concat(),
            Self::Cluster(cluster) => of(cluster.nodes()),
            Self::Redlock(nodes) => of(nodes),
            Self::Postgres(server) => vec![server.addr()],
            Self::Sqlite(_) => Vec::new(),
        }
    }

    pub(super) fn name_each_other(&self) -> bool {
        matches!(self, Self::Sentinel(_) | Self::Cluster(_))
    }

    /// The URL, with `via` in place of [`addresses`](Self::addresses).
    pub(super) fn url(&self, via: &[SocketAddr]) -> String {
        let list = |hosts: &[SocketAddr]| {
            hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
        };
        match self {
            Self::Redis { cas, .. } => format!("redis://{}?cas={cas}", list(via)),
            Self::Sentinel(group) => {
                let sentinels = list(&via[..group.sentinels().len()]);
                format!("redis+sentinel://{sentinels}/{}", Sentinel::SERVICE)
            }
            Self::Cluster(_) => format!("redis+cluster://{}", list(via)),
            Self::Redlock(_) => format!("redlock://{}?max_ttl=2s", list(via)),
            Self::Postgres(server) => server.url_via(via[0]),
            Self::Sqlite(folder) => format!("sqlite://{}/locks.db", folder.path().display()),
        }
    }

    /// Sets whether a silent primary is replaced. In a strict phase it must not be, whether the
    /// silence is a fault or only a busy machine.
    pub(crate) fn allow_failover(&self, allowed: bool) {
        let millis = if allowed { "2000" } else { "600000" };
        match self {
            Self::Sentinel(group) => {
                let set = ["SENTINEL", "SET", Sentinel::SERVICE, "down-after-milliseconds", millis];
                group.sentinels().iter().for_each(|sentinel| sentinel.query::<()>(&set));
                group.wait_healthy();
            }
            Self::Cluster(cluster) => {
                let set = ["CONFIG", "SET", "cluster-node-timeout", millis];
                cluster.nodes().iter().for_each(|node| node.query::<()>(&set));
                cluster.wait_healthy();
            }
            _ => {}
        }
    }
}
