//! A description of a lock to take.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::guard::Guard;
use super::lease::Lease;
use super::shared::Client;
use super::terms::{Terms, common_setters};
use super::waiting::{self, Patience};
use crate::backend::Name;
use crate::{Error, ErrorKind};

/// A lock to take, and the terms to take it on. Made by [`Locks::lock`](crate::Locks::lock).
///
/// It holds nothing itself and can be used many times. Bad names and terms are reported when it is
/// used, before any I/O.
///
/// # Cancel safety
///
/// Its futures may be dropped at any point. A place in the queue is given up, and a grant that was
/// on its way is released, or at worst lapses after one TTL.
#[derive(Clone)]
#[must_use = "this only describes a lock: call `acquire` or `run` to take it"]
pub struct Lock {
    client: Arc<Client>,
    name: Result<Name, Error>,
    terms: Terms,
}

/// Whether [`Lock::try_run`] ran the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the work may have been skipped, or have failed"]
pub enum Outcome<T> {
    /// The work ran under the lock and returned this.
    Ran(T),
    /// The lock was busy, and the work was not started.
    Skipped,
}

impl Lock {
    pub(super) fn new(client: &Arc<Client>, name: &str) -> Self {
        let store = client.store();
        Self {
            client: client.clone(),
            name: store.name_for("acquiring", name),
            terms: Terms::new(store),
        }
    }

    common_setters!();

    /// With `false`, the lease ends after its TTL unless [`Guard::renew`] is called.
    pub fn auto_renew(mut self, enabled: bool) -> Self {
        self.terms.auto_renew = enabled;
        self
    }

    /// Keeps the lock taken for this long after the grant, even if it is released sooner or the
    /// process dies. That stops a quick job from running again on a replica whose clock is behind.
    pub fn hold_at_least(mut self, duration: Duration) -> Self {
        self.terms.at_least = Some(duration);
        self
    }

    /// Stops renewing so that the lease ends, as `Lost`, this long after the grant. That frees the
    /// lock from work that hangs.
    pub fn hold_at_most(mut self, duration: Duration) -> Self {
        self.terms.at_most = Some(duration);
        self
    }

    /// Waits for the lock.
    ///
    /// # Errors
    ///
    /// `Busy` once the [wait](Self::wait) is over. `Unavailable` if the store is down then, or has
    /// been down for the [outage timeout](crate::LocksBuilder::outage_timeout). Other errors are
    /// returned at once.
    pub fn acquire(&self) -> impl Future<Output = Result<Guard, Error>> + Send + use<> {
        let Self { client, name, terms } = self.clone();
        async move {
            let (name, patience) = (name?, Patience::starting_now(terms.wait));
            let guard = waiting::acquire(&client, &name, &terms, patience).await?;
            guard.ok_or_else(|| waiting::busy(&name, &terms))
        }
    }

    /// Makes one attempt, which does not pass those who are waiting. `None` means busy.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store does not answer: an outage is never reported as busy.
    pub fn try_acquire(&self) -> impl Future<Output = Result<Option<Guard>, Error>> + Send + use<> {
        let Self { client, name, terms } = self.clone();
        async move { waiting::acquire(&client, &name?, &terms, Patience::OneAttempt).await }
    }

    /// Waits for the lock, runs `work` under it, and releases it.
    ///
    /// If the lease is lost, the work is dropped at its current await. If the work finishes in
    /// time, its value is returned even when the release cannot reach the store.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), and `Lost` if the lease ended before the work did.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: AsyncFnOnce(Lease) -> T,
    {
        let acquire = self.acquire();
        async move { run_under(acquire.await?, work).await }
    }

    /// Like [`run`](Self::run), but skips the work if the lock is busy.
    ///
    /// # Errors
    ///
    /// Those of [`try_acquire`](Self::try_acquire), and `Lost` if the lease ended before the work.
    pub fn try_run<T, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<Outcome<T>, Error>> + use<T, F>
    where
        F: AsyncFnOnce(Lease) -> T,
    {
        let acquire = self.try_acquire();
        async move {
            let Some(guard) = acquire.await? else { return Ok(Outcome::Skipped) };
            run_under(guard, work).await.map(Outcome::Ran)
        }
    }
}

async fn run_under<T>(guard: Guard, work: impl AsyncFnOnce(Lease) -> T) -> Result<T, Error> {
    // The loss is looked at first, so that work never resumes after a stall that outlasted it.
    let value = tokio::select! {
        biased;
        reason = guard.lost() => return Err(reason),
        value = work(guard.lease()) => value,
    };
    match guard.release().await {
        Err(error) if error.kind() == ErrorKind::Lost => Err(error),
        Err(error) => {
            tracing::warn!(%error, "the work finished, but its lock is not yet released");
            Ok(value)
        }
        Ok(()) => Ok(value),
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("name", &self.name).field("terms", &self.terms).finish()
    }
}
