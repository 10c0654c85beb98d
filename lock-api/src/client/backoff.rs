//! Growing, jittered pauses between tries.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(4);

#[derive(Debug)]
pub(super) struct Backoff {
    next: Duration,
    longest: Duration,
    seed: u64,
}

impl Backoff {
    pub(super) fn new(longest: Duration, seed: u64) -> Self {
        Self { next: FIRST, longest, seed }
    }

    pub(super) fn reset(&mut self) {
        self.next = FIRST;
    }

    /// Between half and all of a ceiling that doubles each time.
    pub(super) fn pause(&mut self) -> Duration {
        let ceiling = self.next.min(self.longest);
        self.next = ceiling * 2;
        let mut random = fastrand::Rng::with_seed(self.seed);
        let pause = ceiling.mul_f64(0.5 + random.f64() / 2.0);
        self.seed = random.get_seed();
        pause
    }
}
