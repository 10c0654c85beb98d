//! Clean-up that happens even if the test process is killed.
//!
//! A small shell waits on a pipe that only this process holds. The parent-death signal would not
//! do: it is Linux's alone, and fires when the thread that started the server ends.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Runs a shell script when it is dropped, or when this process ends without dropping it.
#[derive(Debug)]
pub(crate) struct Cleanup(Child);

impl Cleanup {
    /// The script finds `args` in `$1` and on, and `$dropped` is empty if this process died.
    pub(crate) fn new(script: &str, args: &[impl AsRef<OsStr>]) -> Self {
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("read -r dropped; {script}"), "test-servers-cleanup"])
            .args(args)
            // Out of reach of the Ctrl-C or group kill that ends the test.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.expect("starting /bin/sh"))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"yes\n");
        }
        let _ = self.0.wait();
    }
}

/// A temporary folder. Declare it after the server that uses it, so that it is dropped later.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("leasehold-").tempdir();
        let path = dir.expect("creating a temporary folder").keep();
        // After a kill, the server that writes here is being stopped at the same moment.
        let cleanup = Cleanup::new(r#"[ "$dropped" ] || sleep 2; rm -rf -- "$1""#, &[&path]);
        Self { path, _cleanup: cleanup }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::write(&path, contents)
            .unwrap_or_else(|error| panic!("writing {}: {error}", path.display()));
        path
    }
}
