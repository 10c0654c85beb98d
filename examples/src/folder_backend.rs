//! A complete backend in three methods, whose store is a folder that one machine's processes share.
//!
//! Names are spread over a fixed number of JSON files, so a name never has to be a valid file name
//! and the folder never grows. Each call locks one file, reads it, decides, and replaces it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use leasehold::backend::{
    AcquireRequest, Attempt, Name, Release, ReleaseRequest, RenewRequest, Renewal,
};
use leasehold::{Capabilities, Error, ErrorKind, Fence, LockBackend, Reach, async_trait};
use serde::{Deserialize, Serialize};

const FILES: usize = 32;

/// Exclusive locks kept in a folder on a local disk.
#[derive(Debug)]
pub struct FolderBackend {
    folder: PathBuf,
}

/// The contents of one file. Times are since the Unix epoch.
#[derive(Default, Serialize, Deserialize)]
struct Shelf {
    /// Kept for the file and not for each name, so that a free name needs no storage (NAM-2).
    last_fence: Fence,
    holds: BTreeMap<String, Hold>,
}

#[derive(Serialize, Deserialize)]
struct Hold {
    owner: String,
    fence: Fence,
    until: Duration,
}

impl FolderBackend {
    /// A client of the store in this folder, which must exist.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Runs `step` atomically on the live holds of the name's file.
    async fn edit<T: Send + 'static>(
        &self,
        name: Name,
        step: impl FnOnce(&mut Shelf, &str, Duration) -> T + Send + 'static,
    ) -> Result<T, Error> {
        // Not the standard hasher, on which two builds of a program may disagree.
        let index = name.as_str().bytes().map(usize::from).sum::<usize>() % FILES;
        let path = self.folder.join(format!("{index}.json"));
        // A blocking task runs to its end even if the caller is dropped (CAN-1).
        let task = tokio::task::spawn_blocking(move || {
            edit_file(&path, |shelf, now| step(shelf, name.as_str(), now))
        });
        task.await.unwrap_or_else(|stopped| Err(stopped.into())).map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::PermissionDenied => ErrorKind::Denied,
                io::ErrorKind::InvalidData => ErrorKind::Store,
                _ => ErrorKind::Unavailable,
            };
            Error::new(kind, format!("the lock folder {:?} failed: {error}", self.folder))
        })
    }
}

fn edit_file<T>(path: &Path, step: impl FnOnce(&mut Shelf, Duration) -> T) -> io::Result<T> {
    // A file of its own, because the data file is replaced, and a lock would stay with the old one.
    let turn = File::create(path.with_extension("lock"))?;
    turn.lock()?;
    let mut shelf: Shelf = match fs::read(path) {
        // The parser's own message may quote an owner token (ERR-3).
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| io::ErrorKind::InvalidData)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Shelf::default(),
        Err(error) => return Err(error),
    };
    // Read the clock only now: the wait for the file may have been long.
    let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
    shelf.holds.retain(|_, hold| hold.until > now);
    let answer = step(&mut shelf, now);
    // A process that is killed half way leaves the old file whole.
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_vec(&shelf)?)?;
    fs::rename(draft, path)?;
    Ok(answer)
}

#[async_trait]
impl LockBackend for FolderBackend {
    async fn acquire(&self, request: AcquireRequest) -> Result<Attempt, Error> {
        let (owner, ttl) = (request.owner().token(), request.ttl());
        self.edit(request.name().clone(), move |shelf, name, now| match shelf.holds.get_mut(name) {
            Some(hold) if hold.owner == owner => {
                hold.until = hold.until.max(now + ttl);
                Attempt::granted(hold.fence)
            }
            Some(_) => Attempt::busy(),
            None => {
                shelf.last_fence += 1;
                let hold = Hold { owner, fence: shelf.last_fence, until: now + ttl };
                shelf.holds.insert(name.to_owned(), hold);
                Attempt::granted(shelf.last_fence)
            }
        })
        .await
    }

    async fn renew(&self, request: RenewRequest) -> Result<Renewal, Error> {
        self.edit(request.name().clone(), move |shelf, name, now| match shelf.holds.get_mut(name) {
            Some(hold)
                if hold.owner == request.owner().token() && hold.fence == request.fence() =>
            {
                hold.until = hold.until.max(now + request.ttl());
                Renewal::renewed()
            }
            _ => Renewal::NotHeld,
        })
        .await
    }

    async fn release(&self, request: ReleaseRequest) -> Result<Release, Error> {
        self.edit(request.name().clone(), move |shelf, name, now| match shelf.holds.get_mut(name) {
            Some(hold) if hold.owner == request.owner().token() => {
                match request.keep_for() {
                    Some(keep_for) => hold.until = now + keep_for,
                    None => drop(shelf.holds.remove(name)),
                }
                Release::released()
            }
            _ => Release::NotHeld,
        })
        .await
    }

    /// Nothing is synced to the disk, so grants are not declared to survive a restart.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_reach(Reach::Host)
    }
}
