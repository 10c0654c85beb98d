//! The client: everything that is done once, above the contract, for every backend.
//!
//! Each module uses only those before it: `clock`, `telemetry` and `backoff`; `store` (calls with
//! a time limit); `lease` (trust); `renewal` (the scheduler); `shared` (a client's state); `claim`
//! (the duty to release); `closing` and `guard`; `terms` and `waiting`; `lock`, `multi` and
//! `admin`; `locks`.

mod admin;
mod backoff;
mod claim;
mod clock;
mod closing;
mod guard;
mod lease;
mod lock;
mod locks;
mod multi;
mod renewal;
mod shared;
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
