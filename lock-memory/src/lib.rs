//! Locks that live in one process's memory, for development and tests.
//!
//! - [`MemoryBackend`] is a complete store.
//! - [`FakeBackend`] adds faults, a call log and assertions, to test code that takes locks.

mod fake;
mod memory;

pub use fake::{Answer, Call, FakeBackend, Operation};
pub use memory::MemoryBackend;
