//! Seeing who holds what, and ending holds from outside.

use std::time::Duration;

use async_trait::async_trait;

use super::claim::{Claimant, Fence, Mode, Name};
use super::outcome::Release;
use crate::Error;

/// The operator's view of a store, reached through
/// [`LockBackend::admin`](super::LockBackend::admin).
#[async_trait]
pub trait LockAdmin: Send + Sync {
    /// Describes one lock.
    ///
    /// # Contract
    ///
    /// - **ADM-1** Report every live holder, with its mode, fence, claimant, age and time left, and
    ///   the number of live places. Report nothing that has lapsed. Take, extend and end nothing.
    async fn inspect(&self, name: Name) -> Result<LockInfo, Error>;

    /// Describes some of the locks that have a holder or a waiter.
    ///
    /// # Contract
    ///
    /// - **ADM-2** Following the cursors to the end yields every lock that has the prefix and was
    ///   held throughout, and no free one. The prefix is text, not a pattern. The order is
    ///   unspecified, a page may be empty, and a lock may appear twice.
    async fn list(&self, request: ListRequest) -> Result<Page, Error>;

    /// Ends holds without knowing their owners.
    ///
    /// # Contract
    ///
    /// - **ADM-3** With a fence, end that grant only; without one, every grant of the name. Keep
    ///   the queue and let it move. Later fences still rise.
    async fn revoke(&self, request: RevokeRequest) -> Result<Release, Error>;

    /// Says, a sentence each, what in the store's present settings endangers its locks.
    async fn warnings(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }
}

/// A lock's holders and waiters at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockInfo {
    name: Name,
    holders: Vec<Holder>,
    waiting: usize,
}

impl LockInfo {
    /// Describes a lock.
    pub fn new(name: Name, mut holders: Vec<Holder>, waiting: usize) -> Self {
        holders.sort_by_key(Holder::fence);
        Self { name, holders, waiting }
    }

    /// The same description under another name.
    #[must_use]
    pub fn with_name(self, name: Name) -> Self {
        Self { name, ..self }
    }

    /// The lock.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The live holders, earliest first.
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }

    /// The number of live places in the queue.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Whether nobody holds the lock or waits for it.
    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.waiting == 0
    }
}

/// One holder of a lock. Little is known of a foreign one, which another library put there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    mode: Mode,
    fence: Option<Fence>,
    claimant: Option<Claimant>,
    age: Option<Duration>,
    remaining: Option<Duration>,
}

impl Holder {
    /// A holder that was granted the lock `age` ago, and expires in `remaining`.
    pub fn new(
        mode: Mode,
        fence: Fence,
        claimant: Claimant,
        age: Duration,
        remaining: Duration,
    ) -> Self {
        Self {
            mode,
            fence: Some(fence),
            claimant: Some(claimant),
            age: Some(age),
            remaining: Some(remaining),
        }
    }

    /// A foreign holder, which counts as exclusive and may have no expiry.
    pub fn foreign(remaining: Option<Duration>) -> Self {
        Self { mode: Mode::Exclusive, fence: None, claimant: None, age: None, remaining }
    }

    /// Whether another library took this hold.
    pub fn is_foreign(&self) -> bool {
        self.fence.is_none()
    }

    /// How many holders it tolerates.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The fence of its grant.
    pub fn fence(&self) -> Option<Fence> {
        self.fence
    }

    /// Its label. This is another program's text: escape it before it reaches a terminal.
    pub fn label(&self) -> Option<&str> {
        self.claimant.as_ref()?.label()
    }

    /// The machine it runs on.
    pub fn host(&self) -> Option<&str> {
        self.claimant.as_ref().map(Claimant::host)
    }

    /// Its process id.
    pub fn pid(&self) -> Option<u32> {
        self.claimant.as_ref().map(Claimant::pid)
    }

    /// The time since it was granted.
    pub fn age(&self) -> Option<Duration> {
        self.age
    }

    /// The time until it expires, unless it is renewed.
    pub fn remaining(&self) -> Option<Duration> {
        self.remaining
    }
}

/// A request for one page of locks.
#[derive(Clone, Debug)]
pub struct ListRequest {
    prefix: String,
    cursor: Option<String>,
    page_size: usize,
}

impl ListRequest {
    /// Asks for the first page of locks whose names start with `prefix`.
    pub fn new(prefix: impl Into<String>, page_size: usize) -> Self {
        Self { prefix: prefix.into(), cursor: None, page_size }
    }

    /// The same request for another prefix.
    #[must_use]
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Asks for the page after the one that gave this cursor.
    #[must_use]
    pub fn with_cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }

    /// What names must start with. It may be empty.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Where to continue. It has passed through the user's hands, so it may be malformed.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    /// About how many locks to examine.
    pub fn page_size(&self) -> usize {
        self.page_size
    }
}

/// Part of a listing.
#[derive(Clone, Debug)]
pub struct Page {
    locks: Vec<LockInfo>,
    next: Option<String>,
}

impl Page {
    /// A page, with the cursor of the next one unless it is the last.
    pub fn new(locks: Vec<LockInfo>, next: Option<String>) -> Self {
        Self { locks, next }
    }

    /// The locks on this page. There may be none even if more pages follow.
    pub fn locks(&self) -> &[LockInfo] {
        &self.locks
    }

    /// The cursor of the next page, or `None` on the last.
    pub fn next_cursor(&self) -> Option<&str> {
        self.next.as_deref()
    }
}

/// A request to end holds from outside.
#[derive(Clone, Debug)]
pub struct RevokeRequest {
    name: Name,
    fence: Option<Fence>,
}

impl RevokeRequest {
    /// A request to end the grant with this fence.
    pub fn new(name: Name, fence: Fence) -> Self {
        Self { name, fence: Some(fence) }
    }

    /// A request to end every grant of the name.
    pub fn all(name: Name) -> Self {
        Self { name, fence: None }
    }

    /// The same request for another lock.
    #[must_use]
    pub fn with_name(self, name: Name) -> Self {
        Self { name, ..self }
    }

    /// The lock.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The grant to end, or `None` for all of them.
    pub fn fence(&self) -> Option<Fence> {
        self.fence
    }
}
