//! The stores that come with this crate, and the feature that each needs.

use crate::scheme::Opener;

pub(crate) struct Store {
    pub(crate) feature: &'static str,
    pub(crate) schemes: &'static [&'static str],
    /// `None` if the feature is off.
    pub(crate) opener: fn() -> Option<Opener>,
}

macro_rules! store {
    ($feature:literal, $schemes:expr, $connect:path) => {
        Store {
            feature: $feature,
            schemes: $schemes,
            #[cfg(feature = $feature)]
            opener: || Some(crate::scheme::opener(|url| async move { $connect(&url).await })),
            #[cfg(not(feature = $feature))]
            opener: || None,
        }
    };
}

pub(crate) const STORES: &[Store] = &[
    store!("memory", &["memory"], open_memory),
    store!("sqlite", &["sqlite"], crate::sqlite::SqliteBackend::connect),
    store!("postgres", &["postgres", "postgresql"], crate::postgres::PostgresBackend::connect),
];

#[cfg(feature = "memory")]
async fn open_memory(url: &str) -> Result<crate::memory::MemoryBackend, crate::Error> {
    // Were a name accepted, two clients that gave the same one would seem to exclude each other.
    if url == "memory://" {
        return Ok(crate::memory::MemoryBackend::new());
    }
    let message = "memory:// takes no name or option: each one is a new, private store";
    Err(crate::Error::new(crate::ErrorKind::Invalid, message))
}
