//! This backend's waiters, who can be woken only while its listener is known to hear.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use leasehold_api::backend::{AcquireRequest, Grant, Owner, Wake};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Sleepers {
    /// Names this backend's channel, so that a release disturbs no client that it does not concern.
    id: u64,
    /// `None` while nothing is listening.
    asleep: Mutex<Option<HashMap<Owner, Arc<Bell>>>>,
}

/// The way to one attempt's wake-up, and to no later one's.
#[derive(Default)]
pub(crate) struct Bell {
    /// Set once the attempt has been refused, so any transaction on its name since began after it.
    request: OnceLock<AcquireRequest>,
    grant: OnceLock<Grant>,
    rung: Notify,
}

/// One attempt's claim to be woken.
pub(crate) struct Sleeper {
    sleepers: Arc<Sleepers>,
    owner: Owner,
    bell: Arc<Bell>,
}

impl Sleepers {
    pub(crate) fn new() -> Self {
        // The last 15 digits of a UUID are all random, and fit a bigint.
        let id = u64::from_str_radix(&Owner::random().token()[17..], 16).unwrap_or_default();
        Self { id, asleep: Mutex::new(None) }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Call it before the attempt is sent: the news can overtake the reply.
    pub(crate) fn add(self: &Arc<Self>, owner: Owner) -> Option<Sleeper> {
        let bell = Arc::new(Bell::default());
        self.asleep.lock().as_mut()?.insert(owner, bell.clone());
        Some(Sleeper { sleepers: self.clone(), owner, bell })
    }

    pub(crate) fn has(&self, owner: Owner) -> bool {
        self.asleep.lock().as_ref().is_some_and(|asleep| asleep.contains_key(&owner))
    }

    /// The attempt that this owner is asleep on, to which the lock can be handed over.
    pub(crate) fn attempt(&self, owner: Owner) -> Option<(AcquireRequest, Arc<Bell>)> {
        let bell = self.asleep.lock().as_ref()?.get(&owner)?.clone();
        Some((bell.request.get()?.clone(), bell))
    }

    pub(crate) fn wake(&self, owner: Owner) {
        if let Some(bell) = self.asleep.lock().as_ref().and_then(|asleep| asleep.get(&owner)) {
            bell.ring(None);
        }
    }

    /// Starts or stops offering wake-ups. Those asleep are woken, since they may have missed news.
    pub(crate) fn set_hearing(&self, hearing: bool) {
        let asleep = std::mem::replace(&mut *self.asleep.lock(), hearing.then(HashMap::new));
        asleep.iter().flat_map(HashMap::values).for_each(|bell| bell.ring(None));
    }
}

impl Bell {
    pub(crate) fn ring(&self, grant: Option<Grant>) {
        if let Some(grant) = grant {
            let _ = self.grant.set(grant);
        }
        self.rung.notify_one();
    }
}

impl Sleeper {
    /// The wake-up of an attempt that was refused.
    pub(crate) fn sleep(self, request: AcquireRequest) -> impl Future<Output = Wake> {
        let _ = self.bell.request.set(request);
        async move {
            // The whole of it: its drop must wait for the future's.
            let sleeper = self;
            sleeper.bell.rung.notified().await;
            sleeper.bell.grant.get().cloned().map_or(Wake::Retry, Wake::Granted)
        }
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        if let Some(asleep) = self.sleepers.asleep.lock().as_mut()
            && asleep.get(&self.owner).is_some_and(|bell| Arc::ptr_eq(bell, &self.bell))
        {
            asleep.remove(&self.owner);
        }
    }
}
