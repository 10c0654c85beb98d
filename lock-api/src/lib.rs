//! The backend contract and the client of Leasehold's distributed locks.
