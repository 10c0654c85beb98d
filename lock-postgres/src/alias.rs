//! Keeps owner tokens away from the server, whose log and `pg_stat_activity` show statements.
//!
//! Every request is sent under a digest of its owner. The digest is part of the stored format.

use leasehold_api::Error;
use leasehold_api::backend::{AcquireRequest, Owner, ReleaseRequest, RenewRequest};
use sha2::{Digest, Sha256};

fn alias(owner: Owner) -> Result<Owner, Error> {
    hex::encode(&Sha256::digest(owner.token())[..16]).parse()
}

pub(crate) fn acquire(request: &AcquireRequest) -> Result<AcquireRequest, Error> {
    let aliased =
        AcquireRequest::new(request.name().clone(), alias(request.owner())?, request.ttl())
            .with_mode(request.mode())
            .with_claimant(request.claimant().clone());
    Ok(request.place().into_iter().fold(aliased, AcquireRequest::with_place))
}

pub(crate) fn renew(request: &RenewRequest) -> Result<RenewRequest, Error> {
    let owner = alias(request.owner())?;
    Ok(RenewRequest::new(request.name().clone(), owner, request.fence(), request.ttl()))
}

pub(crate) fn release(request: &ReleaseRequest) -> Result<ReleaseRequest, Error> {
    let aliased = ReleaseRequest::new(request.name().clone(), alias(request.owner())?);
    Ok(aliased.with_keep_for(request.keep_for().unwrap_or_default()))
}
