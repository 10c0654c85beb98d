//! The faults that can be asked for, and those in force.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    Delay(Duration),
    Withhold,
    BlackHole,
    Cut,
    Refuse,
    Restore,
    Count,
    Stop,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, Default)]
pub(super) enum Admission {
    #[default]
    Forward,
    Swallow,
    Close,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Faults {
    pub(super) admission: Admission,
    pub(super) delay: Duration,
    pub(super) withhold: bool,
    /// A count, not a flag, so that a connection notices a black hole that is already over.
    pub(super) black_holes: u64,
}
