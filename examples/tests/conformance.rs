//! The conformance kit, run on the folder backend and on the prefixing wrapper.

use std::process::ExitCode;

use leasehold::memory::MemoryBackend;
use leasehold_examples::{FolderBackend, Prefixed};
use leasehold_testkit::{Suite, Suites};

fn main() -> ExitCode {
    let new_folder = || tempfile::tempdir().expect("a temporary folder can be made");
    let folder = Suite::new("folder", new_folder, async |dir| Ok(FolderBackend::new(dir.path())))
        .with_footprint(|dir| {
            // Counts holds and not files, of which there is a fixed number.
            let files = dir.path().read_dir().expect("the folder exists").flatten();
            let texts = files.flat_map(|file| std::fs::read_to_string(file.path()));
            texts.map(|text| text.matches("\"owner\"").count()).sum()
        });
    let prefixed = Suite::new("prefixed", MemoryBackend::new, async |store| {
        Prefixed::new("tenant-7/", store.clone())
    });
    Suites::new().with(folder).with(prefixed.with_paused_time()).run()
}
