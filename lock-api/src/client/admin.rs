//! The operator's calls: checked, limited in time, and paged.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::shared::Client;
use crate::backend::{ListRequest, LockAdmin, LockInfo, Page};
use crate::limits::MAX_PAGE_SIZE;
use crate::{Error, ErrorKind};

/// Makes one admin call. `doing` starts the message of any error.
pub(super) async fn call<'a, T>(
    client: &'a Client,
    doing: impl FnOnce() -> String,
    call: impl FnOnce(&'a dyn LockAdmin) -> BoxFuture<'a, Result<T, Error>>,
) -> Result<T, Error> {
    let store = client.store();
    let result = match (client.check_open(), store.backend.admin()) {
        (Err(closed), _) => Err(closed),
        (_, None) => Err(Error::new(ErrorKind::Unsupported, "this store has no admin view")),
        (_, Some(admin)) => store.call("admin", store.call_timeout, call(admin)).await,
    };
    result.map_err(|error| error.reword(|cause| format!("{} failed: {cause}", doing())))
}

/// A query for the locks that have a holder or a waiter. Made by
/// [`Locks::list`](crate::Locks::list).
#[derive(Clone)]
#[must_use = "this only describes a listing: call `all` or `page` to fetch it"]
pub struct Listing {
    client: Arc<Client>,
    prefix: String,
    cursor: Option<String>,
    page_size: usize,
}

impl Listing {
    pub(super) fn new(client: &Arc<Client>, prefix: &str) -> Self {
        Self { client: client.clone(), prefix: prefix.into(), cursor: None, page_size: 500 }
    }

    /// Sets about how many locks a page examines: from 1 to 10,000, and 500 by default.
    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// Continues from a page's [`next_cursor`](Page::next_cursor).
    pub fn after(self, cursor: impl AsRef<str>) -> Self {
        Self { cursor: Some(cursor.as_ref().into()), ..self }
    }

    /// Fetches one page. The order is the store's, and a lock may appear on more than one page.
    ///
    /// # Errors
    ///
    /// `Invalid` for a bad prefix, page size or cursor, and `Unsupported` if the store cannot list.
    pub async fn page(&self) -> Result<Page, Error> {
        let Self { client, prefix, cursor, page_size } = self;
        if !(1..=MAX_PAGE_SIZE).contains(page_size) {
            return Err(Error::invalid(format!(
                "the page size is {page_size}, and must be from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        if !prefix.is_empty() {
            client.store().name_for("listing by this prefix", prefix)?;
        }
        let first = ListRequest::new(prefix, *page_size);
        let request = cursor.iter().fold(first, ListRequest::with_cursor);
        call(client, || format!("listing {prefix:?}"), |admin| admin.list(request)).await
    }

    /// Fetches every page, and returns each lock once, in name order. It is not a snapshot.
    ///
    /// # Errors
    ///
    /// Those of [`page`](Self::page).
    pub async fn all(&self) -> Result<Vec<LockInfo>, Error> {
        let (mut listing, mut locks) = (self.clone(), BTreeMap::new());
        loop {
            let page = listing.page().await?;
            locks.extend(page.locks().iter().map(|lock| (lock.name().to_owned(), lock.clone())));
            match page.next_cursor() {
                Some(cursor) => listing = listing.after(cursor),
                None => return Ok(locks.into_values().collect()),
            }
        }
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
