//! The state behind a client.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::renewal::Scheduler;
use super::store::Store;
use crate::{Error, ErrorKind};

/// How many background releases may be retrying at once. In an outage every failed attempt leaves
/// one, and without a bound they would multiply the load on a store that is trying to come back.
const RETRY_TURNS: usize = 64;

/// What the clones of a client and their guards share.
#[derive(Debug)]
pub(super) struct Client {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) closed: CancellationToken,
    /// Counts the claims that are being acquired or released.
    pub(super) unsettled: TaskTracker,
    /// Why the latest background release has not got through.
    pub(super) last_failure: Mutex<Option<Error>>,
    /// Why the store would not release a hold during `close`.
    pub(super) refusal: Mutex<Option<Error>>,
    pub(super) retry_turns: Semaphore,
}

impl Client {
    pub(super) fn new(store: Store) -> Self {
        Self {
            scheduler: Arc::new(Scheduler::new(store)),
            closed: CancellationToken::new(),
            unsettled: TaskTracker::new(),
            last_failure: Mutex::new(None),
            refusal: Mutex::new(None),
            retry_turns: Semaphore::new(RETRY_TURNS),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.scheduler.store
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(closed()) } else { Ok(()) }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client is closed")
}
