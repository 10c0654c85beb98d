//! Locks that live in one process's memory, for development and tests.

mod memory;

pub use memory::MemoryBackend;
