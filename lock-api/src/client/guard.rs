//! A held lock.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use tokio::time::Instant;

use super::claim::Claim;
use super::clock::human;
use super::lease::{End, Lease};
use super::renewal::LeaseId;
use super::shared::closed;
use crate::backend::Release;
use crate::{Error, ErrorKind};

/// A held lock, renewed in the background until it is released, dropped or lost.
///
/// It dereferences to its [`Lease`]. It may be dropped on any thread, which releases the lock in
/// the background. Call [`release`](Self::release) to learn the result, or
/// [`Locks::close`](crate::Locks::close) before the program exits.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard {
    lease: Lease,
    claim: Claim,
    id: LeaseId,
    keep_until: Option<Instant>,
    given_up: bool,
}

impl Guard {
    /// Moves the duty to release from an attempt to a guard, whose request was sent at `sent`.
    pub(super) fn new(
        mut claim: Claim,
        lease: Lease,
        sent: Instant,
        auto_renew: bool,
        keep_until: Option<Instant>,
    ) -> Result<Self, Error> {
        let Some(id) = claim.client.scheduler.track(&lease, sent, auto_renew, keep_until) else {
            let _ = lease.end(End::Released);
            return Err(closed());
        };
        claim.discharge();
        Ok(Self { lease, claim, id, keep_until, given_up: false })
    }

    /// A view of the hold to hand to other code.
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Makes the lease last at least `ttl` from now, and sets the TTL of later renewals.
    ///
    /// It never shortens the lease, nor carries it past `hold_at_most`.
    ///
    /// # Errors
    ///
    /// `Lost` if the lease has ended, and `Invalid` for a TTL out of bounds. After any other error
    /// the lease still stands until its deadline.
    ///
    /// # Cancel safety
    ///
    /// A dropped call leaves the deadline where it was.
    pub async fn renew(&self, ttl: Duration) -> Result<(), Error> {
        let store = self.claim.client.store();
        let failed = |error: Error| match error.kind() {
            ErrorKind::Lost => error,
            _ => error.reword(|cause| {
                let (name, left) = (self.name(), human(self.remaining()));
                format!("renewing {name:?} failed: {cause}; the lease stands for {left} more")
            }),
        };
        store.check_ttl("the TTL", ttl).map_err(failed)?;
        self.lease.set_ttl(ttl);
        self.claim.client.scheduler.renew(self.id, &self.lease).await.map_err(failed)
    }

    /// Releases the lock. Every view of the lease is lost before the store is told.
    ///
    /// # Errors
    ///
    /// `Lost` if the lease was lost while it was held. `Unavailable` if two tries went unanswered:
    /// the lock was held to the end, and the release goes on in the background.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, polled or not, the lock is released in the background.
    pub async fn release(mut self) -> Result<(), Error> {
        let (held, claim) = self.give_up();
        let Some(mut claim) = claim else { return held };
        let mut answer = claim.release().await;
        held?;
        // Once a try has gone unanswered, `NotHeld` may be that try's own doing.
        let retried = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
        if retried {
            answer = claim.release().await;
        }
        let (name, deadline) = (self.name(), self.lease.deadline());
        match answer {
            Ok(Release::NotHeld) if !retried && !deadline.remaining().is_zero() => Err(Error::new(
                ErrorKind::Lost,
                format!(
                    "releasing {name:?} found it gone from the store (revoked, or its data lost)"
                ),
            )),
            Ok(_) => Ok(()),
            Err(error) => Err(error.reword(|cause| {
                let left = human(deadline.remaining());
                format!("releasing {name:?} failed: {cause}; at worst it lapses in about {left}")
            })),
        }
    }

    /// Ends trust, and says whether it had lasted. The claim is absent if the duty is elsewhere.
    fn give_up(&mut self) -> (Result<(), Error>, Option<Claim>) {
        self.given_up = true;
        let held = self.lease.end(End::Released);
        // Taken up first, so that there is no moment when `close` sees neither lease nor claim.
        let mut claim = self.claim.for_lease(&self.lease, self.keep_until);
        if !self.claim.client.scheduler.forget(self.id) {
            claim.discharge();
            return (held, None);
        }
        tracing::debug!(lock = self.name(), fence = self.fence(), "releasing");
        (held, Some(claim))
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.given_up {
            let _ = self.give_up();
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}
