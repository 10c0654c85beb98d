//! Keeps leases alive while their guards exist.
//!
//! One task sleeps until the next lease is due. Each renewal then runs as a short task of its own,
//! so a slow one delays no other. Safety does not rest on any of this: a lease that is not renewed
//! turns lost by the clock alone.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::Instrument;

use super::clock::Moment;
use super::lease::{End, Lease};
use super::store::{Store, nearest_ttl, no_reply};
use crate::Error;
use crate::backend::{RenewRequest, Renewal};

/// How long the scheduler's task outlives the last lease, in case another comes.
const LINGER: Duration = Duration::from_secs(1);

/// Beyond this many leases, first renewals are brought forward by up to half, to spread them out.
const CROWD: usize = 1024;

/// A lease's key in the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LeaseId(u64);

#[derive(Debug)]
pub(super) struct Scheduler {
    pub(super) store: Store,
    agenda: Mutex<Agenda>,
    sooner: Notify,
}

#[derive(Debug, Default)]
struct Agenda {
    leases: BTreeMap<LeaseId, Tracked>,
    due: BTreeSet<(Instant, LeaseId)>,
    last_id: u64,
    /// When the task will next look, or `None` if there is no task.
    next_look: Option<Instant>,
    closed: bool,
}

#[derive(Debug)]
struct Tracked {
    lease: Lease,
    auto_renew: bool,
    keep_until: Option<Instant>,
    due: Instant,
}

impl Scheduler {
    pub(super) fn new(store: Store) -> Self {
        Self { store, agenda: Mutex::default(), sooner: Notify::new() }
    }

    /// Takes a lease into care, unless the client is closed. `sent` is when it was last confirmed.
    pub(super) fn track(
        self: &Arc<Self>,
        lease: &Lease,
        sent: Instant,
        auto_renew: bool,
        keep_until: Option<Instant>,
    ) -> Option<LeaseId> {
        let mut due = next_visit(lease, sent, auto_renew);
        let mut agenda = self.agenda.lock();
        if agenda.closed {
            return None;
        }
        agenda.last_id += 1;
        let id = LeaseId(agenda.last_id);
        if auto_renew && agenda.leases.len() >= CROWD && lease.cap().is_none() {
            // Leases taken in a rush would fall due in a rush, again and again, and the calls in
            // flight would take more memory than the leases do.
            due -= (due - sent).mul_f64(fastrand::Rng::with_seed(id.0).f64() / 2.0);
        }
        agenda.leases.insert(id, Tracked { lease: lease.clone(), auto_renew, keep_until, due });
        self.book(agenda, id, due);
        Some(id)
    }

    /// Stops caring for a lease. Returns false if `close` has taken it over.
    pub(super) fn forget(&self, id: LeaseId) -> bool {
        let mut agenda = self.agenda.lock();
        let Some(tracked) = agenda.leases.remove(&id) else { return false };
        agenda.due.remove(&(tracked.due, id));
        true
    }

    /// Refuses new leases, and gives up those there are, each with the end of its `hold_at_least`.
    pub(super) fn close(&self) -> Vec<(Lease, Option<Instant>)> {
        let mut agenda = self.agenda.lock();
        agenda.closed = true;
        agenda.due.clear();
        self.sooner.notify_one();
        let leases = std::mem::take(&mut agenda.leases);
        leases.into_values().map(|tracked| (tracked.lease, tracked.keep_until)).collect()
    }

    /// Makes one attempt to renew, and books the next visit if it succeeds.
    pub(super) async fn renew(self: &Arc<Self>, id: LeaseId, lease: &Lease) -> Result<(), Error> {
        let span = tracing::debug_span!("renew", lock = %lease.name(), fence = lease.fence());
        self.attempt(id, lease).instrument(span).await
    }

    async fn attempt(self: &Arc<Self>, id: LeaseId, lease: &Lease) -> Result<(), Error> {
        lease.check()?;
        let (store, sent) = (&self.store, Moment::now());
        let left = lease.cap().map(|cap| cap.saturating_duration_since(sent.instant()));
        let ttl = nearest_ttl(&store.capabilities, lease.ttl().min(left.unwrap_or(Duration::MAX)));
        let (name, owner) = lease.identity();
        let call = store.backend.renew(RenewRequest::new(name, owner, lease.fence(), ttl));
        match store.call("renew", store.call_timeout, call).await {
            Ok(Renewal::Renewed(_)) => {
                lease.confirm(sent, ttl)?;
                tracing::trace!(lock = lease.name(), fence = lease.fence(), "renewed");
                self.revisit(id, sent.instant());
                Ok(())
            }
            Ok(Renewal::NotHeld) => lease.end(End::NotHeld).and_then(|()| lease.check()),
            Err(error) => {
                lease.record_failure(error.clone());
                lease.check().and(Err(error))
            }
        }
    }

