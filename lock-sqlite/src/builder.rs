//! Typed settings, for programs that have no URL.

use std::path::PathBuf;
use std::time::Duration;

use leasehold_api::Error;

use crate::backend::SqliteBackend;
use crate::settings::Settings;

/// The settings of a [`SqliteBackend`]. Made by [`SqliteBackend::builder`].
#[derive(Clone, Debug)]
#[must_use = "call `connect` to get the backend"]
pub struct SqliteBuilder {
    settings: Settings,
}

impl SqliteBackend {
    /// Starts a backend on this file, which is created if its folder exists.
    pub fn builder(path: impl Into<PathBuf>) -> SqliteBuilder {
        SqliteBuilder { settings: Settings::new(path.into()) }
    }
}

impl SqliteBuilder {
    /// Names the table: `leasehold_locks` by default. Different tables hold different locks.
    pub fn table(mut self, name: impl Into<String>) -> Self {
        self.settings.table = name.into();
        self
    }

    /// Sets whether each commit waits for the disk, as it does by default (`synchronous=full`).
    ///
    /// Without that, a power cut can undo the latest grants. A crash of a process undoes nothing.
    pub fn durable(mut self, durable: bool) -> Self {
        self.settings.durable = durable;
        self
    }

    /// Sets how long a call waits for another process's write to end: 5 s by default.
    pub fn busy_timeout(mut self, limit: Duration) -> Self {
        self.settings.busy_timeout = limit;
        self
    }

    /// Opens the file and creates the tables.
    ///
    /// # Errors
    ///
    /// Those of [`SqliteBackend::connect`].
    pub async fn connect(self) -> Result<SqliteBackend, Error> {
        SqliteBackend::open(self.settings).await
    }
}
