//! What a worker and its supervisor say to each other, as lines of JSON on a pair of pipes.

use std::io::{self, Write};
use std::time::Duration;

use leasehold::Fence;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::workload::{Mode, Name};

/// A worker's only argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) url: String,
    pub(crate) seed: u64,
    /// The longest hold of a quick lock.
    pub(crate) hold: Duration,
    /// How many extra tasks to run.
    pub(crate) crowd: usize,
    pub(crate) sabotage: bool,
}

/// Numbers the leases of one worker process.
pub(crate) type LeaseId = u64;

/// Names the write that a value came from. `None` is the value before any write.
pub(crate) type Version = Option<usize>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    pub(crate) fence: Fence,
    /// Just before the acquire was called.
    pub(crate) asked: Time,
    /// Just after it returned.
    pub(crate) from: Time,
}

/// From a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// With the first deadline.
    Granted(LeaseId, Grant, Time),
    /// The client says that the lease is now good until then.
    Trusted(LeaseId, Time),
    /// The lease was found lost, or is about to be released.
    Ended(LeaseId, Time),
    /// A request to the resource, which is answered in order.
    Access(LeaseId, Access),
    /// The client did something that no fault excuses.
    Misbehaved(String),
    /// Every task has obeyed [`Order::Stop`].
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Access {
    Read,
    /// Replaces the value with one that was worked out from this version.
    Replace(Version),
    /// Adds to whatever the value is.
    Append,
}

/// To a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// The access was accepted, and found this version.
    Accepted(Version),
    Refused,
    /// Take no more locks, but keep the client open.
    Stop,
}

/// One write, shorter than `PIPE_BUF`: a kill leaves the whole message in the pipe or none of it.
pub(crate) fn send(mut pipe: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}
