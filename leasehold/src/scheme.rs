//! The part of a URL that chooses the store, and what opens the store for it.

use std::pin::Pin;
use std::sync::Arc;

use leasehold_api::{Error, LockBackend};

type Opening = Pin<Box<dyn Future<Output = Result<Box<dyn LockBackend>, Error>> + Send>>;

/// Opens a backend of any type from a URL.
pub(crate) type Opener = Arc<dyn Fn(String) -> Opening + Send + Sync>;

pub(crate) fn opener<B, F>(open: impl Fn(String) -> F + Send + Sync + 'static) -> Opener
where
    B: LockBackend,
    F: Future<Output = Result<B, Error>> + Send + 'static,
{
    Arc::new(move |url| {
        let opening = open(url);
        Box::pin(async move { Ok(Box::new(opening.await?) as Box<dyn LockBackend>) })
    })
}

/// Splits a URL into its scheme, in lower case, and what follows the `://`.
///
/// Only what RFC 3986 allows counts as a scheme. That makes it safe to quote in an error: the
/// `user:pass` of a URL that lacks one never qualifies.
pub(crate) fn split(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let well_formed = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    well_formed.then(|| (scheme.to_ascii_lowercase(), rest))
}
