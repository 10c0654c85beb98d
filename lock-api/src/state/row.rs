//! An entry in the types that SQL has, and the checks on what is read back.

use std::time::Duration;

use super::entries::{Entry, Standing};
use crate::backend::{Claimant, Mode, Owner};
use crate::{Error, ErrorKind};

/// An [`Entry`] as columns. Times are microseconds, rounded up.
///
/// This is a stored format, so it will not grow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Whose it is.
    pub owner: Owner,
    /// Its position in the queue, or 0 if it holds or was admitted.
    pub ticket: i64,
    /// The grant's fence, if it holds.
    pub fence: Option<i64>,
    /// When it was granted, if it holds.
    pub since: Option<i64>,
    /// When it lapses.
    pub until: i64,
    /// The most holders it tolerates, if it has a limit.
    pub max_holders: Option<i64>,
    /// The claimant's process id.
    pub pid: i64,
    /// The claimant's machine, in UTF-8.
    pub host: Vec<u8>,
    /// The claimant's label, in UTF-8. Empty if it has none.
    pub label: Vec<u8>,
}

impl From<&Entry> for Row {
    fn from(entry: &Entry) -> Self {
        let micros = |time: Duration| time.as_nanos().div_ceil(1000).try_into().unwrap_or(i64::MAX);
        let signed = |number: u64| number.try_into().unwrap_or(i64::MAX);
        let (ticket, fence, since) = match entry.standing {
            Standing::Queued { ticket } => (signed(ticket), None, None),
            Standing::Admitted => (0, None, None),
            Standing::Holding { fence, since } => (0, Some(signed(fence)), Some(micros(since))),
        };
        Self {
            owner: entry.owner,
            ticket,
            fence,
            since,
            until: micros(entry.until),
            max_holders: entry.mode.limit().map(i64::from),
            pid: entry.claimant.pid().into(),
            host: entry.claimant.host().into(),
            label: entry.claimant.label().unwrap_or_default().into(),
        }
    }
}

impl TryFrom<Row> for Entry {
    type Error = Error;

    fn try_from(row: Row) -> Result<Self, Error> {
        let time = |micros, column| at_least(0, micros, column).map(Duration::from_micros);
        let standing = match (row.ticket, row.fence, row.since) {
            (0, None, None) => Standing::Admitted,
            (0, Some(fence), Some(since)) => Standing::Holding {
                fence: at_least(1, fence, "fence")?,
                since: time(since, "since")?,
            },
            (ticket, None, None) => Standing::Queued { ticket: at_least(1, ticket, "ticket")? },
            _ => return Err(malformed("ticket, fence or since")),
        };
        let limit = row.max_holders.map(|limit| at_least(1, limit, "max_holders")).transpose()?;
        let pid = at_least(0, row.pid, "pid")?;
        let claimant = Claimant::new(&String::from_utf8_lossy(&row.host), pid)
            .with_label(&String::from_utf8_lossy(&row.label));
        let until = time(row.until, "until")?;
        Ok(Self::new(row.owner, Mode::from_limit(limit), claimant, standing, until))
    }
}

fn at_least<T: TryFrom<i64>>(least: i64, value: i64, column: &str) -> Result<T, Error> {
    T::try_from(value).ok().filter(|_| value >= least).ok_or_else(|| malformed(column))
}

fn malformed(column: &str) -> Error {
    Error::new(ErrorKind::Store, format!("a stored row has an impossible {column}"))
}
