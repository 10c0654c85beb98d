//! An in-memory lock store for Leasehold, and a fake that injects faults.
