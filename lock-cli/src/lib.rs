//! The leasehold command: run a program under a distributed lock, and see or break locks.
