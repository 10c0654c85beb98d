//! Typed settings, on top of a path or a URL.

use std::path::PathBuf;
use std::time::Duration;

use leasehold_api::Error;

use crate::backend::SqliteBackend;
use crate::settings::{Settings, Synchronous};
use crate::url;

/// The settings of a [`SqliteBackend`]. Each has a URL option of the same name.
///
/// Mistakes are reported by [`connect`](Self::connect).
#[derive(Clone, Debug)]
#[must_use = "call `connect` to get the backend"]
pub struct SqliteBuilder {
    settings: Result<Settings, Error>,
}

impl SqliteBuilder {
    /// Starts from the path and options of a URL.
    pub fn from_url(url: &str) -> Self {
        Self { settings: url::parse(url) }
    }

    /// Starts from a file, which is created if its folder exists.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { settings: Ok(Settings::new(path.into())) }
    }

    /// Names the table: `leasehold_locks` by default. Different tables hold different locks.
    pub fn table(self, name: impl Into<String>) -> Self {
        Self { settings: self.settings.map(|rest| Settings { table: name.into(), ..rest }) }
    }

    /// Sets whether each commit waits for the disk: [`Synchronous::Full`] by default.
    pub fn synchronous(self, level: Synchronous) -> Self {
        Self { settings: self.settings.map(|rest| Settings { synchronous: level, ..rest }) }
    }

    /// Sets how long a call waits for another process's write to end: 1.5 s by default.
    ///
    /// The client's [call timeout](leasehold_api::LocksBuilder::call_timeout) caps it, so raise the
    /// two together. Connecting waits for at least 15 s.
    pub fn busy_timeout(self, limit: Duration) -> Self {
        Self { settings: self.settings.map(|rest| Settings { busy_timeout: limit, ..rest }) }
    }

    /// Opens the file and creates the tables.
    ///
    /// # Errors
    ///
    /// Those of [`SqliteBackend::connect`].
    pub async fn connect(self) -> Result<SqliteBackend, Error> {
        SqliteBackend::open(self.settings?).await
    }
}
