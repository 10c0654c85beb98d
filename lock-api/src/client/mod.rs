//! The client: everything that is done once, above the contract, for every backend.
//!
//! Each module uses only those before it: `clock`, `telemetry` and `backoff`; `store` (calls with
//! a time limit); `lease` (trust); `renewal` (the scheduler); `claim` (the duty to release);
//! `guard`; `terms` and `waiting`; `lock`, `multi` and `admin`; `locks`.

mod admin;
mod backoff;
mod claim;
mod clock;
mod guard;
mod lease;
mod lock;
mod locks;
mod multi;
mod renewal;
mod store;
mod telemetry;
mod terms;
mod waiting;

pub use admin::Listing;
pub use guard::Guard;
pub use lease::Lease;
pub use lock::{Lock, Outcome};
pub use locks::{Locks, LocksBuilder};
pub use multi::{MultiGuard, MultiLock};
