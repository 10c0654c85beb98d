//! This backend's waiters, who can be woken only while its listener is known to hear.

use std::collections::HashMap;
use std::sync::Arc;

use leasehold_api::backend::{Owner, Wake};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Sleepers {
    /// Names this backend's channel, so that a release disturbs no client that it does not concern.
    id: u64,
    /// `None` while nothing is listening.
    asleep: Mutex<Option<HashMap<Owner, Arc<Notify>>>>,
}

/// One attempt's claim to be woken.
pub(crate) struct Sleeper {
    sleepers: Arc<Sleepers>,
    owner: Owner,
    bell: Arc<Notify>,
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
        let bell = Arc::new(Notify::new());
        self.asleep.lock().as_mut()?.insert(owner, bell.clone());
        Some(Sleeper { sleepers: self.clone(), owner, bell })
    }

    pub(crate) fn has(&self, owner: Owner) -> bool {
        self.asleep.lock().as_ref().is_some_and(|asleep| asleep.contains_key(&owner))
    }

    pub(crate) fn wake(&self, owner: Owner) {
        if let Some(bell) = self.asleep.lock().as_ref().and_then(|asleep| asleep.get(&owner)) {
            bell.notify_one();
        }
    }

    /// Starts or stops offering wake-ups. Those asleep are woken, since they may have missed news.
    pub(crate) fn set_hearing(&self, hearing: bool) {
        let asleep = std::mem::replace(&mut *self.asleep.lock(), hearing.then(HashMap::new));
        asleep.iter().flat_map(HashMap::values).for_each(|bell| bell.notify_one());
    }
}

impl Sleeper {
    pub(crate) async fn sleep(self) -> Wake {
        self.bell.notified().await;
        Wake::Retry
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
