//! Waiting for conditions on a machine that may be busy.

use std::thread;
use std::time::{Duration, Instant};

/// Far longer than anything takes, since it is only ever reached by a test that fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Blocks the thread until `condition` holds.
///
/// # Panics
///
/// After a minute, with "timed out waiting until `what`".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    }
}
