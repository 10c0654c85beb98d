//! A store that misbehaves on request.
//!
//! `handle` has the type and its faults, and `link` applies them to each call. `rival` plays another
//! program, `log` records the calls, and `assertions` checks what is left.

mod assertions;
mod handle;
mod link;
mod log;
mod rival;

pub use handle::FakeBackend;
pub use log::{Answer, Call, Operation};
