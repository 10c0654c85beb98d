//! How far a store's idea of a duration may differ from a client's.

use std::time::Duration;

/// What EXP-2 means by "soon".
const SOON: Duration = Duration::from_secs(1);

/// The least that `length` lasts on a client's clock. The client allows for the same drift.
pub(crate) fn at_least(length: Duration) -> Duration {
    length.saturating_sub(length / 100 + Duration::from_millis(2))
}

/// The most that `length` lasts in a store that rounds both it and its clock to `step`.
pub(crate) fn at_most(length: Duration, step: Duration) -> Duration {
    [length / 100, step, step, SOON].into_iter().fold(length, Duration::saturating_add)
}
