//! Leasehold's locks on PostgreSQL.
