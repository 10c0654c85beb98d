//! Shutting a client down: every lease ends, and every release is waited for.

use std::sync::Arc;
use std::time::Duration;

use super::claim::Claim;
use super::clock::human;
use super::lease::End;
use super::shared::Client;
use crate::{Error, ErrorKind};

pub(super) async fn close(client: &Arc<Client>) -> Result<(), Error> {
    // Keeps a second `close` waiting while the leases are neither tracked nor yet claimed.
    let handing_over = client.unsettled.token();
    client.closed.cancel();
    let leases = client.scheduler.close();
    for (lease, _) in &leases {
        let _ = lease.end(End::Closed);
    }
    for (lease, keep_until) in leases {
        let (name, owner) = lease.identity();
        drop(Claim::new(client, name, owner, Duration::ZERO).for_lease(&lease, keep_until));
    }
    drop(handing_over);
    client.unsettled.close();
    // One call that is under way, and the release that undoes it.
    let limit = client.store().call_timeout * 2;
    tokio::time::timeout(limit, client.unsettled.wait()).await.map_err(|_| {
        let (count, limit) = (client.unsettled.len(), human(limit));
        let error = Error::new(
            ErrorKind::Unavailable,
            format!("closing left {count} releases unanswered after {limit}; those holds lapse"),
        );
        client.last_failure.lock().take().into_iter().fold(error, Error::with_source)
    })?;
    client.refusal.lock().clone().map_or(Ok(()), Err)
}
