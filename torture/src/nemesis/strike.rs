//! What every fault has to work with.

use std::thread;

use crate::crew::Crew;
use crate::stage::Stage;
use crate::workload::TTL;

pub(crate) struct Strike<'a> {
    pub(crate) stage: &'a Stage,
    pub(crate) crew: &'a Crew,
    pub(crate) random: fastrand::Rng,
}

impl Strike<'_> {
    pub(super) fn note(&self, step: impl Into<String>) {
        self.crew.ledger.lock().note(step.into());
    }

    /// Lets the fault last: sometimes briefly enough for leases to survive it, and sometimes not.
    pub(super) fn linger(&mut self) {
        thread::sleep(TTL.mul_f64(0.1 + 1.9 * self.random.f64()));
    }

    /// From `least` to `most` different numbers below `count`.
    pub(super) fn some_of(&mut self, count: usize, least: usize, most: usize) -> Vec<usize> {
        let amount = self.random.usize(least..=most);
        self.random.choose_multiple(0..count, amount)
    }
}
