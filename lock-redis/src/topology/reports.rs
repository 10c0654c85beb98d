//! Decides which of the sentinels to believe.

use std::time::Duration;

use tokio::time::Instant;

use crate::net::Address;

/// How long a report counts if its sentinel goes silent. Sentinels tell each other of a newer epoch
/// every 2 s, so one that a majority still lack after this long is not going to prevail.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// What one sentinel believes. Each failover raises the epoch.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Report {
    pub(super) epoch: u64,
    pub(super) primary: Address,
}

pub(super) struct Reports {
    /// The epoch of the report that is being followed.
    epoch: u64,
    latest: Vec<Option<(Instant, Report)>>,
}

impl Reports {
    /// Takes each sentinel's first report, if it gave one, and says which primary to start with.
    pub(super) fn new(first: Vec<Option<Report>>) -> Option<(Self, Address)> {
        let Report { epoch, primary } = first.iter().flatten().max_by_key(|r| r.epoch)?.clone();
        let latest = first.into_iter().map(|report| Some((Instant::now(), report?))).collect();
        Some((Self { epoch, latest }, primary))
    }

    /// Records a report, and says whether to follow it.
    ///
    /// A sentinel that was cut off names an old primary with an old epoch. Epochs go back only
    /// when the sentinels are set up afresh, and then a majority report the same old one.
    pub(super) fn hear(&mut self, sentinel: usize, report: &Report) -> bool {
        self.latest[sentinel] = Some((Instant::now(), report.clone()));
        let recent = || self.latest.iter().flatten().filter(|(at, _)| at.elapsed() < SHELF_LIFE);
        let is_newest = recent().all(|(_, other)| other.epoch <= report.epoch);
        let agreeing = recent().filter(|(_, other)| other == report).count();
        let prevails = report.epoch > self.epoch || is_newest && agreeing > self.latest.len() / 2;
        if prevails {
            self.epoch = report.epoch;
        }
        prevails
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(epoch: u64, host: &str) -> Report {
        Report { epoch, primary: Address::parse(host, 6379).unwrap() }
    }

    fn three_that_say(first: Report) -> Reports {
        Reports::new(vec![Some(first); 3]).unwrap().0
    }

    #[tokio::test(start_paused = true)]
    async fn one_sentinel_with_a_newer_epoch_outweighs_the_rest_while_it_answers() {
        let (old, new) = (report(1, "a"), report(2, "b"));
        let mut reports = three_that_say(old.clone());
        assert!(reports.hear(0, &new));
        for _ in 0..4 {
            tokio::time::advance(SHELF_LIFE / 2).await;
            assert!(!reports.hear(1, &old) && !reports.hear(2, &old));
            reports.hear(0, &new);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_majority_that_started_afresh_outweighs_a_sentinel_that_is_gone() {
        let afresh = report(0, "b");
        let mut reports = three_that_say(report(7, "a"));
        assert!(!reports.hear(1, &afresh) && !reports.hear(2, &afresh));
        tokio::time::advance(SHELF_LIFE).await;
        assert!(!reports.hear(1, &afresh), "one recent report is no majority");
        assert!(reports.hear(2, &afresh));
        assert!(reports.hear(1, &report(1, "c")), "the next failover is followed at once");
    }
}
