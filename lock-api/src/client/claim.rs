//! The duty to release whatever an owner may have in the store.
//!
//! A [`Claim`] exists from before the first attempt is sent until a release is answered. Dropping
//! it at any point in between releases in the background. That is all of cancellation safety.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::lease::Lease;
use super::shared::Client;
use super::store::Store;
use crate::backend::{Name, Owner, Release, ReleaseRequest};
use crate::{Error, ErrorKind};

/// A background release gives up after this long, even if the hold has not lapsed by then.
const LONGEST_CLEAN_UP: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) client: Arc<Client>,
    /// Where the claim was made, which is known to have timers. A guard may be dropped elsewhere.
    runtime: Handle,
    name: Name,
    owner: Owner,
    /// How long what the owner has may last in the store, if nothing more is sent.
    lifetime: Duration,
    keep_until: Option<Instant>,
    /// Whether there was a lease, and not only an attempt.
    was_held: bool,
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
            was_held: false,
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
            lifetime: lease.deadline().instant().saturating_duration_since(Instant::now())
                + lease.ttl(),
            keep_until,
            was_held: true,
            duty: self.duty.take().or_else(|| Some(self.client.unsettled.token())),
        }
    }

    /// Makes one attempt to release.
    pub(super) async fn release(&mut self) -> Result<Release, Error> {
        let answer = release(self.client.store(), &self.name, self.owner, self.keep_until).await;
        answer.inspect(|_| self.duty = None)
    }

    /// Releases, with retries for as long as there may be something to release.
    fn clean_up(&self, duty: TaskTrackerToken) -> impl Future<Output = ()> + Send + use<> {
        let (client, name) = (self.client.clone(), self.name.clone());
        let Self { owner, lifetime, keep_until, was_held, .. } = *self;
        async move {
            let (_duty, store) = (duty, client.store());
            let give_up = Instant::now() + lifetime.min(LONGEST_CLEAN_UP);
            let Err(mut error) = release(store, &name, owner, keep_until).await else { return };
            let mut backoff = store.backoff(Duration::from_secs(1));
            while error.kind() == ErrorKind::Unavailable && Instant::now() < give_up {
                *client.last_failure.lock() = Some(error.clone());
                let Ok(_turn) = timeout_at(give_up, client.retry_turns.acquire()).await else {
                    break;
                };
                let Err(again) = release(store, &name, owner, keep_until).await else { return };
                error = again;
                // The pause comes after a failure, so the line drains at once when the store is back.
                if error.kind() == ErrorKind::Unavailable {
                    tokio::time::sleep(backoff.pause()).await;
                }
            }
            tracing::warn!(lock = %name, %error, "not released: any hold will lapse");
            if was_held && error.kind() != ErrorKind::Unavailable && client.closed.is_cancelled() {
                *client.refusal.lock() = Some(error.reword(|cause| {
                    format!("closing could not release {name:?}: {cause}; that hold lapses")
                }));
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(duty) = self.duty.take() else { return };
        let elsewhere = Handle::try_current().ok().filter(|here| here.id() != self.runtime.id());
        let spare = elsewhere.map(|here| (here, duty.clone()));
        let task = self.runtime.spawn(self.clean_up(duty));
        // A runtime that has shut down cancels the task inside `spawn`.
        if let Some((here, duty)) = spare
            && let Some(Err(_)) = unconstrained(task).now_or_never()
        {
            here.spawn(self.clean_up(duty));
        }
    }
}

async fn release(
    store: &Store,
    name: &Name,
    owner: Owner,
    keep_until: Option<Instant>,
) -> Result<Release, Error> {
    let keep_for = keep_until.map(|until| until.saturating_duration_since(Instant::now()));
    let request =
        ReleaseRequest::new(name.clone(), owner).with_keep_for(keep_for.unwrap_or_default());
    let call = store.call("release", store.call_timeout, store.backend.release(request));
    call.instrument(tracing::debug_span!("release", lock = %name)).await
}
