//! The duty to release whatever an owner may have in the store.
//!
//! A [`Claim`] exists from before the first attempt is sent until a release is answered. Dropping
//! it at any point in between releases in the background. That is all of cancellation safety.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::clock::human;
use super::lease::{End, Lease};
use super::renewal::Scheduler;
use super::store::Store;
use crate::backend::{Name, Owner, Release, ReleaseRequest};
use crate::{Error, ErrorKind};

/// A background release gives up after this long, even if the hold has not lapsed by then.
const LONGEST_CLEAN_UP: Duration = Duration::from_secs(300);

/// What the clones of a client and their guards share.
#[derive(Debug)]
pub(super) struct Client {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) closed: CancellationToken,
    /// Counts the claims that are being acquired or released.
    unsettled: TaskTracker,
    /// Why the latest background release has not got through.
    last_failure: Mutex<Option<Error>>,
}

impl Client {
    pub(super) fn new(store: Store) -> Self {
        Self {
            scheduler: Arc::new(Scheduler::new(store)),
            closed: CancellationToken::new(),
            unsettled: TaskTracker::new(),
            last_failure: Mutex::new(None),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.scheduler.store
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(closed()) } else { Ok(()) }
    }

    pub(super) async fn close(self: &Arc<Self>) -> Result<(), Error> {
        self.closed.cancel();
        let leases = self.scheduler.close();
        for (lease, _) in &leases {
            let _ = lease.end(End::Closed);
        }
        for (lease, keep_until) in leases {
            let (name, owner) = lease.identity();
            drop(Claim::new(self, name, owner, Duration::ZERO).for_lease(&lease, keep_until));
        }
        self.unsettled.close();
        // One call that is under way, and the release that undoes it.
        let limit = self.store().call_timeout * 2;
        tokio::time::timeout(limit, self.unsettled.wait()).await.map_err(|_| {
            let (count, limit) = (self.unsettled.len(), human(limit));
            let error = Error::new(
                ErrorKind::Unavailable,
                format!(
                    "closing left {count} releases unanswered after {limit}; those holds lapse"
                ),
            );
            self.last_failure.lock().take().into_iter().fold(error, Error::with_source)
        })
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client is closed")
}

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) client: Arc<Client>,
    /// Lets a guard be dropped on a thread that has no runtime.
    runtime: Handle,
    name: Name,
    owner: Owner,
    /// How long what the owner has may last in the store, if nothing more is sent.
    lifetime: Duration,
    keep_until: Option<Instant>,
    /// Present while a drop must release, which is also while `close` waits for this claim.
    duty: Option<TaskTrackerToken>,
}

impl Claim {
    pub(super) fn new(client: &Arc<Client>, name: Name, owner: Owner, lifetime: Duration) -> Self {
        Self {
            client: client.clone(),
            runtime: Handle::current(),
            name,
            owner,
            lifetime,
            keep_until: None,
            duty: Some(client.unsettled.token()),
        }
    }

    /// Ends the duty: the store has nothing of this owner's, or a guard has taken over.
    pub(super) fn discharge(&mut self) {
        self.duty = None;
    }

    /// A claim that takes up the duty again, for a lease that has ended.
    pub(super) fn for_lease(&mut self, lease: &Lease, keep_until: Option<Instant>) -> Self {
        Self {
            client: self.client.clone(),
            runtime: self.runtime.clone(),
            name: self.name.clone(),
            owner: self.owner,
            // A renewal may be on its way, so the deadline alone is no bound.
            lifetime: lease.deadline().remaining() + lease.ttl(),
            keep_until,
            duty: self.duty.take().or_else(|| Some(self.client.unsettled.token())),
        }
    }

    /// Makes one attempt to release.
    pub(super) async fn release(&mut self) -> Result<Release, Error> {
        let store = self.client.store();
        let request = request(&self.name, self.owner, self.keep_until);
        let answer =
            store.call("release", store.call_timeout, store.backend.release(request)).await;
        answer.inspect(|_| self.duty = None)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(duty) = self.duty.take() else { return };
        let (client, name, owner) = (self.client.clone(), self.name.clone(), self.owner);
        let (patience, keep_until) = (self.lifetime.min(LONGEST_CLEAN_UP), self.keep_until);
        let runtime = Handle::try_current().unwrap_or_else(|_| self.runtime.clone());
        runtime.spawn(async move {
            let (_duty, store, started) = (duty, client.store(), Instant::now());
            let mut backoff = store.backoff(Duration::from_secs(1));
            loop {
                let call = store.backend.release(request(&name, owner, keep_until));
                let Err(error) = store.call("release", store.call_timeout, call).await else {
                    return;
                };
                if error.kind() != ErrorKind::Unavailable || started.elapsed() >= patience {
                    return tracing::warn!(lock = %name, %error, "not released: any hold will lapse");
                }
                *client.last_failure.lock() = Some(error);
                tokio::time::sleep(backoff.pause()).await;
            }
        });
    }
}

fn request(name: &Name, owner: Owner, keep_until: Option<Instant>) -> ReleaseRequest {
    let keep_for = keep_until.map(|until| until.saturating_duration_since(Instant::now()));
    ReleaseRequest::new(name.clone(), owner).with_keep_for(keep_for.unwrap_or_default())
}
