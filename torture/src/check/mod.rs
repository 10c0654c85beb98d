//! Judges a history. It knows nothing of any backend.

mod anomalies;
#[cfg(test)]
mod tests;
mod timeline;
mod verdict;

pub(crate) use anomalies::lost_writes;
pub(crate) use verdict::{Counts, Verdict, judge};
