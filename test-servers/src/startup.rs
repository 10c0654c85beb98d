//! Telling that a server has started, and trying again if its port was taken.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use crate::wait::wait_for;

/// Why a server did not start, in its own words.
#[derive(Debug)]
pub(crate) struct Failure(pub(crate) String);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// Waits for a server to log `ready`. Unlike an answer on its port, that cannot come from a stranger.
pub(crate) fn await_line(
    log: &Path,
    ready: &str,
    mut is_alive: impl FnMut() -> bool,
) -> Result<(), Failure> {
    let read = || fs::read_to_string(log).unwrap_or_default();
    wait_for(&format!("the server logs {ready:?}"), || {
        if read().contains(ready) {
            Some(Ok(()))
        } else {
            (!is_alive()).then(|| Err(Failure(read())))
        }
    })
}

/// Repeats `start` while it fails for a port in use, and panics on any other failure.
#[track_caller]
pub(crate) fn retry<T>(server: &str, mut start: impl FnMut() -> Result<T, Failure>) -> T {
    let mut attempts_left = 50;
    loop {
        let reason = match start() {
            Ok(started) => return started,
            Err(Failure(reason)) => reason,
        };
        let clash = reason.contains("already in use") || reason.contains("already allocated");
        assert!(clash && attempts_left > 0, "{server} did not start:\n{reason}");
        attempts_left -= 1;
        thread::sleep(Duration::from_millis(100));
    }
}
