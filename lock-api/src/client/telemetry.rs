//! Metrics, which compile to nothing without the `metrics` feature. None is labelled by lock name:
//! names are unbounded.

#[cfg(feature = "metrics")]
mod recorded {
    use tokio::time::Instant;

    use metrics::{counter, gauge, histogram};

    pub(crate) fn waited(since: Instant, outcome: &'static str) {
        histogram!("leasehold_wait_seconds", "outcome" => outcome).record(since.elapsed());
    }

    pub(crate) fn hold_began() {
        gauge!("leasehold_locks_held").increment(1);
    }

    pub(crate) fn hold_ended(since: Instant, lost: bool) {
        gauge!("leasehold_locks_held").decrement(1);
        histogram!("leasehold_hold_seconds").record(since.elapsed());
        counter!("leasehold_losses_total").increment(lost.into());
    }

    pub(crate) fn store_failed(operation: &'static str) {
        counter!("leasehold_store_errors_total", "operation" => operation).increment(1);
    }
}

#[cfg(not(feature = "metrics"))]
mod recorded {
    use tokio::time::Instant;

    pub(crate) fn waited(_: Instant, _: &'static str) {}
    pub(crate) fn hold_began() {}
    pub(crate) fn hold_ended(_: Instant, _: bool) {}
    pub(crate) fn store_failed(_: &'static str) {}
}

pub(super) use recorded::{hold_began, hold_ended, store_failed, waited};
