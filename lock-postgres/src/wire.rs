//! The JSON that the schema's functions take and return.

use std::time::Duration;

use leasehold_api::Error;
use leasehold_api::state::{Entry, Row};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::errors::malformed;
use crate::table::literal;

/// The columns that [`Stored`] reads, as an expression on the table.
pub(crate) const STORED: &str = "json_build_array(owner, ticket, fence, since, until, \
    max_holders, pid, encode(host, 'hex'), encode(label, 'hex'))";

/// A row as it arrives: an array in this order.
#[derive(Deserialize)]
pub(crate) struct Stored {
    owner: String,
    ticket: i64,
    fence: Option<i64>,
    since: Option<i64>,
    until: i64,
    max_holders: Option<i64>,
    pid: i64,
    #[serde(with = "hex")]
    host: Vec<u8>,
    #[serde(with = "hex")]
    label: Vec<u8>,
}

impl Stored {
    pub(crate) fn into_entry(self) -> Result<Entry, Error> {
        let Self { owner, ticket, fence, since, until, max_holders, pid, host, label } = self;
        let owner = owner.parse()?;
        Row { owner, ticket, fence, since, until, max_holders, pid, host, label }.try_into()
    }
}

/// Records as an SQL literal.
pub(crate) fn argument(records: impl IntoIterator<Item = serde_json::Value>) -> String {
    literal(&serde_json::Value::from_iter(records).to_string())
}

pub(crate) fn decode<T: DeserializeOwned>(json: Option<&Option<String>>) -> Result<T, Error> {
    let json = json.ok_or_else(|| malformed("reply"))?.as_deref().unwrap_or("null");
    serde_json::from_str(json).map_err(|error| malformed("reply").with_source(error))
}

pub(crate) fn micros(duration: Duration) -> i64 {
    // Far beyond any TTL, and leaves the server room to add the time.
    const MOST: i64 = i64::MAX / 2;
    duration.as_nanos().div_ceil(1000).try_into().unwrap_or(MOST).min(MOST)
}