    fn revisit(self: &Arc<Self>, id: LeaseId, sent: Instant) {
        let mut agenda = self.agenda.lock();
        let Some(tracked) = agenda.leases.get_mut(&id) else { return };
        let due = next_visit(&tracked.lease, sent, tracked.auto_renew);
        let was_due = std::mem::replace(&mut tracked.due, due);
        agenda.due.remove(&(was_due, id));
        self.book(agenda, id, due);
    }

    fn book(
        self: &Arc<Self>,
        mut agenda: parking_lot::MutexGuard<'_, Agenda>,
        id: LeaseId,
        due: Instant,
    ) {
        agenda.due.insert((due, id));
        if agenda.next_look.is_some_and(|look| look <= due) {
            return;
        }
        let has_task = agenda.next_look.replace(due).is_some();
        // A runtime that is shutting down drops the task inside `spawn`, and that takes the mutex.
        drop(agenda);
        if has_task {
            self.sooner.notify_one();
        } else {
            tokio::spawn(Task(Some(self.clone())).run());
        }
    }

    /// Starts what is due. Returns when to look again, or `None` if the task is to end.
    fn dispatch(self: &Arc<Self>, last_seen_id: &mut u64) -> Option<Instant> {
        let now = Instant::now();
        let mut ready = Vec::new();
        let mut agenda = self.agenda.lock();
        while let Some(&(_, id)) = agenda.due.first().filter(|(due, _)| *due <= now) {
            agenda.due.pop_first();
            let tracked = agenda.leases.get(&id);
            ready.extend(tracked.map(|tracked| (id, tracked.lease.clone(), tracked.auto_renew)));
        }
        let was_busy = std::mem::replace(last_seen_id, agenda.last_id) != agenda.last_id;
        let soon = now + LINGER;
        let next_look = match agenda.due.first() {
            Some(&(due, _)) => Some(due.min(soon)),
            None => (!agenda.closed && (was_busy || !ready.is_empty())).then_some(soon),
        };
        agenda.next_look = next_look;
        drop(agenda);
        for (id, lease, auto_renew) in ready {
            // Without renewal the visit is at the deadline, where looking reports the loss.
            if lease.check().is_ok() && auto_renew && !lease.is_capped() {
                tokio::spawn(self.clone().renew_until_lost(id, lease));
            }
        }
        next_look
    }

    async fn renew_until_lost(self: Arc<Self>, id: LeaseId, lease: Lease) {
        let tenth = lease.ttl() / 10;
        let mut backoff = self.store.backoff(tenth.min(Duration::from_secs(1)));
        // A silent call may be lost or only slow, so it is joined by another and not replaced.
        let mut calls = FuturesUnordered::new();
        while lease.check().is_ok() {
            calls.push(self.renew(id, &lease));
            let patience = (lease.remaining() / 2).max(tenth.min(lease.remaining()));
            match tokio::time::timeout(patience, calls.next()).await {
                Ok(Some(Err(_))) => {
                    let succeeded = calls.by_ref().any(|result| ready(result.is_ok()));
                    let next_try = Instant::now() + backoff.pause();
                    if tokio::time::timeout_at(next_try, succeeded).await == Ok(true) {
                        return;
                    }
                    tokio::time::sleep_until(next_try).await;
                }
                Ok(_) => return,
                Err(_) => lease.record_failure(no_reply(patience)),
            }
        }
    }
}

fn next_visit(lease: &Lease, sent: Instant, auto_renew: bool) -> Instant {
    let deadline = lease.deadline().instant();
    if !auto_renew || lease.is_capped() {
        return deadline;
    }
    // The TTL in force can be shorter than the next one, after `hold_at_most` or a failed `renew`.
    sent + (lease.ttl() / 3).min(deadline.saturating_duration_since(sent) / 2)
}

/// The scheduler's task. If its runtime shuts down, the next lease starts another.
struct Task(Option<Arc<Scheduler>>);

impl Task {
    async fn run(mut self) {
        let mut last_seen_id = 0;
        while let Some(scheduler) = &self.0 {
            match scheduler.dispatch(&mut last_seen_id) {
                Some(look) => {
                    drop(tokio::time::timeout_at(look, scheduler.sooner.notified()).await)
                }
                None => self.0 = None,
            }
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(scheduler) = &self.0 {
            scheduler.agenda.lock().next_look = None;
        }
    }
}
