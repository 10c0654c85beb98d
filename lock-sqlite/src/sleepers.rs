//! This backend's waiters, and when to look in the file for news of them.
//!
//! SQLite cannot tell one process that another has written. Asking is cheap, though: it reads
//! shared memory and takes no write lock. So the worker asks often while the file is changing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use leasehold_api::backend::{AcquireRequest, Busy, Grant, Owner, Wake};
use tokio::sync::oneshot;

const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Sleepers {
    /// Dropping a sender means "try again".
    asleep: HashMap<Owner, (AcquireRequest, oneshot::Sender<Grant>)>,
    last_news: Instant,
    next_look: Instant,
    next_prune: Instant,
}

impl Sleepers {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { asleep: HashMap::new(), last_news: now, next_look: now, next_prune: now }
    }

    /// Gives a refusal its wake-up.
    pub(crate) fn add(&mut self, request: &AcquireRequest, busy: Busy) -> Busy {
        let (sender, woken) = oneshot::channel();
        if self.asleep.insert(request.owner(), (request.clone(), sender)).is_none() {
            self.last_news = Instant::now();
            self.next_look = self.next_look.min(self.last_news + SHORTEST_PAUSE);
        }
        busy.with_wakeup(async move { woken.await.map_or(Wake::Retry, Wake::Granted) })
    }

    /// The attempt that this owner is still asleep on.
    pub(crate) fn request(&self, owner: Owner) -> Option<AcquireRequest> {
        let (request, sender) = self.asleep.get(&owner)?;
        (!sender.is_closed()).then(|| request.clone())
    }

    /// If the waiter has just stopped listening, its next attempt or its release finds the grant.
    pub(crate) fn grant(&mut self, owner: Owner, grant: Grant) {
        if let Some((_, sender)) = self.asleep.remove(&owner) {
            let _ = sender.send(grant);
        }
    }

    pub(crate) fn wake(&mut self, owners: impl IntoIterator<Item = Owner>) {
        for owner in owners {
            self.asleep.remove(&owner);
        }
    }

    /// The time until the next look, or `None` if nobody waits.
    pub(crate) fn pause(&self) -> Option<Duration> {
        (!self.asleep.is_empty()).then(|| self.next_look.saturating_duration_since(Instant::now()))
    }

    /// Takes the result of a look: `None` if the file had not changed.
    pub(crate) fn looked(&mut self, woken: Option<Vec<Owner>>) {
        let now = Instant::now();
        if let Some(woken) = woken {
            self.last_news = now;
            self.wake(woken);
        }
        // A wake-up is then late by at most an eighth of the quiet time before it.
        self.next_look = now + ((now - self.last_news) / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if self.next_prune <= now {
            self.asleep.retain(|_, (_, sender)| !sender.is_closed());
            self.next_prune = now + PRUNE_EVERY;
        }
    }
}
