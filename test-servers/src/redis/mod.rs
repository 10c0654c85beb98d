//! Redis and Valkey: one server, and the topologies built from several.

mod cluster;
mod config;
#[cfg(feature = "containers")]
mod container;
mod instance;
mod sentinel;
mod server;

pub use cluster::{Cluster, ClusterBuilder};
pub use sentinel::{Sentinel, SentinelBuilder};
pub use server::{Redis, RedisBuilder};
