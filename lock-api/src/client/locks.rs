//! The handle that applications keep.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::admin::{self, Listing};
use super::clock::human;
use super::closing;
use super::lease::FENCES;
use super::lock::Lock;
use super::multi::MultiLock;
use super::shared::Client;
use super::store::Store;
use crate::backend::{Capabilities, Fence, LockBackend, LockInfo, Release, RevokeRequest};
use crate::limits::MAX_TTL;
use crate::{Error, ErrorKind};

/// A client of one lock store. Clones are cheap and share everything.
///
/// Its futures run on a tokio runtime with timers enabled. Renewals run as tasks on that runtime,
/// so a lease is lost if the runtime is blocked or shut down for most of a TTL. A program with
/// several runtimes at once needs a client for each.
#[derive(Clone)]
pub struct Locks {
    client: Arc<Client>,
}

impl Locks {
    /// A client with the default settings. It needs no runtime until it is used.
    pub fn new(backend: impl LockBackend) -> Self {
        Self { client: Arc::new(Client::new(Store::new(Box::new(backend)))) }
    }

    /// Starts a client with other settings.
    pub fn builder(backend: impl LockBackend) -> LocksBuilder {
        LocksBuilder { store: Store::new(Box::new(backend)) }
    }

    /// Describes a lock. A name is 1 to 512 bytes without control characters.
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        Lock::new(&self.client, name.as_ref())
    }

    /// Describes 1 to 1,024 locks to take together. Duplicates count once.
    pub fn lock_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> MultiLock {
        MultiLock::new(&self.client, names.into_iter())
    }

    /// What the store can do and what it guarantees.
    pub fn capabilities(&self) -> Capabilities {
        self.client.store().capabilities
    }

    /// Shows who holds a lock and how many wait for it.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the backend has no admin view.
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<LockInfo, Error> {
        let name = self.client.store().name_for("inspecting", name.as_ref())?;
        let doing = || format!("inspecting {name:?}");
        admin::call(&self.client, doing, |admin| admin.inspect(name.clone())).await
    }

    /// Describes a listing of the locks whose names start with `prefix`, which is plain text.
    pub fn list(&self, prefix: impl AsRef<str>) -> Listing {
        Listing::new(&self.client, prefix.as_ref())
    }

    /// Ends the grant with this fence and lets the queue move. Returns whether it was held.
    ///
    /// The holder goes on trusting its lease until its next renewal. Only the fence protects the
    /// resource in that time.
    ///
    /// # Errors
    ///
    /// `Invalid` for a number that no grant can have, and `Unsupported` if the backend has no admin
    /// view. After `Unavailable` it may have taken effect.
    pub async fn revoke(&self, name: impl AsRef<str>, fence: Fence) -> Result<bool, Error> {
        let name = self.client.store().name_for("revoking", name.as_ref())?;
        self.end_grants(RevokeRequest::new(name, fence)).await
    }

    /// Ends every grant of a name, as [`revoke`](Self::revoke) ends one.
    ///
    /// # Errors
    ///
    /// Those of `revoke`, and `Unsupported` if the holder is foreign: what another library stored
    /// is never deleted.
    pub async fn force_revoke(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        let name = self.client.store().name_for("revoking", name.as_ref())?;
        self.end_grants(RevokeRequest::all(name)).await
    }

    async fn end_grants(&self, request: RevokeRequest) -> Result<bool, Error> {
        let doing = || format!("revoking {:?}", request.name());
        if let Some(fence) = request.fence().filter(|fence| !FENCES.contains(fence)) {
            let (doing, greatest) = (doing(), FENCES.end());
            return Err(Error::invalid(format!(
                "{doing} was not attempted: the fence is {fence}, and must be from 1 to {greatest}"
            )));
        }
        let answer = admin::call(&self.client, doing, |admin| admin.revoke(request.clone())).await;
        let answer = answer.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => {
                error.reword(|said| format!("{said}; it may have taken effect"))
            }
            _ => error,
        })?;
        let revoked = answer != Release::NotHeld;
        tracing::info!(lock = %request.name(), fence = request.fence(), revoked, "revocation");
        Ok(revoked)
    }

    /// Says, a sentence each, what in the store's present settings endangers its locks.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the backend has no admin view.
    pub async fn warnings(&self) -> Result<Vec<String>, Error> {
        admin::call(&self.client, || "checking the store".into(), |admin| admin.warnings()).await
    }

    /// Shuts down this client and all of its clones. Call it before the program exits.
    ///
    /// Waiters and later calls get `Closed`. Live guards become lost and are then released, so stop
    /// the work they protect first. It returns once every pending release has been answered.
    /// Drop any `acquire` future that was started and is no longer polled, or this waits for it.
    ///
    /// # Errors
    ///
    /// `Unavailable` if that takes more than twice the call timeout, or the error with which the
    /// store refused a release. Those holds then lapse.
    pub async fn close(&self) -> Result<(), Error> {
        closing::close(&self.client).await
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Locks").field(&self.client.store().backend).finish()
    }
}

/// The settings of a client. Made by [`Locks::builder`].
#[derive(Debug)]
#[must_use = "call `build` to get the client"]
pub struct LocksBuilder {
    store: Store,
}

impl LocksBuilder {
    /// Sets the TTL of locks that state none: 30 s, or the nearest that the store takes.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.store.default_ttl = ttl;
        self
    }

    /// Sets how long one call to the store may take: 2 s by default.
    pub fn call_timeout(mut self, limit: Duration) -> Self {
        self.store.call_timeout = limit;
        self
    }

    /// Sets how long a waiting acquire keeps trying while the store is down: 30 s by default.
    pub fn outage_timeout(mut self, limit: Duration) -> Self {
        self.store.outage_timeout = limit;
        self
    }

    /// Makes the client.
    ///
    /// # Errors
    ///
    /// `Invalid` if the TTL is out of bounds, or the call timeout is zero or over 30 days.
    pub fn build(self) -> Result<Locks, Error> {
        let Self { store } = self;
        store.check_ttl("the default TTL", store.default_ttl)?;
        if store.call_timeout.is_zero() || store.call_timeout > MAX_TTL {
            let limit = human(store.call_timeout);
            return Err(Error::invalid(format!(
                "the call timeout is {limit}, and must be above zero and at most 30 days"
            )));
        }
        Ok(Locks { client: Arc::new(Client::new(store)) })
    }
}
