//! Decides when pending operations are sent.
//!
//! A script call costs the server as much as ten operations within one. So on a short link, where
//! that cost is most of the round trip, operations wait until they are half as many as those in
//! flight. That keeps calls large, and still lets the server work while the client does. On a long
//! link waiting would cost more than it saves, and they go at once.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use super::pool::Priority;

/// The most operations that are sent at once. Lua's `unpack` fails at 8,000 items, and a long
/// script holds up every other client.
pub(super) const BATCH: usize = 128;
/// On a short link that is in use, fewer operations than this always wait.
const FEW: usize = 4;
/// This many never do.
const PLENTY: usize = 64;
/// Calls in flight for each priority. Fewer leave a long link idle, and more shrink the batches.
const IN_FLIGHT: usize = 4;
/// A link is short once any call has come back this soon.
const SHORT: Duration = Duration::from_micros(250);

pub(super) struct Pace {
    in_flight: [usize; 2],
    operations_in_flight: usize,
    /// Calls that wait for replicas take long however short the link is.
    is_replicated: bool,
    is_short: bool,
}

/// A call that has been sent.
pub(super) struct Flight {
    priority: Priority,
    operations: usize,
    departed: Instant,
}

/// Whether a lane that has just grown to this length may have become worth sending.
pub(super) fn is_threshold(length: usize) -> bool {
    length == 1 || length.is_power_of_two() && (FEW..=PLENTY).contains(&length)
}

impl Pace {
    pub(super) fn new(is_replicated: bool) -> Self {
        Self { in_flight: [0; 2], operations_in_flight: 0, is_replicated, is_short: false }
    }

    /// Lets the callers that were just answered bring their next operations. It takes no timer.
    pub(super) async fn gather(&self) {
        if self.is_idle() {
            tokio::task::yield_now().await;
        }
    }

    fn is_idle(&self) -> bool {
        self.in_flight == [0; 2]
    }

    /// The lanes to take a batch from, in order, given the length of the urgent and the ordinary.
    pub(super) fn lanes_to_send(
        &self,
        pending: [usize; 2],
    ) -> impl Iterator<Item = Priority> + use<> {
        let worthwhile = (self.operations_in_flight / 2).clamp(FEW, PLENTY);
        let batches = [0, 1].map(|lane| {
            let waits = self.is_short && !self.is_idle() && pending[lane] < worthwhile;
            let room = IN_FLIGHT.saturating_sub(self.in_flight[lane]);
            if waits { 0 } else { pending[lane].div_ceil(BATCH).min(room) }
        });
        repeat_n(Priority::Urgent, batches[0]).chain(repeat_n(Priority::Ordinary, batches[1]))
    }

    pub(super) fn depart(&mut self, priority: Priority, operations: usize) -> Flight {
        self.operations_in_flight += operations;
        self.in_flight[priority as usize] += 1;
        Flight { priority, operations, departed: Instant::now() }
    }

    pub(super) fn land(&mut self, flight: Flight) {
        self.in_flight[flight.priority as usize] -= 1;
        self.operations_in_flight -= flight.operations;
        self.is_short |= !self.is_replicated && flight.departed.elapsed() < SHORT;
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Ordinary, Urgent};
    use super::*;

    #[test]
    fn a_few_operations_wait_only_on_a_short_link_that_is_in_use() {
        let lanes = |pace: &Pace, pending| pace.lanes_to_send(pending).collect::<Vec<_>>();
        let mut pace = Pace::new(false);
        let flight = pace.depart(Ordinary, 20);
        assert_eq!(lanes(&pace, [1, 1]), [Urgent, Ordinary]);
        pace.is_short = true;
        assert_eq!(lanes(&pace, [1, 9]), []);
        assert_eq!(lanes(&pace, [10, 10_000]), [Urgent, Ordinary, Ordinary, Ordinary]);
        pace.land(flight);
        assert_eq!(lanes(&pace, [1, 1]), [Urgent, Ordinary]);
    }
}
