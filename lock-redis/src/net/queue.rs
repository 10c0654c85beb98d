//! The operations that are waiting to be sent to one server.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::failure::Failure;
use super::pool::Priority;
use super::script::{Call, Delivery, Handling, Reply};

/// Lua's `unpack` fails at 8,000 items, and a long script holds up every other client.
const BATCH: usize = 128;
/// A lane may grow to this length before abandoned operations are swept out of it.
const UNSWEPT: usize = 1024;

pub(super) struct Pending {
    pub(super) call: Call,
    pub(super) delivery: Delivery,
    pub(super) reply: oneshot::Sender<Result<Reply, Failure>>,
}

impl Pending {
    pub(super) fn is_wanted(&self) -> bool {
        self.call.script.handling == Handling::Detached || !self.reply.is_closed()
    }

    fn can_join(&self, other: &Self) -> bool {
        (self.delivery, other.delivery) == (Delivery::Batched, Delivery::Batched)
            && self.call.slot == other.call.slot
            && std::ptr::eq(self.call.script, other.call.script)
    }
}

#[derive(Default)]
pub(super) struct Queue {
    lanes: [Mutex<Lane>; 2],
    pub(super) arrived: Notify,
}

#[derive(Default)]
struct Lane {
    pending: VecDeque<Pending>,
    after_last_sweep: usize,
}

impl Queue {
    pub(super) fn push(&self, pending: Pending) {
        let mut lane = self.lanes[pending.call.script.priority() as usize].lock();
        // A frozen server must not make the lane grow without end.
        if lane.pending.len() >= UNSWEPT.max(lane.after_last_sweep * 2) {
            lane.pending.retain(|pending| !pending.reply.is_closed());
            lane.after_last_sweep = lane.pending.len();
        }
        lane.pending.push_back(pending);
        let is_first = lane.pending.len() == 1;
        drop(lane);
        if is_first {
            self.arrived.notify_one();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.lock().pending.is_empty())
    }

    /// Takes the oldest operations of a lane, grouped into calls.
    pub(super) fn take(&self, priority: Priority) -> Vec<Vec<Pending>> {
        let mut lane = self.lanes[priority as usize].lock();
        let count = lane.pending.len().min(BATCH);
        let mut groups: Vec<Vec<Pending>> = Vec::new();
        for pending in lane.pending.drain(..count) {
            match groups.iter_mut().find(|group| group[0].can_join(&pending)) {
                Some(group) => group.push(pending),
                None => groups.push(vec![pending]),
            }
        }
        if lane.pending.is_empty() {
            lane.pending.shrink_to(UNSWEPT);
            lane.after_last_sweep = 0;
        }
        groups
    }

    pub(super) fn fail_all(&self, failure: &Failure) {
        for lane in &self.lanes {
            let Lane { pending, .. } = std::mem::take(&mut *lane.lock());
            fail(pending, failure);
        }
    }
}

pub(super) fn fail(group: impl IntoIterator<Item = Pending>, failure: &Failure) {
    for pending in group {
        let _ = pending.reply.send(Err(failure.clone()));
    }
}
