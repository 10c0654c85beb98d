//! Leasehold's locks on Redis and Valkey: one server, Sentinel, Cluster and Redlock.
