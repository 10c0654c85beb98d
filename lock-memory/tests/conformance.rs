//! The conformance kit, run on the memory store and on the fake with no faults set.
//!
//! A store with a server adds `with_proxy`, `with_restart` and `with_footprint`: see [`Suite`].

use std::process::ExitCode;

use leasehold_memory::{FakeBackend, MemoryBackend};
use leasehold_testkit::{Suite, Suites};

fn main() -> ExitCode {
    let memory = |name| Suite::new(name, MemoryBackend::new, async |store| Ok(store.clone()));
    let fake = Suite::new("fake", FakeBackend::new, async |store| Ok(store.new_client()));
    Suites::new()
        .with(memory("memory").with_paused_time())
        // Only in real time do clients race on several threads.
        .with(memory("memory_real_time"))
        .with(fake.with_paused_time())
        .run()
}
