//! The backend as the client sees it: calls that always end, and the settings they run under.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::backoff::Backoff;
use super::clock::human;
use super::telemetry;
use crate::backend::{Capabilities, LockBackend, Name, Reach};
use crate::limits::{MAX_TTL, MIN_TTL};
use crate::{Error, ErrorKind};

/// However little time is left, a call gets this long before its silence counts as an outage.
const FAIR_CHANCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Store {
    pub(super) backend: Box<dyn LockBackend>,
    pub(super) capabilities: Capabilities,
    pub(super) default_ttl: Duration,
    pub(super) call_timeout: Duration,
    pub(super) outage_timeout: Duration,
    next_seed: AtomicU64,
}

impl Store {
    pub(super) fn new(backend: Box<dyn LockBackend>) -> Self {
        let declared = backend.capabilities();
        let capabilities = declared
            .with_min_ttl(declared.min_ttl().max(MIN_TTL))
            .with_max_ttl(declared.max_ttl().min(MAX_TTL));
        // Jitter keeps processes apart. Within one, fixed seeds make tests repeat exactly.
        let seed = if declared.reach() == Reach::Process { 0 } else { fastrand::u64(..) };
        Self {
            backend,
            capabilities,
            default_ttl: nearest_ttl(&capabilities, Duration::from_secs(30)),
            call_timeout: Duration::from_secs(2),
            outage_timeout: Duration::from_secs(30),
            next_seed: AtomicU64::new(seed),
        }
    }

    pub(super) fn backoff(&self, longest: Duration) -> Backoff {
        Backoff::new(longest, self.next_seed.fetch_add(1, Ordering::Relaxed))
    }

    /// The time limit for a call that is of use only within `time`.
    pub(super) fn limit_within(&self, time: Duration) -> Duration {
        time.max(FAIR_CHANCE).min(self.call_timeout)
    }

    pub(super) async fn call<T>(
        &self,
        operation: &'static str,
        limit: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let answer =
            tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(no_reply(limit)));
        answer.inspect_err(|error| {
            tracing::debug!(operation, %error, "a call to the lock store failed");
            telemetry::store_failed(operation);
        })
    }

    /// Checks the name for an operation. `doing` starts the message of any error.
    pub(super) fn name_for(&self, doing: &str, name: &str) -> Result<Name, Error> {
        let refusal = |cause: &str| format!("{doing} was not attempted: {cause}");
        self.name(name).map_err(|error| error.reword(refusal))
    }

    fn name(&self, name: &str) -> Result<Name, Error> {
        let (name, limit) = (Name::new(name)?, self.capabilities.max_name_bytes());
        match name.as_str().len() {
            bytes if bytes > limit => Err(Error::invalid(format!(
                "a lock name is {bytes} bytes long, and this store's limit is {limit}"
            ))),
            _ => Ok(name),
        }
    }

    pub(super) fn check_ttl(&self, what: &str, ttl: Duration) -> Result<(), Error> {
        let (min, max) = (self.capabilities.min_ttl(), self.capabilities.max_ttl());
        if (min..=max).contains(&ttl) {
            return Ok(());
        }
        let (ttl, min, max) = (human(ttl), human(min), human(max));
        Err(Error::invalid(format!("{what} is {ttl}, and this store takes {min} to {max}")))
    }
}

pub(super) fn no_reply(limit: Duration) -> Error {
    Error::new(ErrorKind::Unavailable, format!("no reply within {}", human(limit)))
}

/// The TTL within the store's bounds that is closest to `ttl`.
pub(super) fn nearest_ttl(capabilities: &Capabilities, ttl: Duration) -> Duration {
    ttl.max(capabilities.min_ttl()).min(capabilities.max_ttl())
}
