//! How far the run has got, over all targets.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::options::Options;

#[derive(Debug)]
pub(crate) struct Budget {
    started: Instant,
    duration: Duration,
    acquisitions: Total,
    faults: Total,
    abandoned: AtomicBool,
}

#[derive(Debug)]
struct Total {
    wanted: Option<u64>,
    reached: AtomicU64,
}

impl Budget {
    pub(crate) fn new(options: &Options) -> Self {
        let total = |wanted| Total { wanted, reached: AtomicU64::new(0) };
        Self {
            started: Instant::now(),
            duration: options.duration(),
            acquisitions: total(options.acquisitions),
            faults: total(options.faults),
            abandoned: AtomicBool::new(false),
        }
    }

    /// Counts one fault, and the acquisitions that came with it.
    pub(crate) fn spend(&self, acquisitions: usize) {
        self.faults.reached.fetch_add(1, Relaxed);
        self.acquisitions.reached.fetch_add(acquisitions as u64, Relaxed);
    }

    /// Whether this share of the time has gone, or this share of every total has been reached.
    pub(crate) fn is_spent(&self, share: f64) -> bool {
        self.started.elapsed().as_secs_f64() >= self.duration.as_secs_f64() * share
            || self.has_reached(share) == Some(true)
    }

    /// `None` if no total was asked for.
    pub(crate) fn has_reached(&self, share: f64) -> Option<bool> {
        let reached = |total: &Total| {
            Some(total.reached.load(Relaxed) as f64 >= total.wanted? as f64 * share)
        };
        [&self.acquisitions, &self.faults].into_iter().filter_map(reached).min()
    }

    /// Has every target wind up, since the run has already failed.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
