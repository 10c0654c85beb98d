//! Finds the store and connects to it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use leasehold::sqlite::SqliteBuilder;
use leasehold::{Connector, LockBackend, Locks, LocksBuilder};

use crate::exit::{self, Failure};
use crate::terminal;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_BUSY_TIMEOUT: Duration = Duration::from_secs(3600);

/// The store that the user chose, or the default. It has no `Debug`: the URL may hold a password.
pub(crate) struct Store {
    url: Option<String>,
    call_timeout: Option<Duration>,
}

/// When to say that the default store covers one machine only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Always,
    /// Only when its file is new, so that cron does not send mail after every run.
    Once,
}

impl Store {
    pub(crate) fn new(url: Option<String>, call_timeout: Option<Duration>) -> Self {
        Self { url, call_timeout }
    }

    pub(crate) async fn connect(&self) -> Result<Locks, Failure> {
        self.client(self.open(Notice::Always).await?)
    }

    pub(crate) fn client(&self, backend: impl LockBackend) -> Result<Locks, Failure> {
        let builder = Locks::builder(backend);
        Ok(self.call_timeout.into_iter().fold(builder, LocksBuilder::call_timeout).build()?)
    }

    pub(crate) async fn open(&self, notice: Notice) -> Result<Box<dyn LockBackend>, Failure> {
        let Some(url) = &self.url else {
            let mut file = SqliteBuilder::file(default_file(notice)?);
            // There is no URL to raise it in, so it keeps its default share of the call timeout.
            if let Some(limit) = self.call_timeout {
                file = file.busy_timeout((limit - limit / 4).min(LONGEST_BUSY_TIMEOUT));
            }
            return Ok(Box::new(file.connect().await?));
        };
        let opened = tokio::time::timeout(CONNECT_LIMIT, Connector::new().open(url)).await;
        let silent = |_| Failure::new(exit::UNAVAILABLE, "the store did not answer within 30s");
        Ok(opened.map_err(silent)??)
    }
}

fn default_file(notice: Notice) -> Result<PathBuf, Failure> {
    let homeless = || Failure::new(exit::USAGE, "there is no home folder: name a store with --url");
    let folder = state_folder().ok_or_else(homeless)?.join("leasehold");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| {
        let denied = error.kind() == std::io::ErrorKind::PermissionDenied;
        Failure::new(
            if denied { exit::DENIED } else { exit::UNAVAILABLE },
            format!("creating {} failed: {error}; name a store with --url", folder.display()),
        )
    })?;
    let file = folder.join("locks.db");
    if notice == Notice::Always || !file.exists() {
        terminal::say(&format!(
            "using {}, which covers this user on one machine only; set LEASEHOLD_URL to choose",
            file.display()
        ));
    }
    Ok(file)
}

fn state_folder() -> Option<PathBuf> {
    // A relative path would give each working directory its own locks.
    let absolute = |path: &PathBuf| path.is_absolute();
    let stated = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(absolute);
    stated.or_else(|| Some(std::env::home_dir().filter(absolute)?.join(".local/state")))
}
