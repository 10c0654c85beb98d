//! The operations that are waiting to be sent to one server.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::failure::Failure;
use super::pace::{BATCH, is_threshold};
use super::pool::Priority;
use super::script::{Call, Delivery, Handling, Reply};

/// Abandoned operations are swept out of a lane that is this long, and has not moved for this long.
/// In one that moves they are kept: Redlock's releases to its slower nodes are among them.
const UNSWEPT: usize = 1024;
const STALLED: Duration = Duration::from_millis(500);

pub(super) struct Pending {
    pub(super) call: Call,
    pub(super) delivery: Delivery,
    reply: oneshot::Sender<Result<Reply, Failure>>,
    unanswered: Arc<()>,
}

impl Pending {
    pub(super) fn answer(self, answer: Result<Reply, Failure>) {
        // First, so that the caller's next operation does not take this one for company.
        drop(self.unanswered);
        let _ = self.reply.send(answer);
    }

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
    /// Each operation holds a clone until it is answered.
    unanswered: Arc<()>,
    last_was_alone: AtomicBool,
}

#[derive(Default)]
struct Lane {
    pending: VecDeque<Pending>,
    after_last_sweep: usize,
    /// When it was first seen to be long, if nothing has been taken since.
    long_since: Option<Instant>,
}

impl Queue {
    /// Prepares an operation, and says whether it is solitary: it overlaps with no other, and nor
    /// did the one before. The first of a burst is alone too, but is better off in a batch.
    pub(super) fn admit(
        &self,
        call: Call,
        delivery: Delivery,
        reply: oneshot::Sender<Result<Reply, Failure>>,
    ) -> (Pending, bool) {
        let unanswered = self.unanswered.clone();
        let is_alone = Arc::strong_count(&unanswered) == 2;
        let is_solitary = self.last_was_alone.swap(is_alone, Ordering::Relaxed) && is_alone;
        (Pending { call, delivery, reply, unanswered }, is_solitary)
    }

    pub(super) fn push(&self, pending: Pending) {
        let mut lane = self.lanes[pending.call.script.priority() as usize].lock();
        // A frozen server must not make the lane grow without end.
        if lane.pending.len() >= UNSWEPT.max(lane.after_last_sweep * 2)
            && lane.long_since.get_or_insert_with(Instant::now).elapsed() >= STALLED
        {
            lane.pending.retain(|pending| !pending.reply.is_closed());
            lane.after_last_sweep = lane.pending.len();
        }
        lane.pending.push_back(pending);
        let may_go = is_threshold(lane.pending.len());
        drop(lane);
        if may_go {
            self.arrived.notify_one();
        }
    }

    pub(super) fn len(&self, priority: Priority) -> usize {
        self.lanes[priority as usize].lock().pending.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.lock().pending.is_empty())
    }

    /// Takes the oldest operations of a lane, grouped into calls.
    pub(super) fn take(&self, priority: Priority) -> Vec<Vec<Pending>> {
        let mut lane = self.lanes[priority as usize].lock();
        let count = lane.pending.len().min(BATCH);
        lane.long_since = None;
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
        pending.answer(Err(failure.clone()));
    }
}
