//! Checks on what the store holds, whose failures show the holders and the last calls.

use std::panic::Location;
use std::time::Duration;

use leasehold_api::{Holder, LockInfo};

use super::handle::FakeBackend;
use super::rival::{is_rival, valid};

/// Longer than a call's default time limit and the pause before its retry.
const SETTLING_MILLIS: u32 = 5_000;
const CALLS_SHOWN: usize = 10;

impl FakeBackend {
    /// Asserts that a client holds the lock. A hold from [`hold`](Self::hold) or
    /// [`steal`](Self::steal) does not count.
    ///
    /// Like the other assertions, it first lets background releases finish, which takes from 1 ms
    /// to 5 s of tokio's time.
    #[track_caller]
    pub fn assert_held(&self, name: impl AsRef<str>) -> impl Future<Output = ()> + Send {
        let name = valid(name.as_ref());
        self.assert(format!("{name:?} is not held by a client"), move |locks| {
            locks.iter().any(|lock| lock.name() == name.as_str() && has_client(lock))
        })
    }

    /// Asserts that nobody at all holds the lock or waits for it.
    #[track_caller]
    pub fn assert_free(&self, name: impl AsRef<str>) -> impl Future<Output = ()> + Send {
        let name = valid(name.as_ref());
        self.assert(format!("{name:?} is not free"), move |locks| {
            locks.iter().all(|lock| lock.name() != name.as_str())
        })
    }

    /// Asserts that no client holds any lock or has a place in any queue.
    #[track_caller]
    pub fn assert_nothing_leaked(&self) -> impl Future<Output = ()> + Send {
        self.assert("a hold or a place in a queue has leaked".into(), |locks| {
            locks.iter().all(|lock| lock.waiting() == 0 && !has_client(lock))
        })
    }

    // Not an `async fn`, which could not track its caller.
    #[track_caller]
    fn assert(
        &self,
        complaint: String,
        holds: impl FnOnce(&[LockInfo]) -> bool + Send,
    ) -> impl Future<Output = ()> + Send {
        let caller = Location::caller();
        async move {
            for _ in 0..SETTLING_MILLIS {
                // Paused time moves only when every task is idle, so dropped guards have acted.
                tokio::time::sleep(Duration::from_millis(1)).await;
                if self.shared.scene.lock().releasing.is_empty() {
                    break;
                }
            }
            let locks = self.shared.store.snapshot();
            assert!(holds(&locks), "{complaint} (at {caller})\n{}", self.report(&locks));
        }
    }

    fn report(&self, locks: &[LockInfo]) -> String {
        let mut lines = vec![format!("locks in use: {}", locks.len())];
        for lock in locks {
            lines.push(format!("  {:?}, {} waiting", lock.name(), lock.waiting()));
            lines.extend(lock.holders().iter().map(describe));
        }
        let calls = &self.shared.scene.lock().calls;
        lines.push("last calls:".into());
        let last = &calls[calls.len().saturating_sub(CALLS_SHOWN)..];
        lines.extend(last.iter().map(|call| format!("  {call}")));
        lines.join("\n")
    }
}

fn has_client(lock: &LockInfo) -> bool {
    !lock.holders().iter().all(is_rival)
}

fn describe(holder: &Holder) -> String {
    let who = holder.label().map_or("a client".into(), |label| format!("{label:?}"));
    let (mode, fence) = (holder.mode(), holder.fence().unwrap_or_default());
    let (age, left) = (holder.age().unwrap_or_default(), holder.remaining().unwrap_or_default());
    format!("    held by {who}: {mode}, fence {fence}, for {age:?}, {left:?} left")
}
