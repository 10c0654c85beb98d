//! The locks that workers fight over.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Short, so that a fault of a second or two outlasts a lease.
pub(crate) const TTL: Duration = Duration::from_millis(800);
pub(crate) const WORKERS: usize = 3;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Counted(u32),
}

impl Mode {
    /// The most holders that it tolerates, itself included.
    pub(crate) fn limit(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => usize::MAX,
            Self::Counted(holders) => holders as usize,
        }
    }
}

const EXCLUSIVE: &[Mode] = &[Mode::Exclusive];
const READ_WRITE: &[Mode] = &[Mode::Exclusive, Mode::Shared, Mode::Shared];
const COUNTED: &[Mode] = &[Mode::Counted(2)];
const MIXED: &[Mode] = &[Mode::Exclusive, Mode::Shared, Mode::Counted(2), Mode::Counted(3)];

/// A slow lock is held for long enough to be renewed, so every fault finds a holder.
const LOCKS: [(&str, &[Mode]); 8] = [
    ("mutex-a", EXCLUSIVE),
    ("mutex-b", EXCLUSIVE),
    ("read-write", READ_WRITE),
    ("semaphore", COUNTED),
    ("mixed", MIXED),
    ("slow-mutex", EXCLUSIVE),
    ("slow-read-write", READ_WRITE),
    ("slow-mixed", MIXED),
];

/// One of the hot locks above, which every worker wants, or one of the crowd's many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Name(usize);

impl Name {
    pub(crate) fn hot() -> impl Iterator<Item = Self> {
        (0..LOCKS.len()).map(Self)
    }

    pub(crate) fn slow() -> Vec<Self> {
        Self::hot().filter(|name| name.is_slow()).collect()
    }

    pub(crate) fn quick() -> Vec<Self> {
        Self::hot().filter(|name| !name.is_slow()).collect()
    }

    /// Two locks for each task of the crowd, when every worker has this many.
    pub(crate) fn crowd(tasks: usize) -> Vec<Self> {
        (LOCKS.len()..).take(2 * WORKERS * tasks).map(Self).collect()
    }

    pub(crate) fn is_slow(self) -> bool {
        LOCKS.get(self.0).is_some_and(|(name, _)| name.starts_with("slow-"))
    }

    /// The modes to choose from, on a store that has them all.
    pub(crate) fn modes(self) -> &'static [Mode] {
        LOCKS[self.0 % LOCKS.len()].1
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match LOCKS.get(self.0) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "crowd-{}", self.0),
        }
    }
}

/// One of `items`, which is not empty.
pub(crate) fn pick<T: Copy>(random: &mut fastrand::Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}
