//! Interleaved rounds, and the statistics taken from them.

use std::time::Duration;

use anyhow::Result;

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) rounds: usize,
    /// How long a contender's turn lasts.
    pub(crate) turn: Duration,
    /// Divides the numbers of leases and waiters, and the time for which leases are held.
    pub(crate) shrink: usize,
}

impl Plan {
    pub(crate) const FULL: Self = Self { rounds: 9, turn: Duration::from_millis(400), shrink: 1 };
    pub(crate) const QUICK: Self = Self { rounds: 1, turn: Duration::from_millis(50), shrink: 100 };

    /// For workloads that need longer turns.
    pub(crate) fn fewer_and_longer(self, times: u32) -> Self {
        Self { rounds: self.rounds.div_ceil(2), turn: self.turn * times, ..self }
    }

    /// Returns each contender's samples, one for each round. A first round warms up and is dropped.
    pub(crate) async fn run<C, S>(
        self,
        contenders: &[C],
        turn: impl AsyncFn(&C, Duration) -> Result<S>,
    ) -> Result<Vec<Vec<S>>> {
        let mut samples: Vec<Vec<S>> = contenders.iter().map(|_| Vec::new()).collect();
        for contender in contenders {
            turn(contender, self.turn / 4).await?;
        }
        for round in 0..self.rounds {
            for index in (0..contenders.len()).map(|index| (index + round) % contenders.len()) {
                samples[index].push(turn(&contenders[index], self.turn).await?);
            }
        }
        Ok(samples)
    }
}

/// One figure, round by round.
#[derive(Clone)]
pub(crate) struct Series(Vec<f64>);

impl Series {
    pub(crate) fn of<S>(samples: &[S], figure: impl Fn(&S) -> f64) -> Self {
        Self(samples.iter().map(figure).collect())
    }

    pub(crate) fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let index = (sorted.len().saturating_sub(1) as f64 * share).round() as usize;
        sorted.get(index).copied().unwrap_or(f64::NAN)
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The ratios within each round.
    pub(crate) fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    /// Of several settings of a peer, the one with the highest median, or else the lowest.
    pub(crate) fn best<S>(settings: &[Vec<S>], highest: bool, figure: impl Fn(&S) -> f64) -> Self {
        let mut all: Vec<_> = settings.iter().map(|samples| Self::of(samples, &figure)).collect();
        all.sort_by(|a, b| a.median().total_cmp(&b.median()));
        all.swap_remove(if highest { all.len() - 1 } else { 0 })
    }
}
