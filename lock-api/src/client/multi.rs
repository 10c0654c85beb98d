//! Several locks, all or none.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::guard::Guard;
use super::lease::Lease;
use super::shared::Client;
use super::terms::{Terms, common_setters};
use super::waiting::{self, Patience};
use crate::backend::Name;
use crate::limits::MAX_NAMES;
use crate::{Error, ErrorKind};

/// Several locks to take together. Made by [`Locks::lock_all`](crate::Locks::lock_all).
///
/// Names are taken one by one in byte order, so two sets never deadlock. Those already taken are
/// renewed while the next is awaited.
///
/// # Cancel safety
///
/// Dropping one of its futures releases whatever it had taken.
#[derive(Clone)]
#[must_use = "this only describes the locks: call `acquire` to take them"]
pub struct MultiLock {
    client: Arc<Client>,
    names: Result<Arc<[Name]>, Error>,
    terms: Terms,
}

impl MultiLock {
    pub(super) fn new(client: &Arc<Client>, names: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let store = client.store();
        let names = distinct(names.map(|name| store.name_for("acquiring", name.as_ref())));
        Self { client: client.clone(), names, terms: Terms::new(store) }
    }

    common_setters!();

    /// Waits for all of the locks. One [wait](Self::wait) covers the whole set.
    ///
    /// # Errors
    ///
    /// Those of [`Lock::acquire`](crate::Lock::acquire), and `Lost` if one lock was lost while
    /// another was awaited and no time is left to start again. Nothing stays held.
    pub fn acquire(&self) -> impl Future<Output = Result<MultiGuard, Error>> + Send + use<> {
        let set = self.clone();
        async move {
            let patience = Patience::starting_now(set.terms.wait);
            loop {
                match set.take(patience).await {
                    Err(error) if error.kind() == ErrorKind::Lost && !patience.left().is_zero() => {
                    }
                    result => return result,
                }
            }
        }
    }

    /// Makes one attempt at each lock. `None` means that one was busy, and nothing is held.
    ///
    /// # Errors
    ///
    /// Those of [`Lock::try_acquire`](crate::Lock::try_acquire), and `Lost` if one lock was lost
    /// before the last was granted.
    pub fn try_acquire(
        &self,
    ) -> impl Future<Output = Result<Option<MultiGuard>, Error>> + Send + use<> {
        let set = self.clone();
        async move {
            match set.take(Patience::OneAttempt).await {
                Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
                result => result.map(Some),
            }
        }
    }

    async fn take(&self, patience: Patience) -> Result<MultiGuard, Error> {
        let names = self.names.clone()?;
        let mut taken = MultiGuard { guards: Vec::with_capacity(names.len()) };
        let mut losses = FuturesUnordered::new();
        for name in names.iter() {
            // Waiting on with a hole in the set would keep the rest from others for nothing.
            let next = tokio::select! {
                biased;
                next = waiting::acquire(&self.client, name, &self.terms, patience) => next?,
                Some(reason) = losses.next() => return Err(reason),
            };
            let Some(guard) = next else {
                // The store is answering, so finish the clean-up before reporting busy.
                let _ = taken.release().await;
                return Err(waiting::busy(name, &self.terms));
            };
            losses.push(guard.lost());
            taken.guards.push(guard);
        }
        taken.check().map(|()| taken)
    }
}

fn distinct(names: impl Iterator<Item = Result<Name, Error>>) -> Result<Arc<[Name]>, Error> {
    let mut sorted = BTreeSet::new();
    for name in names {
        sorted.insert(name?);
        if sorted.len() > MAX_NAMES {
            return Err(Error::invalid(format!("lock_all takes at most {MAX_NAMES} names")));
        }
    }
    if sorted.is_empty() {
        return Err(Error::invalid("lock_all needs at least one name"));
    }
    Ok(sorted.into_iter().collect())
}

impl fmt::Debug for MultiLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiLock").field("names", &self.names).field("terms", &self.terms).finish()
    }
}

/// Several held locks. Dropping it releases them all in the background.
#[derive(Debug)]
#[must_use = "the locks are released as soon as the guard is dropped"]
pub struct MultiGuard {
    /// In name order, and never empty once a user has it.
    guards: Vec<Guard>,
}

impl MultiGuard {
    /// The lease on one of the names, or `None` if it was not in the set.
    pub fn lease(&self, name: impl AsRef<str>) -> Option<&Lease> {
        let index = self.guards.binary_search_by(|guard| guard.name().cmp(name.as_ref())).ok()?;
        Some(&self.guards[index])
    }

    /// Every lease, in name order.
    pub fn leases(&self) -> impl ExactSizeIterator<Item = &Lease> {
        self.guards.iter().map(|guard| &**guard)
    }

    /// Says whether every lease can still be trusted, without I/O.
    ///
    /// # Errors
    ///
    /// `Lost`, naming a lock that is.
    pub fn check(&self) -> Result<(), Error> {
        self.leases().try_for_each(Lease::check)
    }

    /// How long all of the leases can be trusted without another renewal.
    pub fn remaining(&self) -> Duration {
        self.leases().map(Lease::remaining).min().unwrap_or_default()
    }

    /// Resolves, with the reason, when any of the leases is lost.
    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        let losses: Vec<_> = self.leases().map(|lease| Box::pin(lease.lost())).collect();
        async move { futures_util::future::select_all(losses).await.0 }
    }

    /// Releases every lock, as [`Guard::release`] does.
    ///
    /// # Errors
    ///
    /// `Lost` if any lease was lost while held, and otherwise the first failure.
    pub async fn release(self) -> Result<(), Error> {
        let results = join_all(self.guards.into_iter().map(Guard::release)).await;
        let errors = results.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| error.kind() != ErrorKind::Lost).map_or(Ok(()), Err)
    }
}
