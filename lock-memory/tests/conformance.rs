//! The conformance kit, run on the memory store.
//!
//! A store with a server adds `with_proxy`, `with_restart` and `with_footprint`: see [`Suite`].

use std::process::ExitCode;

use leasehold_memory::MemoryBackend;
use leasehold_testkit::{Suite, Suites};

fn main() -> ExitCode {
    let memory = |name| Suite::new(name, MemoryBackend::new, async |store| Ok(store.clone()));
    Suites::new()
        .with(memory("memory").with_paused_time())
        // Only in real time do clients race on several threads.
        .with(memory("memory_real_time"))
        .run()
}
