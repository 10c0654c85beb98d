//! The ways in which a case ends early.

use tokio::time::Instant;

use crate::violation::Violation;

pub(crate) type Checked<T = ()> = Result<T, Stop>;

pub(crate) enum Stop {
    /// A rule is broken, however slow the machine was.
    Broken(Violation),
    /// The same, found by the history checker, which allows for time and brings its own timeline.
    Proven(Violation),
    /// A rule is broken unless the machine stalled.
    Doubt(Violation),
    /// The case does not apply to this backend.
    Skip(&'static str),
    /// The store could not be started or reached, or a setting is malformed.
    NotRun(String),
}

impl Stop {
    pub(crate) fn doubtful(self) -> Self {
        match self {
            Self::Broken(violation) => Self::Doubt(violation),
            other => other,
        }
    }

    pub(crate) fn map(self, edit: impl FnOnce(Violation) -> Violation) -> Self {
        match self {
            Self::Broken(violation) => Self::Broken(edit(violation)),
            Self::Proven(violation) => Self::Proven(edit(violation)),
            Self::Doubt(violation) => Self::Doubt(edit(violation)),
            other => other,
        }
    }

    pub(crate) fn with_detail(self, detail: &str) -> Self {
        self.map(|violation| violation.with_detail(detail))
    }

    pub(crate) fn blaming(self, rule: &'static str) -> Self {
        self.map(|violation| violation.with_rule(rule))
    }
}

pub(crate) trait Excuse {
    /// Turns a failure into a doubt if `moment` has passed: what the check relied on may be over.
    fn excused_after(self, moment: Instant) -> Self;
}

impl<T> Excuse for Checked<T> {
    fn excused_after(self, moment: Instant) -> Self {
        self.map_err(|stop| if Instant::now() >= moment { stop.doubtful() } else { stop })
    }
}
